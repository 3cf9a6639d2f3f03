"""Labels by people: the widget, sheets that go out and come back, and the count of failures by tag."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalkit.analysis.calibration.labelled import same_scale
from evalkit.analysis.opinions import tagged_failures
from evalkit.api.cases import add_case
from evalkit.api.runs import Run, RunLike, StoreLike, get
from evalkit.datasets.cells import as_label
from evalkit.errors import InputError
from evalkit.store.labels import read_labels
from evalkit.views.blocks import Block
from evalkit.views.labels import import_blocks, tag_blocks
from evalkit.views.shown import Shown
from evalkit.workflows.calibrating import remember_examples
from evalkit.workflows.config import load_config
from evalkit.workflows.label_imports import Imported, import_labels, read_rows
from evalkit.workflows.label_sheets import write_sheet
from evalkit.workflows.labelling import Answer, Scheme, check_metric, draw

if TYPE_CHECKING:
    import pandas as pd

    from evalkit.views.widgets.labeller import Labeller

PathLike = str | os.PathLike[str]


class AddedLabels(Shown, Imported):
    """How many labels were `.saved`, their `.counts` by value, and the rows whose label was `.missing`."""

    def _blocks(self) -> list[Block]:
        return import_blocks(self)

    def _summary(self) -> dict[str, Any]:
        return vars(self)


class FailureTags(Shown):
    """`.counts` and `.cases` by tag, commonest first."""

    def __init__(self, name: str, cases: dict[str, list[str]]) -> None:
        self._name, self.cases, self.counts = name, cases, {tag: len(ids) for tag, ids in cases.items()}

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each tag and case."""
        import pandas as pd

        return pd.DataFrame([(tag, i) for tag, ids in self.cases.items() for i in ids], columns=["tag", "case_id"])

    def _blocks(self) -> list[Block]:
        return tag_blocks(self._name, self.cases)

    def _summary(self) -> dict[str, Any]:
        return {"counts": self.counts, "cases": self.cases}


def _rubric(run: Run, metric: str, scheme: Scheme) -> str | None:
    """The judge's own, so that people and the judge answer one question."""
    known = run.info.metrics.get(metric)
    if not known or not known.rubric:
        return None
    if scheme == Scheme() and not known.binary and known.pass_at is not None:
        side = "less" if known.lower_is_better else "more"
        return f"{known.rubric}\nPass what you would score {known.pass_at:g} or {side}."
    if known.scale and scheme.scale and not same_scale(known.scale, scheme.scale):
        return f"{known.rubric}\nThose scores are from {Scheme(known.scale)}. Give yours from {scheme}."
    return known.rubric


def _scheme(run: Run, metric: str, scale: Sequence[float] | None, classes: Sequence[str] | None) -> Scheme:
    """From 0 to 1 is offered in tenths, which a metric that only passes and fails does not have."""
    scheme, known = Scheme.of(scale, classes), run.info.metrics.get(metric)
    return Scheme() if known and known.binary and scheme.scale == (0, 1) else scheme


def _queue(run: Run, metric: str, queue: Any, n: int | None) -> tuple[str, list[Answer]]:
    check_metric(run.store, run.results, metric)
    remember_examples(run.store, run.results, metric)
    return draw(run.store, run.results, metric, queue, n)


def golden_set(run: Run, given: PathLike | None) -> tuple[str, Callable[..., Any]]:
    """The file that a widget offers to add a failure to, and the way to add it."""
    own = run.info.dataset_path and Path(run.info.dataset_path).name  # which holds every one of these cases already
    files = (load_config().cases, "golden.jsonl", "corrected.jsonl")
    return str(given or next(file for file in files if file and Path(file).name != own)), add_case


def label(
    run: RunLike,
    metric: str,
    *,
    n: int | None = None,
    annotator: str | None = None,
    queue: Any = "random",
    scale: Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    rubric: str | None = None,
    blind: bool = True,
    cases: PathLike | None = None,
    store: StoreLike = None,
) -> Labeller:
    """The labelling widget. Calling it again goes on where it stopped.

    n          how many outputs; by default the whole queue
    annotator  who labels; by default the JupyterHub, git or system user
    queue      "random", "failures", "disagreements", or a DataFrame or list of case ids
    scale      such as (0, 5), or `classes`, such as ["right", "partly", "wrong"]; by default pass or fail
    rubric     what stays in view; by default the judge's
    blind      hides the scores and the version's name until an output is labelled
    cases      the golden set that a failure may be added to
    """
    from evalkit.views.widgets.labeller import Labeller

    found = get(run, store=store)
    drawn, chosen = _queue(found, metric, queue, n)
    scheme = _scheme(found, metric, scale, classes)
    setup = {"annotator": annotator, "golden": golden_set(found, cases), "scheme": scheme, "blind": blind}
    rubric = rubric or _rubric(found, metric, scheme)
    return Labeller(found.store, found.results, metric, drawn, chosen, rubric=rubric, **setup)


def export_labels(
    run: RunLike,
    path: PathLike,
    *,
    metric: str,
    n: int | None = None,
    queue: Any = "random",
    scale: Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    rubric: str | None = None,
    store: StoreLike = None,
) -> Path:
    """Write a blind .xlsx or .csv sheet of outputs for someone to label. The arguments are those of `label`."""
    found, path = get(run, store=store), Path(path).expanduser()
    drawn, chosen = _queue(found, metric, queue, n)
    scheme = _scheme(found, metric, scale, classes)
    write_sheet(path, found.results, chosen, metric, scheme, drawn, rubric or _rubric(found, metric, scheme))
    return path


def add_labels(
    run: RunLike | None,
    table: Any,
    *,
    metric: str | None = None,
    annotator: str | None = None,
    random: bool = False,
    scale: Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    undo: bool = False,
    store: StoreLike = None,
) -> AddedLabels:
    """Save the labels in a file, DataFrame or list with `id` and `label`: all of them, or at any fault none.

    `random=True` states that the rows were drawn at random. A sheet from `export_labels` knows its own run, metric,
    choices and draw, so `run` may be None. `undo=True` takes back what the same call saved.
    """
    sheet = read_rows(table, metric, columns)
    run = run or next(filter(None, (as_label(row.get("run")) for row in sheet.rows)), None)
    if run is None:
        raise InputError(f"{sheet.table.label} does not say which run it labels. Name the run.")
    found, scheme = get(run, store=store), None if scale is None and classes is None else Scheme.of(scale, classes)
    done = import_labels(
        found.store, found.results, sheet, annotator=annotator, random=random, scheme=scheme, undo=undo
    )
    for name in done.metrics:
        remember_examples(found.store, found.results, name)
    return AddedLabels(**vars(done))


def failure_tags(run: RunLike, metric: str | None = None, *, store: StoreLike = None) -> FailureTags:
    """How many of a run's cases people failed under each tag."""
    found = get(run, store=store)
    return FailureTags(found.name, tagged_failures(read_labels(found.store, notes=True), found.results, metric))

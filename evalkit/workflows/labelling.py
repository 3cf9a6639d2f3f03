"""What a person is asked about an output, and which outputs they are asked about."""

from __future__ import annotations

import difflib
import getpass
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

from evalkit.analysis.calibration.labelled import BY_SCORE, rescaled
from evalkit.analysis.calibration.standing import disputed_outputs
from evalkit.analysis.findings import some
from evalkit.datasets.cells import as_label, as_number, as_verdict, unpack
from evalkit.errors import InputError
from evalkit.records import Metric, as_text, digest
from evalkit.redaction import redact
from evalkit.store.folder import Store
from evalkit.store.labels import Label, label_records
from evalkit.store.results import Results
from evalkit.store.tables import pick
from evalkit.workflows.provenance import git

DRAWS = ("random", "disagreements", "failures", "picked")
MOST_STEPS = 10  # of a scale, so that each score has a key
_PASSES = ("ok", "right", "certo", "certa", "correta", "aprovada")
_FAILS = ("wrong", "errado", "errada", "incorreta", "reprovada")


def read_verdict(cell: Any) -> bool | None:
    """Where the question is known to be pass or fail, more words have one meaning than elsewhere."""
    word = str(cell).strip().lower()
    return word in _PASSES if word in _PASSES + _FAILS else as_verdict(cell)


@dataclass(frozen=True)
class Scheme:
    """The answers that a person may give: a number on `scale`, one of `classes`, or else pass or fail."""

    scale: tuple[float, float] | None = None
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, scale: Sequence[float] | None, classes: Sequence[str] | None) -> Scheme:
        if scale is not None and classes is not None:
            raise InputError("Give a scale or classes, and not both.")
        if classes is not None:
            names = () if isinstance(classes, str) else tuple(str(name).strip() for name in classes)
            if not 2 <= len({name.casefold() for name in names if name and "|" not in name}) == len(names):
                raise InputError(f"classes needs a list of two or more different names with no |, not {classes!r}.")
            return cls(classes=names)
        match scale:
            case None | "binary":
                return cls()
            case (int() | float() as low, int() | float() as high) if low < high and math.isfinite(high - low):
                return cls((low, high))
        raise InputError(f"scale needs its lowest and highest score, such as (1, 5), not {scale!r}.")

    @classmethod
    def parse(cls, text: str) -> Scheme:
        """The reverse of `str`. A sheet puts an apostrophe before what could be taken for a formula."""
        text = str(text).lstrip("'")
        if "|" in text:
            return cls.of(None, text.split("|"))
        low, to, high = text.partition(" to ")
        return cls.of((float(low), float(high)) if to else None, None)

    def __str__(self) -> str:
        return "{:g} to {:g}".format(*self.scale) if self.scale else " | ".join(self.classes) or "pass or fail"

    @property
    def choices(self) -> list[str]:
        """The answers on offer. A long scale, or one from 0 to 1, is offered in round steps."""
        if not self.scale:
            return list(self.classes or ("pass", "fail"))
        low, high = self.scale
        if not (low % 1 or high % 1) and high - low <= MOST_STEPS and self.scale != (0, 1):
            return [str(n) for n in range(int(low), int(high) + 1)]
        unit = 10.0 ** math.floor(math.log10((high - low) / MOST_STEPS))
        step = next(unit * n for n in (1, 2, 5, 10) if (high - low) / (unit * n) < MOST_STEPS + 1e-9)
        inside = (round(n * step, 12) for n in range(math.ceil(low / step), math.floor(high / step) + 1))
        return [f"{value:g}" for value in sorted({low, *inside, high})]

    def mark(self, metric: Metric | None) -> float | None:
        """The metric's pass mark, moved to this scale."""
        if not self.scale or not metric or metric.pass_at is None or (metric.binary and self.scale != (0, 1)):
            return None
        mark = rescaled(metric.pass_at, metric.scale, self.scale)
        return mark if self.scale[0] <= mark <= self.scale[1] else None

    def class_of(self, cell: Any) -> str | None:
        return next((name for name in self.classes if name.casefold() == (as_label(cell) or "").casefold()), None)

    def read(self, cell: Any, metric: Metric | None = None) -> dict[str, Any]:
        """The fields of a label. A `ValueError` says what the cell should hold."""
        if self.scale:
            value, mark = as_number(cell), self.mark(metric)
            if value is None or not self.scale[0] <= value <= self.scale[1]:
                raise ValueError(f"It is outside the scale, {self}")
            passed = None if mark is None else value <= mark if metric and metric.lower_is_better else value >= mark
            return {"kind": "scale", "value": value, "label": f"{value:g}", "scale": self.scale, "passed": passed}
        if name := self.class_of(cell):
            return {"kind": "class", "value": None, "label": name}
        if self.classes or (verdict := read_verdict(cell)) is None:
            raise ValueError(f"Write {' or '.join(self.choices)}")
        return {"kind": "verdict", "value": float(verdict), "label": "pass" if verdict else "fail"}


class Answer(NamedTuple):
    """One output that a person can label."""

    case_id: str
    trial: int
    input_hash: str
    output_hash: str

    @property
    def token(self) -> str:
        """Binds a sheet's row by itself, as Excel turns the id 007 into 7. Its letter keeps it from being a number."""
        return f"h{self.output_hash}-{digest([self.case_id, self.input_hash])[:8]}"

    def labelled(self, results: Results, *, note: str | None = None, **fields: Any) -> Label:
        origin: dict[str, Any] = {"suite": results.info.suite, "run_id": results.info.outputs_id}
        fields["note"] = redact(note or "") or None
        return Label(self.case_id, self.input_hash, self.output_hash, **(origin | fields))


def answers(results: Results) -> list[Answer]:
    """Every trial but those that crashed, which left nothing to read."""
    return [Answer(*row) for row in pick(results.outputs, *Answer._fields) if row[-1]]


def annotator_name(given: str | None) -> str:
    name = given or os.environ.get("JUPYTERHUB_USER") or git("config", "user.name") or getpass.getuser()
    return str(name).strip()


def as_tags(cell: Any) -> list[str]:
    tags = unpack(cell)
    tags = tags if isinstance(tags, list) else re.split(r"[,;\n]", as_text(cell))
    return list(dict.fromkeys(filter(None, (" ".join(str(tag).lower().split()) for tag in tags))))


def check_metric(store: Store, results: Results, metric: str) -> None:
    """People may label what no grader measures. A slip of the pen, though, would hide their work from calibration."""
    if not isinstance(metric, str) or not metric.strip():
        raise InputError("Name the metric that the labels are for, such as 'correctness'.")
    names = {name.casefold(): name for name in results.info.metrics}
    close = difflib.get_close_matches(metric.casefold(), names, n=1, cutoff=0.85)
    if close and metric not in results.info.metrics and all(x["metric"] != metric for x in label_records(store)):
        raise InputError(
            f"The run has no metric {metric!r}. Did you mean {names[close[0]]!r}? "
            "For a metric of your own, choose a name that is less like it."
        )


def shuffled(case_ids: Sequence[str], seed: str) -> list[str]:
    """The same order after a restart and for every annotator, so that a larger sample extends a smaller one."""
    return sorted(case_ids, key=lambda case_id: blake2b(f"{seed} {case_id}".encode(), digest_size=8).digest())


def draw(store: Store, results: Results, metric: str, queue: Any, n: int | None) -> tuple[str, list[Answer]]:
    """How the outputs were drawn, and the outputs in order."""
    if n is not None and (type(n) is not int or n < 1):
        raise InputError(f"n is how many outputs to label, such as 50, not {n!r}.")
    if isinstance(queue, str) and queue not in DRAWS[:3]:
        raise InputError(f"There is no queue {queue!r}. Give {', '.join(DRAWS[:3])}, a DataFrame or a list of ids.")
    pool = answers(results)
    if not isinstance(queue, str):
        # A calibration's table of disagreements says what it is, and is no neutral choice of cases.
        says = set(queue["drawn"]) if "drawn" in getattr(queue, "columns", ()) else set()
        return next((name for name in BY_SCORE if says == {name}), "picked"), _picked(results, queue, pool)[:n]
    if queue == "failures":
        own = metric in results.info.metrics and results.info.metrics[metric].pass_at is not None
        table = results.scores if own else results.outputs
        marks = pick(table, "case_id", "trial", "passed", "metric" if own else "status")
        failed = {(case_id, trial) for case_id, trial, ok, name in marks if ok is False and name in (metric, "ok")}
        pool = [answer for answer in pool if answer[:2] in failed]
    elif queue == "disagreements":
        scores = pick(results.scores, "case_id", "trial", "metric", "details")
        split = {(i, trial) for i, trial, name, details in scores if name == metric and _panel_split(details)}
        disputed = disputed_outputs(store, results, metric)
        return queue, _distinct(a for a in pool if a[:2] in split or (a.case_id, *a[2:]) in disputed)[:n]
    # Each run has its own order: cases that were read, and fixed, after the last run are no fair sample of this.
    firsts = _firsts(pool)
    return queue, [firsts[case_id] for case_id in shuffled(list(firsts), results.info.outputs_id)[:n]]


def _firsts(pool: list[Answer]) -> dict[str, Answer]:
    """The case is the unit of a sample."""
    return {answer.case_id: answer for answer in reversed(pool)}


def _distinct(found: Iterable[Answer | None]) -> list[Answer]:
    """Trials that gave the same answer share one label."""
    return list({(answer.case_id, answer.output_hash): answer for answer in found if answer}.values())


def _panel_split(details: str | None) -> bool:
    return isinstance(found := orjson.loads(details or "{}"), dict) and found.get("disagree") is True


def _picked(results: Results, queue: Any, pool: list[Answer]) -> list[Answer]:
    ids, frame = queue, {}
    if hasattr(queue, "columns"):
        frame = queue if {"case_id", "id"} & set(queue.columns) else queue.reset_index()
        ids = frame.get("case_id", frame.get("id"))
    if not hasattr(ids, "__iter__"):
        raise InputError("A queue needs case ids: a list, or a DataFrame with a case_id column, such as run.outputs.")
    ids, known = [as_label(case_id) or "" for case_id in ids], set(results.case_table.column("case_id").to_pylist())
    if unknown := [case_id for case_id in ids if case_id not in known]:
        raise InputError(f"The queue has ids that the run lacks: {some(unknown)}. Filter this run's own outputs.")
    for column in ("trial", "output_hash"):  # either says which of a case's outputs is meant
        if column in frame:
            by_column = {(answer.case_id, getattr(answer, column)): answer for answer in pool}
            return _distinct(map(by_column.get, zip(ids, frame[column], strict=True)))
    return _distinct(map(_firsts(pool).get, ids))

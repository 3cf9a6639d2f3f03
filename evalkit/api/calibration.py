"""`agreement` and `calibrate`, and their results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from evalkit.analysis.calibration.check import Check
from evalkit.analysis.calibration.concordance import MOST_RATERS, Figures, Judged, OnScale
from evalkit.analysis.calibration.labelled import record
from evalkit.analysis.calibration.raters import Rated, rater_agreement, read_raters
from evalkit.analysis.calibration.tuning import Tuned, best_mark, spent_cases
from evalkit.api.runs import Run, RunLike, StoreLike, get
from evalkit.collector import collector_paused
from evalkit.engine.callees import Callee
from evalkit.errors import InputError
from evalkit.graders.declaring import checked_mark, checked_scale
from evalkit.stats.correction import MIN_LABELS
from evalkit.views import calibration_plots as plots
from evalkit.views.blocks import Block, Heading
from evalkit.views.calibrations import GIVE_THE_JUDGE, agreement_blocks, calibration_blocks, tuning_blocks
from evalkit.views.shown import Shown
from evalkit.workflows.calibrating import Bench, live_judge, remade, teach
from evalkit.workflows.running import Options, check_positive, named_graders

if TYPE_CHECKING:
    import pandas as pd


def flat(found: Figures) -> dict[str, Any]:
    """The figures under the names that users read, with None for those of a scale where there is none."""
    scale = vars(found.scale) if found.scale else dict.fromkeys(OnScale.__dataclass_fields__)
    own = {name: value for name, value in vars(found).items() if name not in ("scale", "classes", "table")}
    return scale | own | {"exact_kappa": scale["kappa"]}


def frame_of(parts: Mapping[str, Figures], index: str) -> pd.DataFrame:
    import pandas as pd

    rows = []
    for name, found in parts.items():
        low, high = found.kappa_interval or (None, None)
        row = {index: name, "n": found.n, "agreement": found.agreement, "kappa": found.kappa, "low": low, "high": high}
        rest = {k: v for k, v in flat(found).items() if not k.endswith("interval")}
        rows.append(row | {k: v for k, v in rest.items() if found.scale or k in vars(found)})
    return pd.DataFrame(rows, columns=None if rows else [index]).set_index(index)


class Agreement(Shown):
    """How well a judge agrees with a reference, or several raters with one another. What does not apply is None.

    For all: `n`, `missing`, `agreement`, `kappa` (each with an `_interval`), `verdict`, `sentence`, `labels_needed`.
    For two: `precision`, `recall`, `false_pass_rate`, `false_fail_rate`.
    On a scale: `weighted_kappa` (quadratic), `linear_kappa`, `exact_kappa`, `spearman`, `kendall`, `pearson`, `bias`.
    Among raters: `pairwise`, `fleiss_kappa`, `gwet_ac1`, `krippendorff_alpha` (ordinal on a scale), `alphas`.
    """

    n: int
    agreement: float | None
    kappa: float | None
    kappa_interval: tuple[float, float] | None
    verdict: str

    def __init__(self, judged: Judged, names: Sequence[str], items: int, rated: Rated | None = None) -> None:
        self._judged, self._names, self._rated = judged, names, rated
        among = judged.among
        alphas = among.alphas if among else {}
        self._figures = flat(judged.figures) | {
            "sentence": judged.sentence,
            "labels_needed": judged.labels_needed,
            "missing": items - judged.figures.n,
            "fleiss_kappa": among and among.fleiss_kappa,
            "gwet_ac1": among and among.gwet_ac1,
            "krippendorff_alpha": alphas.get("ordinal", alphas.get("nominal")),
            "alphas": alphas,
            "notes": judged.notes,
        }
        vars(self).update(self._figures)
        self.pairwise = {(a, b): kappa for a, b, _, kappa in (among.pairs if among else ())}

    @property
    def confusion(self) -> pd.DataFrame:
        """Counts, with the reference in rows. For more than two raters, all their pairs, with an item counted once."""
        import pandas as pd

        found = self._judged.figures
        return pd.DataFrame(found.table, *(pd.Index(found.classes, name=name) for name in self._sides))

    @property
    def categories(self) -> pd.DataFrame:
        """The figures for each category."""
        return frame_of(self._judged.categories, "category")

    @property
    def consensus(self) -> Any:
        """Each item's commonest label, or None for a tie."""
        assert self._rated
        return self._rated.shown(self._rated.consensus())

    @property
    def ties(self) -> Any:
        """The places, from 0, of the items on which the raters split evenly."""
        assert self._rated
        return np.flatnonzero(np.isnan(self._rated.consensus()) & ~np.isnan(self._rated.grid).all(axis=0)).tolist()

    def plot(self, kind: str = "confusion", ax: Any = None) -> Any:
        """The "confusion" matrix, or the judge's "scores" against the people's. Returns matplotlib axes."""
        if kind == "confusion":
            return plots.plot_confusion(self._judged.figures, self._sides, ax)
        if kind != "scores":
            raise InputError(f'There is no plot {kind!r}. Give "confusion", "scores" or, for a calibration, "marks".')
        return self._plot_scores(ax)

    def _plot_scores(self, ax: Any) -> Any:
        if not self._rated or self._rated.scores is None or len(self._names) != 2:
            raise InputError('Plotting scores needs two raters on a scale. Plot "confusion" instead.')
        return plots.plot_scores(self._rated.scores[0], self._rated.scores[1], self._names, None, False, ax)

    @property
    def _sides(self) -> Sequence[str]:
        return self._names if len(self._names) == 2 else ["one rater", "another"]

    def _blocks(self) -> list[Block]:
        return agreement_blocks(self._judged, self._names, len(self.ties) if len(self._names) > 2 else 0)

    def _summary(self) -> dict[str, Any]:
        found, among = self._judged.figures, self._judged.among
        return self._figures | {
            "classes": found.classes,
            "confusion": found.table,
            "pairwise": [dict(zip(("a", "b", "n", "kappa"), x, strict=True)) for x in (among.pairs if among else ())],
            "categories": {name: flat(part) for name, part in self._judged.categories.items()},
        }


class Tuning(Shown):
    """The best `pass_at`, and its `kappa` on held-out labels."""

    def __init__(self, tuned: Tuned, judge: Any) -> None:
        self._tuned, self._judge, self.pass_at = tuned, judge, tuned.pass_at
        self.n, self.kappa, self.kappa_before = tuned.after.n, tuned.after.kappa, tuned.before.kappa
        self.kappa_interval, self.verdict = tuned.after.kappa_interval, tuned.after.verdict

    @property
    def judge(self) -> Any:
        """The judge with the new pass mark."""
        if not self._judge:
            raise InputError(
                f"The judge of {self._tuned.metric} is not at hand to make again. Give it to calibrate() as judge=, "
                f"or set pass_at={self.pass_at:g} where you make it."
            )
        return self._judge

    def plot(self, ax: Any = None) -> Any:
        """Kappa against the pass mark."""
        return plots.plot_marks(self._tuned, ax)

    def _blocks(self) -> list[Block]:
        return tuning_blocks(self._tuned)

    def _summary(self) -> Tuned:
        return self._tuned


class Calibration(Agreement):
    """A judge against people: all of `Agreement`, where the raters among themselves are the annotators.

    `corrected` is the run's pass rate as people would have it, or None until 30 labels were drawn at random from it.
    `ceiling` is the annotators' own kappa.
    """

    _most = 5  # of the disagreements, and of the ties

    def __init__(self, run: Run, check: Check, judge: Callee | None) -> None:
        self.run, self.metric, self._check, self._given = run, check.metric.name, check, judge
        judged, self.corrected = check.judged(), check.corrected()
        if not any(check.sample.grades):
            judged.notes.append("For this judge's corrected pass rate, grade the run with it and calibrate that.")
        elif not self.corrected and check.classes and not check.unclear.any():
            judged.notes.append(f"A corrected pass rate needs {MIN_LABELS} labels drawn at random from this very run.")
        if check.metric.source != "recorded" and not check.graded.all() and not self._judge:
            judged.notes.append(GIVE_THE_JUDGE)
        super().__init__(judged, [check.reference, "judge"], len(check.items))
        self.ceiling = self._figures["fleiss_kappa"]

    @cached_property
    def _judge(self) -> Callee | None:
        return self._given or live_judge(self.run.results, self._check.metric)

    def _frame(self, rows: Iterable[int]) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._check.table(rows))

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        """The outputs on which the judge and people differ, with the judge's reason and the people's notes."""
        # Labels that come back on these rows are then known for a second look.
        return self._frame(self._check.disagreeing()).assign(drawn="disagreements")

    @property
    def consensus(self) -> pd.DataFrame:
        """Every labelled output, with each annotator's label and their majority."""
        return self._frame(range(len(self._check.items)))

    @property
    def ties(self) -> pd.DataFrame:
        """The outputs on which the annotators split evenly. One more label settles each."""
        return self._frame(np.flatnonzero(self._check.tied))

    def review(self, **options: Any) -> Any:
        """The labelling widget, on this run's disagreements and ties."""
        from evalkit.api.labelling import label

        return label(self.run, self._check.sample.labels, queue="disagreements", **options)

    def tune(self) -> Tuning:
        """The pass mark that agrees best with people, chosen on half of the cases and scored on the others."""
        check, tuned = self._check, best_mark(self._check)
        if tuned.pass_at != tuned.current:
            record(self.run.store, check.sample, mark=tuned.pass_at, tuned=spent_cases(check))
        return Tuning(tuned, self._judge and remade(self._judge, check.metric, mark=tuned.pass_at))

    def with_examples(self, n: int = 4) -> Any:
        """A new judge that is shown up to `n` disagreements, its `.examples`. It is scored on other labels only."""
        check_positive("n", n, whole=True)
        return teach(self.run.store, self._check, self._judge, n)

    def plot(self, kind: str = "confusion", ax: Any = None) -> Any:
        """The "confusion" matrix, the judge's "scores" against the people's, or kappa against pass "marks"."""
        return self.tune().plot(ax) if kind == "marks" else super().plot(kind, ax)

    def _plot_scores(self, ax: Any) -> Any:
        check = self._check
        pairs, mark = check.pairs.take(check.counted), None if check.metric.binary else check.metric.pass_at
        people = pairs.people if pairs.scores is None else pairs.scores[1]
        return plots.plot_scores(people, check.scores[check.counted], self._names, mark, pairs.scores is None, ax)

    def _blocks(self) -> list[Block]:
        check, metric = self._check, self._check.metric
        about = [metric.model, self.run.name]
        if metric.pass_at is not None and not metric.binary:
            about.append(f"pass mark {metric.pass_at:g}")
        heading = Heading(f"{metric.name} against {self._names[0]}", " · ".join(part for part in about if part))
        rows = {"disagreements": check.disagreeing(), "ties": np.flatnonzero(check.tied)}
        disputes = {name: (check.table(some[: self._most]), len(some)) for name, some in rows.items()}
        return calibration_blocks(heading, self._names[0], self._judged, self.corrected, disputes)

    def _summary(self) -> dict[str, Any]:
        check = self._check
        about = {"run_id": self.run.id, "metric": self.metric, "fingerprint": check.metric.fingerprint}
        tables = {"disagreements": check.table(check.disagreeing()), "ties": check.table(np.flatnonzero(check.tied))}
        rows = {k: [dict(zip(t, x, strict=True)) for x in zip(*t.values(), strict=True)] for k, t in tables.items()}
        return about | super()._summary() | {"corrected": self.corrected, "ceiling": self.ceiling} | rows


def _labels(given: Any) -> list[Any]:
    is_sequence = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | set)
    if not is_sequence or getattr(given, "ndim", 1) > 1:
        raise InputError(f"Give each rater as a list or a column of labels, not a {type(given).__name__}.")
    return given.tolist() if hasattr(given, "tolist") else list(given)


def agreement(
    a: Any,
    b: Any,
    *more: Any,
    categories: Any = None,
    scale: tuple[float, float] | None = None,
    pass_at: float | None = None,
    classes: Sequence[Any] | None = None,
) -> Agreement:
    """How well `b`, a judge, agrees with `a`, the people. With more raters, how well they all agree with one another.

    Labels are passes and fails in any usual spelling, numbers on a scale, or the names of classes. `scale` and
    `classes` say which, and what is allowed. With `pass_at`, scores are compared as passes and fails.

    >>> agreement(["yes", "no", "PASS", None], [1, 0, 1, 1]).kappa
    1.0
    """
    given = [a, b, *more]
    if len(given) > MOST_RATERS:
        raise InputError(f"{len(given):,} raters exceed the limit of {MOST_RATERS}. Give one sequence for each rater.")
    columns = list(map(_labels, given))
    indexes = [x.index for x in (*given, categories) if hasattr(x, "reindex")]
    if any(len(x) == len(indexes[0]) and not x.equals(indexes[0]) and x.isin(indexes[0]).all() for x in indexes):
        raise InputError("These columns have the same rows in different orders. Put them in one DataFrame first.")
    names = [str(getattr(x, "name", None) or "") for x in given]
    if "" in names or len(set(names)) < len(names):
        names = [f"rater {i + 1}" for i in range(len(given))] if more else ["people", "judge"]
    scale = None if scale is None else checked_scale(scale)
    pass_at = None if pass_at is None else checked_mark(pass_at, scale)
    classes = None if classes is None else _labels(classes)
    rated = read_raters(dict(zip(names, columns, strict=True)), classes, scale, pass_at)
    judged = rater_agreement(rated, None if categories is None else _labels(categories))
    return Agreement(judged, names, len(columns[0]), rated)


def calibrate(
    run: RunLike,
    metric: str | None = None,
    *,
    judge: Any = None,
    labels: str | None = None,
    pass_at: float | None = None,
    store: StoreLike = None,
    **options: Any,
) -> Calibration:
    """Check a metric against people's labels, on all of the suite's labelled outputs.

    The judge grades those that it has not seen, through the cache; the options are those of `run`.

    judge    another judge to check in its place, or the run's own if this process did not make the run
    labels   the metric that the labels were given for, if it has another name
    pass_at  a pass mark to use instead of the metric's own
    """
    found = get(run, store=store)
    with collector_paused():
        bench = Bench(found.store, found.results, metric, labels, Options.of(options))
    given = None if judge is None else named_graders([judge], bench.metric.model)[0]
    sample, _ = bench.sample(given)
    with collector_paused():
        check = Check(sample if pass_at is None else bench.at_mark(sample, pass_at))
        if check.graded.any() and check.unreadable.all():
            name, given_labels = check.metric.name, check.unclear_labels()
            if not check.classes:
                raise InputError(f"The labels are not scores, and {name} has no pass mark. Give pass_at=.")
            raise InputError(
                f"The labels ({given_labels}) cannot be set against the passes and fails of {name}. "
                "Label pass or fail, or give scores on the metric's own scale."
            )
        return Calibration(found, check, given)

"""Two runs, case by case: what broke, what got fixed, and how far each metric moved."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from evalkit.analysis.rulers import Rulers, rulers
from evalkit.analysis.scoreboard import NO_CATEGORY, alphabetical
from evalkit.analysis.tallies import Tally, average, tally
from evalkit.collector import collector_paused
from evalkit.records import Metric
from evalkit.stats.intervals import TOLERANCE, holm, mcnemar, mean_interval
from evalkit.store.results import Results
from evalkit.store.tables import pick

PASS_RATE = "pass rate"
RELIABLE = 0.8  # a case counts as passing in the baseline when this share of its trials passed


@dataclass(slots=True)
class Pair:
    """One case in both runs. `move` is broke, fixed, changed or same."""

    before: Tally
    after: Tally
    was: float | None  # the share of trials that passed
    now: float | None
    move: str

    def values(self, metric: str) -> tuple[float | None, float | None]:
        return (
            (self.was, self.now)
            if metric == PASS_RATE
            else (self.before.means.get(metric), self.after.means.get(metric))
        )


@dataclass
class Delta:
    """A metric on the `n` cases that have it in both runs, with the paired difference's interval."""

    metric: str
    n: int
    baseline: float | None
    candidate: float | None
    change: float | None
    low: float | None
    high: float | None
    lower_is_better: bool
    binary: bool

    @property
    def drop(self) -> float:
        """How much worse it got, on the metric's own scale."""
        return (self.change or 0.0) * (1 if self.lower_is_better else -1)

    @property
    def beyond_noise(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > TOLERANCE or self.high < -TOLERANCE)


@dataclass
class CategoryDelta:
    """`p` is McNemar's, adjusted by Holm for the number of categories."""

    category: str
    n: int
    broke: int
    fixed: int
    p: float
    deltas: dict[str, Delta]


class Diff:
    """Only what the same ruler measured is paired. `regraded` is how the rulers differed before grading again."""

    @collector_paused()
    def __init__(self, baseline: Results, candidate: Results, regraded: Rulers | None = None) -> None:
        self.baseline, self.candidate, self.regraded = baseline, candidate, regraded
        self.rulers = rulers(baseline, candidate)
        alike = set(self.rulers.alike)
        unmarked = _verdicts_by_chance(baseline, candidate) | _verdicts_by_chance(candidate, baseline)
        self.before, self.after = tally(baseline, alike, unmarked), tally(candidate, alike, unmarked)
        unlike = {*self.rulers.edited, *self.rulers.other_input}
        self.pairs = {
            case_id: _pair(self.before[case_id], case)
            for case_id, case in self.after.items()
            if case_id in self.before and case_id not in unlike and case.verdicts
        }
        self.broke, self.fixed = self._moved("broke"), self._moved("fixed")
        unlike.update(regraded.edited if regraded else ())
        self.changed = [i for i in self.after if i in unlike or (i in self.pairs and self.pairs[i].move != "same")]
        self.added = [case_id for case_id in self.after if case_id not in self.before]
        in_set = {*self.after, *candidate.unsampled}
        self.removed = [case_id for case_id in self.before if case_id not in in_set]

    def _moved(self, move: str) -> list[str]:
        return [case_id for case_id, pair in self.pairs.items() if pair.move == move]

    @property
    def p(self) -> float:
        return mcnemar(len(self.broke), len(self.fixed))

    @cached_property
    def metrics(self) -> dict[str, Delta]:
        return self._deltas(list(self.pairs.values()))

    @cached_property
    def categories(self) -> list[CategoryDelta]:
        groups: dict[str, list[Pair]] = {}
        for pair in self.pairs.values():
            groups.setdefault(pair.after.category or NO_CATEGORY, []).append(pair)
        found = []
        for name, pairs in sorted(groups.items(), key=lambda group: alphabetical(group[0])):
            broke, fixed = (sum(pair.move == move for pair in pairs) for move in ("broke", "fixed"))
            found.append(CategoryDelta(name, len(pairs), broke, fixed, mcnemar(broke, fixed), self._deltas(pairs)))
        for category, adjusted in zip(found, holm([category.p for category in found]), strict=True):
            category.p = adjusted
        return found

    def _deltas(self, pairs: list[Pair]) -> dict[str, Delta]:
        old, new = self.baseline.info.metrics, self.candidate.info.metrics
        known = old | {name: m for name, m in new.items() if not m.binary or name not in old}
        metrics = [Metric(PASS_RATE, binary=True), *(known[name] for name in self.rulers.alike)]
        return {metric.name: _delta(metric, (pair.values(metric.name) for pair in pairs)) for metric in metrics}

    @cached_property
    def ungraded(self) -> list[str]:
        """Cases that the baseline could grade and the candidate could not, outages aside."""
        return [i for i, pair in self.pairs.items() if not pair.after.outage and _lost(pair, bool(self.regraded))]


def _verdicts_by_chance(one: Results, other: Results) -> set[str]:
    """Metrics that hold only 0 and 1 in one run, while the other shows them to be numbers with no pass mark."""
    theirs = other.info.metrics
    found = {name for name, m in one.info.metrics.items() if m.binary and name in theirs and not theirs[name].binary}
    if found:
        rows = list(pick(other.scores, "metric", "passed", "status"))
        found &= {metric for metric, _, status in rows if status == "ok"}
        found -= {metric for metric, passed, _ in rows if passed is not None}
    return found


def _pair(before: Tally, after: Tally) -> Pair:
    verdicts = after.evidence
    was = average(before.evidence)
    move = "same" if before.hashes[:1] == after.hashes[:1] else "changed"
    if was is not None and verdicts and was >= RELIABLE - TOLERANCE and not verdicts[0]:
        move = "broke"
    elif was is not None and verdicts and was <= 1 - RELIABLE + TOLERANCE and verdicts[0]:
        move = "fixed"
    now = average(verdicts)
    if move == "same" and (was != now or (before.values != after.values and _means(before) != _means(after))):
        move = "changed"
    return Pair(before, after, was, now, move)


def _means(case: Tally) -> dict[str, float]:
    return {metric: round(mean, 9) for metric, mean in case.means.items()}


def _lost(pair: Pair, regraded: bool) -> bool:
    if regraded and (pair.before.errors or pair.after.errors):
        return True  # a new grader that fails on both sides would otherwise hide the case
    if all(pair.after.failures):
        return pair.was is None and bool(pair.before.values)  # with a verdict to set it against, a crash is a failure
    return (pair.was is not None and pair.now is None) or not pair.before.values.keys() <= pair.after.values.keys()


def _delta(metric: Metric, values: Iterable[tuple[float | None, float | None]]) -> Delta:
    both = [(was, now) for was, now in values if was is not None and now is not None]
    change, low, high = mean_interval([now - was for was, now in both]) if both else (None, None, None)
    before, after = average([was for was, _ in both]), average([now for _, now in both])
    return Delta(metric.name, len(both), before, after, change, low, high, metric.lower_is_better, metric.binary)

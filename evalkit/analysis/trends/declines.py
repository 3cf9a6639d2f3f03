"""Which categories and cases account for a decline between two runs of a trend, and since when."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from datetime import date
from functools import cache

from evalkit.analysis.differences import Diff
from evalkit.analysis.scoreboard import NO_CATEGORY
from evalkit.analysis.tallies import Detail, detail, tally
from evalkit.analysis.trends.seams import case_value
from evalkit.stats.intervals import TOLERANCE
from evalkit.store.folder import Store
from evalkit.store.results import RunInfo


@dataclass
class Loss:
    """A category or a case that got worse. A category's `share` is its part of all that categories lost."""

    name: str
    before: float
    after: float
    since: date
    share: float | None = None
    detail: Detail | None = None


@dataclass
class Decline:
    """`before` and `after` are means over the `n` cases that both runs scored. `cases` are the worst of `worse`."""

    metric: str
    category: str | None
    good: RunInfo
    bad: RunInfo
    n: int
    before: float | None
    after: float | None
    worse: list[str]
    better: list[str]
    categories: list[Loss]
    cases: list[Loss]


def decline(store: Store, good: RunInfo, runs: list[RunInfo], metric: str, category: str | None, most: int) -> Decline:
    """`runs` are those that followed `good`, up to the one to explain."""
    diff = Diff(store.read(good), store.read(runs[-1]))
    known = runs[-1].metrics.get(metric)
    sign = -1 if known and known.lower_is_better else 1
    values: dict[str, tuple[float, float]] = {}
    groups: dict[str, list[str]] = {}
    for case_id, pair in diff.pairs.items():
        (was, now), group = pair.values(metric), pair.after.category or NO_CATEGORY
        if was is not None and now is not None and category in (None, group):
            values[case_id] = (was, now)
            groups.setdefault(group, []).append(case_id)
    lost = {case_id: sign * (was - now) for case_id, (was, now) in values.items()}

    @cache
    def cases_at(place: int) -> dict[str, float | None]:
        return {case_id: case_value(case, metric) for case_id, case in tally(store.read(runs[place])).items()}

    def since(ids: list[str]) -> date:
        """Bisection reads a few runs out of many. Where cases came and went, it finds one of the turns."""

        def is_down(place: int) -> bool:
            then = {i: cases_at(place).get(i) for i in ids}
            so_far = sum(sign * (values[i][0] - value) for i, value in then.items() if value is not None)
            return so_far >= min(lost[i] for i in ids if lost[i] > TOLERANCE) / 2

        return runs[bisect_left(range(len(runs) - 1), True, key=is_down)].started_at.date()

    def means(ids: list[str]) -> tuple[float, float]:
        return sum(values[i][0] for i in ids) / len(ids), sum(values[i][1] for i in ids) / len(ids)

    totals = {name: total for name, ids in groups.items() if (total := sum(lost[i] for i in ids)) > TOLERANCE}
    worst = sorted(totals, key=lambda name: -totals[name])[:most] if len(groups) > 1 else []
    categories = [Loss(n, *means(groups[n]), since(groups[n]), totals[n] / sum(totals.values())) for n in worst]
    worse = sorted((i for i in lost if lost[i] > TOLERANCE), key=lambda i: (not diff.after[i].safety, -lost[i]))
    cases = [Loss(i, *values[i], since([i]), detail=detail(diff.candidate, i)) for i in worse[:most]]
    before, after = means(list(values)) if values else (None, None)
    better = [i for i in lost if lost[i] < -TOLERANCE]
    return Decline(metric, category, good, runs[-1], len(values), before, after, worse, better, categories, cases)

"""Several runs of one golden set, best first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from evalkit.analysis.differences import PASS_RATE, Delta, Diff
from evalkit.analysis.findings import some
from evalkit.analysis.scoreboard import Group, Usage, scoreboard
from evalkit.errors import InputError, suggest
from evalkit.store.results import Results


@dataclass
class Place:
    """`rank` is shared by equals, and None for a run that cannot be ranked. `behind` is its paired gap to the best."""

    run_id: str
    name: str
    figures: Group
    usage: Usage
    rank: int | None = None
    quality: float | None = None
    behind: Delta | None = None


@dataclass
class Ranking:
    metric: str
    places: list[Place]
    notes: list[str]


def ranking(runs: Sequence[Results], metric: str | None = None) -> Ranking:
    """By `metric`: the pass rate where any run has one, else the first metric. Of equals, the cheaper comes first."""
    boards = [scoreboard(results) for results in runs]
    places = [Place(r.info.id, r.info.name, b.overall, b.usage) for r, b in zip(runs, boards, strict=True)]
    metrics = {name: known for results in runs for name, known in results.info.metrics.items()}
    has_verdicts = any(place.figures.rate.n for place in places)
    metric = metric or (PASS_RATE if has_verdicts else next(iter(metrics), PASS_RATE))
    if metric != PASS_RATE and metric not in metrics:
        raise InputError(f"No run has the metric {metric!r}.{suggest(metric, metrics)} They have {', '.join(metrics)}.")
    sign = 1 if metric in metrics and metrics[metric].lower_is_better else -1
    merit, notes = {}, []
    for place, results, board in zip(places, runs, boards, strict=True):
        figure = place.figures.rate if metric == PASS_RATE else place.figures.means.get(metric)
        place.quality = figure.value if figure else None
        if not results.info.finished or results.info.summary.get("outages"):
            notes.append(f"{place.name} is not ranked: it is unfinished, or met an outage. Resume {place.run_id}.")
        elif place.quality is not None:
            merit[place.run_id] = round(sign * place.quality, 9)
        notes += [f"{place.name}, {f.count:,} times in {f.where}: {f.message[:200]}" for f in board.failures[:1]]
    for place in places:
        place.rank = 1 + sum(m < merit[place.run_id] for m in merit.values()) if place.run_id in merit else None
    places.sort(key=lambda p: (p.rank or len(runs) + 1, p.usage.cost_per_query is None, p.usage.cost_per_query))
    by_id, unlike = {results.info.id: results for results in runs}, []
    for place in (place for place in places[1:] if place.rank):
        diff = Diff(by_id[places[0].run_id], by_id[place.run_id])
        place.behind = diff.metrics.get(metric)
        if diff.rulers.differ or len(diff.pairs) < max(len(diff.before), len(diff.after)):
            unlike.append(place.name)
    if unlike:
        notes.append(f"Other cases or graders than the best run's measured {some(unlike)}, so those ranks may mislead.")
    return Ranking(metric, places, notes)

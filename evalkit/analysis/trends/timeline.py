"""One metric of one series over time: its points, its baseline, where it restarts, and its alerts."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from typing import Any

from evalkit.analysis.differences import PASS_RATE
from evalkit.analysis.findings import some
from evalkit.analysis.trends.alarms import Alert, Drops, Point, alerts_of
from evalkit.analysis.trends.seams import Seams
from evalkit.analysis.trends.series import Series, subject
from evalkit.errors import InputError, suggest
from evalkit.store.results import RunInfo

# Each figure's name, and its field in a run's summary.
USAGE = {"cache hit rate": "cache_hit_rate", "p95 latency": "p95_latency_s", "cost per query": "cost_per_query"}
FIELDS = {PASS_RATE: "pass_rate"} | USAGE
_NOISY = re.compile(r"(?i)(?<![a-z])(latency|cost)(?![a-z])")


@dataclass
class Baseline:
    """An approved run. It holds from the time of its outputs until the next one's."""

    run: RunInfo
    automatic: bool

    def holds_for(self, run: RunInfo) -> bool:
        # A night that was approved for passing is still judged against the baseline before it.
        return self.run.started_at < run.started_at if self.automatic else self.run.started_at <= run.started_at


@dataclass
class Mark:
    """Something other than the application's quality changed: `kind` is set, judge, model, target or baseline."""

    at: datetime
    kind: str
    text: str


@dataclass
class Trend:
    """A restart begins a new stretch. Values of different stretches are never compared or averaged."""

    metric: str
    category: str | None
    lower_is_better: bool
    stretches: list[list[Point]] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)

    @property
    def points(self) -> list[Point]:
        return [point for stretch in self.stretches for point in stretch]

    @property
    def days(self) -> int:
        """The days with a value since the last restart."""
        return len({point.day for point in self.stretches[-1]}) if self.stretches else 0


def value_of(run: RunInfo, metric: str, category: str | None = None) -> float | None:
    figures: dict[str, Any] = run.summary if category is None else run.summary["categories"].get(category)
    if not figures:
        return None
    return figures.get(FIELDS[metric]) if metric in FIELDS else figures["metrics"].get(metric)


def _ruler(run: RunInfo, metric: str) -> Any:
    if metric in USAGE:
        return None
    return run.graders if metric == PASS_RATE else run.metrics[metric].fingerprint


def _figures(alert: Alert) -> tuple[Any, ...]:
    return alert.rule, alert.raised, alert.until, alert.reference, alert.value


def _check_known(what: str, name: str, known: list[str]) -> None:
    if name not in known:
        raise InputError(f"These runs have no {what} {name!r}.{suggest(name, known)} They have {some(known, 12)}.")


class Timeline:
    """A series with its approved baselines, in the order of their approval. Trends are worked out when asked for."""

    def __init__(self, series: Series, approved: list[Baseline], seams: Seams, drops: Drops) -> None:
        self.series, self.runs, self.drops, self._seams = series, series.runs, drops, seams
        self._baselines: list[Baseline] = []
        for newer in approved:  # going back to an older run undoes the approvals after it
            while self._baselines and self._baselines[-1].run.started_at > newer.run.started_at:
                self._baselines.pop()
            self._baselines.append(newer)
        self.approved = {baseline.run.id for baseline in self._baselines}
        self._trends: dict[tuple[str, str | None], Trend] = {}

    @cached_property
    def metrics(self) -> list[str]:
        names = dict.fromkeys([PASS_RATE, *(name for run in reversed(self.runs) for name in run.metrics), *USAGE])
        return [name for name in names if any(value_of(run, name) is not None for run in reversed(self.runs))]

    @cached_property
    def watched(self) -> list[str]:
        """The metrics that raise alerts. Latency and cost swing too much from night to night."""

        def noisy(name: str) -> bool:  # a grader such as quotes_cost is about the answer, and higher is better
            return bool(_NOISY.search(name)) and (name.startswith("max_") or self._lower_is_better(name))

        return [name for name in self.metrics if name not in USAGE and not noisy(name)]

    def _lower_is_better(self, metric: str) -> bool:
        if metric in FIELDS:
            return metric in ("p95 latency", "cost per query")
        return next(run.metrics[metric] for run in reversed(self.runs) if metric in run.metrics).lower_is_better

    @cached_property
    def categories(self) -> list[str]:
        return sorted({name for run in self.runs for name in run.summary["categories"]})

    def trend(self, metric: str | None = None, category: str | None = None) -> Trend:
        if not self.metrics:
            raise InputError(f"No run of {self.series.key} has figures that count yet. Finish one first.")
        metric = metric or self.metrics[0]
        if metric not in self.metrics:
            metric = {key: name for name, key in FIELDS.items()}.get(metric, metric)  # a column of `frame` will do
            _check_known("metric", metric, self.metrics)
        if category is not None:
            _check_known("category", category, self.categories)
        if (metric, category) not in self._trends:
            self._trends[metric, category] = self._trace(metric, category)
            self._seams.save()
        return self._trends[metric, category]

    def _trace(self, metric: str, category: str | None) -> Trend:
        trend = Trend(metric, category, self._lower_is_better(metric))
        waiting, last = self._baselines[::-1], None
        for run in self.runs:
            if (value := value_of(run, metric, category)) is None:
                continue
            due = []
            while waiting and waiting[-1].holds_for(run):
                due.append(waiting.pop())
            shift = self._shift(last.run, run, trend) if last and all(new.automatic for new in due) else None
            if last is None or shift is None:
                point = Point(run, value, 0.0, value, run)
                trend.stretches.append([])
                due = self._baselines[: len(self._baselines) - len(waiting)]
            else:
                point = Point(run, value, last.offset + shift, last.baseline + shift, last.baseline_run)
            if due and (level := self._level(due[-1].run, run, trend)) is not None:
                point.baseline, point.baseline_run = level, due[-1].run
            trend.stretches[-1].append(point)
            last = point
        for stretch, end in zip(trend.stretches, self._ends(trend), strict=True):
            for alert in alerts_of(stretch, metric, category, trend.lower_is_better, self.drops):
                if end and alert.until is None:
                    alert.until, alert.restarted = end.started_at.date(), True
                trend.alerts.append(alert)
        return trend

    def _ends(self, trend: Trend) -> list[RunInfo | None]:
        """The run that ended each stretch. A metric whose grader was taken away has no next one, and ends too."""
        if not trend.stretches:
            return []
        last = trend.stretches[-1][-1].run
        later = (run for run in self.runs if run.started_at > last.started_at and run.graders != last.graders)
        return [*(stretch[0].run for stretch in trend.stretches[1:]), next(later, None)]

    def _shift(self, old: RunInfo, new: RunInfo, trend: Trend) -> float | None:
        """What a change of set adds to the old run's value. None if the two runs were not measured alike."""
        if _ruler(old, trend.metric) != _ruler(new, trend.metric):
            return None
        if self._seams.same_set(old, new):
            return 0.0
        shifts = self._seams.shifts(old, new) or {}
        return 0.0 if shifts and trend.metric in USAGE else shifts.get(trend.category or "", {}).get(trend.metric)

    def _level(self, baseline: RunInfo, run: RunInfo, trend: Trend) -> float | None:
        value = value_of(baseline, trend.metric, trend.category)
        shift = None if value is None else self._shift(baseline, run, trend)
        return None if value is None or shift is None else value + shift

    def alerts(self, metric: str | None = None, category: str | None = None, *, past: bool = False) -> list[Alert]:
        """Those that stand, critical ones first, and then those that ended, newest first."""
        found = [a for name in ([metric] if metric else self.watched) for a in self.trend(name, category).alerts]
        # Where one metric decides the pass rate, its alerts would say the same thing twice.
        of_rate = {_figures(a) for a in found if a.metric == PASS_RATE}
        found = [a for a in found if a.metric == PASS_RATE or _figures(a) not in of_rate]
        standing = sorted((alert for alert in found if alert.active), key=lambda alert: alert.level != "critical")
        ended = (alert for alert in found if past and not alert.active)
        return standing + sorted(ended, key=lambda alert: alert.raised, reverse=True)

    @cached_property
    def marks(self) -> list[Mark]:
        found = []
        by_people = [baseline for baseline in reversed(self._baselines) if not baseline.automatic]
        for old, new in pairwise(self.runs):
            changes = {}
            if not self._seams.same_set(old, new):
                outcome = "Earlier values are shifted to match." if self._seams.shifts(old, new) else "Trends restart."
                sets = (f"{run.dataset_version} ({run.n_cases:,} cases)" for run in (old, new))
                changes["set"] = f"The set went from {' to '.join(sets)}. {outcome}"
            if old.graders != new.graders:
                names = sorted({name for name, _ in old.graders.items() ^ new.graders.items()})
                changes["judge"] = f"The graders changed: {some(names)}. Their metrics and the pass rate restart."
            if old.models != new.models and old.models and new.models:
                changes["model"] = f"The answering model went from {some(old.models)} to {some(new.models)}."
            elif not new.ingested and subject(old) != subject(new):
                changes["target"] = f"The target went from {subject(old)} to {subject(new)}."
            while by_people and by_people[-1].holds_for(new):
                if not (approved := by_people.pop()).holds_for(old):
                    changes["baseline"] = f"{approved.run.name} was approved as the baseline. Trends restart."
            found += [Mark(new.started_at, kind, text) for kind, text in changes.items()]
        self._seams.save()
        return found

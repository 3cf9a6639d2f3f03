"""The three rules of a trend, and the alerts that they raise: one for each spell, however many days it lasts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import NamedTuple

from evalkit.analysis.differences import PASS_RATE
from evalkit.stats.drift import CRITICAL_DROP, WEEKLY_DROP, cusum, daily_means, rolling_mean, weekly_drops
from evalkit.stats.noise import fell
from evalkit.store.results import RunInfo


class Drops(NamedTuple):
    warn: float = WEEKLY_DROP
    critical: float = CRITICAL_DROP


@dataclass(slots=True)
class Point:
    """One run's value. `offset` is how far changes of the set have moved the metric since the last restart."""

    run: RunInfo
    value: float
    offset: float
    baseline: float
    baseline_run: RunInfo

    @property
    def day(self) -> date:
        return self.run.started_at.date()


def figure(metric: str, value: float) -> str:
    """A rate as a percentage, and anything else to three digits with no exponent."""
    return f"{value:.1%}" if metric in (PASS_RATE, "cache hit rate") else f"{Decimal(f'{round(value, 12):.3g}'):,f}"


def moved(metric: str, before: float, after: float) -> str:
    return f"{figure(metric, before)} → {figure(metric, after)}"


@dataclass
class Alert:
    """`rule` is drop (one run against the baseline), week (7 days against the 7 before) or drift (the CUSUM).

    The decline began about `since`, and was noticed on the day `raised`. `value` and `run_id` are those of its last
    day, and `good_run_id` is a run from before it. It ended on the day `until`, by recovery unless `restarted`.
    """

    level: str
    rule: str
    metric: str
    category: str | None
    since: date
    raised: date
    reference: float
    value: float
    run_id: str
    good_run_id: str
    until: date | None = None
    restarted: bool = False

    @property
    def active(self) -> bool:
        return self.until is None

    @property
    def message(self) -> str:
        name = self.metric + (f" in {self.category}" if self.category else "")
        gap = f"{abs(self.value / self.reference - 1):.1%} " if self.reference else ""
        side = "over" if self.value > self.reference else "under"
        value, against = figure(self.metric, self.value), figure(self.metric, self.reference)
        return {
            "drop": f"{name} is {value}, {gap}{side} the baseline's {against}, since {self.since}.",
            "week": f"{name} averages {value} over 7 days, {gap}{side} the {against} of the week before {self.since}.",
            "drift": f"{name} has drifted since about {self.since}: {value} now, {gap}{side} its usual {against}.",
        }[self.rule]

    def __repr__(self) -> str:
        return f"<{self.level}{f', ended {self.until}' if self.until else ''}: {self.message}>"


def daily_values(stretch: list[Point]) -> dict[date, float]:
    """Each day's mean, with earlier values shifted onto the set of the stretch's last run."""
    return daily_means((p.day for p in stretch), (p.value + (stretch[-1].offset - p.offset) for p in stretch))


def averages(stretch: list[Point], window: int = 7) -> list[float]:
    """Each point's rolling mean over calendar days, on its own day's set."""
    means = rolling_mean(daily_values(stretch), window)
    return [means[point.day] - (stretch[-1].offset - point.offset) for point in stretch]


class _Reading(NamedTuple):
    """What a rule says while it fires."""

    since: date
    reference: float
    value: float


def alerts_of(stretch: list[Point], metric: str, category: str | None, lower: bool, drops: Drops) -> Iterator[Alert]:
    daily, closing = daily_values(stretch), {point.day: point for point in stretch}
    drift = cusum(daily, lower_is_better=lower)
    drifting = {day: _Reading(onset, drift.mean, daily[day]) for day, onset in drift.alarms.items()} if drift else {}
    sinking = _sinking(daily, drops.warn, lower)

    def drop(p: Point) -> _Reading | None:
        fallen = fell(p.baseline, p.value, drops.critical, lower_is_better=lower)
        return _Reading(p.day, p.baseline, p.value) if fallen else None

    def last_good(reading: _Reading) -> RunInfo:
        for point in reversed(stretch):
            if point.day < reading.since and not fell(reading.reference, daily[point.day], 0, lower_is_better=lower):
                return point.run
        return stretch[0].run

    for level, rule, readings in (
        ("critical", "drop", ((point, drop(point)) for point in stretch)),
        ("warning", "drift", ((point, drifting.get(day)) for day, point in closing.items())),
        ("warning", "week", ((point, sinking.get(day)) for day, point in closing.items())),
    ):
        alert = None
        for point, reading in readings:
            if reading is None:
                if alert:
                    alert.until, alert = point.day, None
                continue
            # Daily values stand on the stretch's last set, and an alert speaks of its own day's.
            back = 0.0 if rule == "drop" else point.offset - stretch[-1].offset
            state = (reading.reference + back, reading.value + back, point.run.id)
            if alert:
                alert.reference, alert.value, alert.run_id = state
            else:
                good = point.baseline_run if rule == "drop" else last_good(reading)
                alert = Alert(level, rule, metric, category, reading.since, point.day, *state, good.id)
                yield alert


def _sinking(daily: dict[date, float], share: float, lower: bool) -> dict[date, _Reading]:
    """A fall stands until the average is back. Two equally bad weeks in a row are no recovery."""
    falls, found, standing = weekly_drops(daily, share, lower_is_better=lower), {}, None
    for day, mean in rolling_mean(daily).items() if falls else ():
        if standing and not fell(standing.reference, mean, share, lower_is_better=lower):
            standing = None
        if not standing and day in falls:
            standing = _Reading(day - timedelta(6), falls[day][0], mean)
        if standing:
            found[day] = standing._replace(value=mean)
    return found

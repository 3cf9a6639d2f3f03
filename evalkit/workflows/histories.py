"""Gives a series its approvals and the project's limits, and explains its declines with the help of git."""

from __future__ import annotations

from dataclasses import dataclass

from evalkit.analysis.trends.alarms import Alert, Drops
from evalkit.analysis.trends.declines import Decline, decline
from evalkit.analysis.trends.seams import Seams
from evalkit.analysis.trends.series import Series, subject
from evalkit.analysis.trends.timeline import USAGE, Baseline, Timeline, Trend
from evalkit.errors import InputError
from evalkit.store.folder import Store
from evalkit.store.results import RunInfo
from evalkit.workflows.baselines import approvals
from evalkit.workflows.commits import Changes, changes_between
from evalkit.workflows.config import Config


@dataclass
class Explanation:
    decline: Decline
    changes: Changes


def timeline_of(store: Store, series: Series, infos: list[RunInfo], config: Config) -> Timeline:
    key, target_name = series.key, series.attempts[-1].target_name
    # A series of one function among several cannot take another function's run for its baseline.
    eligible = {run.id: run for run in infos if run.finished and key.target in (target_name, subject(run))}
    standing = sorted(approvals(store, key.suite, target_name), key=lambda approval: approval.at)
    approved = [Baseline(eligible[a.run_id], a.automatic) for a in standing if a.run_id in eligible]
    return Timeline(series, approved, Seams(store), Drops(config.alerts.warn_drop, config.alerts.critical_drop))


def explain_trend(store: Store, trend: Trend, alert: Alert | None, config: Config, most: int) -> Explanation:
    """What an alert is about or, with none, the newest run against its baseline."""
    if trend.metric in USAGE:
        raise InputError(
            f"{trend.metric} is no score of a case, so it cannot be traced to cases. Name a graded metric."
        )
    points = trend.points
    if not points:
        raise InputError(f"No case of {trend.category} has a score of {trend.metric}. Name another metric.")
    if alert:
        points = points[: 1 + [point.run.id for point in points].index(alert.run_id)]
    last = points[-1]
    good = next((p.run for p in points if alert and p.run.id == alert.good_run_id), last.baseline_run)
    later = [point.run for point in points if point.run.started_at > good.started_at] or [last.run]
    start = min(good, last.baseline_run, key=lambda run: run.started_at)
    changes = changes_between(start, last.run, config.root, config.alerts.prompts)
    return Explanation(decline(store, good, later, trend.metric, trend.category, most), changes)

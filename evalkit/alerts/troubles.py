"""What is wrong right now: a declining schedule, a run that failed to happen or to finish, a blocked gate."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise

from evalkit.alerts.messages import MOST_CASES, Message, case_line, change_sections, decline_sections, first
from evalkit.analysis.findings import Finding, status
from evalkit.analysis.tallies import detail
from evalkit.analysis.trends.alarms import Alert, figure
from evalkit.analysis.trends.series import SIMULATED, Key, Series, flaw
from evalkit.analysis.trends.timeline import Timeline
from evalkit.errors import StoreError
from evalkit.stats.noise import fell
from evalkit.store.folder import Store
from evalkit.store.results import Results, RunInfo, now
from evalkit.workflows.baselines import baseline_for, on_main
from evalkit.workflows.commits import changes_between
from evalkit.workflows.config import Config
from evalkit.workflows.histories import explain_trend

LATE = 1.25  # times the usual wait, since schedulers start late and runs take time
BRANCH_GATE = "branch gate"  # the kind of a gate's check on a pull request or another passing branch


@dataclass
class Check:
    """One thing that can be wrong. `trouble` words it while it is, and `all_clear` says so when it no longer is.

    A `quiet` trouble keeps an open incident open, but opens none: another alert covers it, or it is fading.
    """

    kind: str
    subject: str
    trouble: Callable[[], Message] | None
    all_clear: str
    quiet: bool = False


def series_checks(store: Store, timeline: Timeline, config: Config) -> Iterator[Check]:
    """Metrics that fall together are one incident, so a series has at most one of each level."""
    series, standing = timeline.series, timeline.alerts()
    for level in ("critical", "warning"):
        alerts = [alert for alert in standing if alert.level == level]
        trouble = partial(_declined, store, timeline, alerts, config) if alerts else None
        quiet = level == "warning" and (alerts != standing or all(_fading(timeline, alert) for alert in alerts))
        yield Check(level, str(series.key), trouble, _recovery(timeline, level), quiet)
    if ended := [run for run in series.attempts if run.status != "running"]:
        trouble = partial(_unfinished, series, ended[-1]) if flaw(ended[-1]) else None
        yield Check("unfinished", str(series.key), trouble, f"The run of {ended[-1].started_at:%Y-%m-%d} finished.")


def superseded(series: Series, schedule: list[RunInfo]) -> bool:
    """Whether its schedule has long gone on without it, as after a branch or a target was renamed."""
    starts = [run.started_at for run in series.attempts]
    return max(run.started_at for run in schedule) - starts[-1] > max(timedelta(days=7), 3 * _usual_wait(starts))


def _usual_wait(starts: list[datetime]) -> timedelta:
    return max([timedelta(days=1), *(later - earlier for earlier, later in pairwise(starts[-30:]))])


def _fading(timeline: Timeline, alert: Alert) -> bool:
    """One bad night weighs on the averages for days after the application is well again."""
    trend = timeline.trend(alert.metric)
    share = timeline.drops.warn / 2
    return not fell(alert.reference, trend.points[-1].value, share, lower_is_better=trend.lower_is_better)


def _recovery(timeline: Timeline, level: str) -> str:
    ended = [alert.metric for alert in timeline.alerts(past=True) if alert.level == level and alert.until]
    if not timeline.watched:
        return "No graded run is left in this series."
    trend = timeline.trend([*ended, *timeline.watched][0])
    stretch = trend.stretches[-1]
    value, baseline = figure(trend.metric, stretch[-1].value), figure(trend.metric, stretch[-1].baseline)
    text = f"{trend.metric} is {value} on {stretch[-1].day}, against a baseline of {baseline}."
    if len(trend.stretches) > 1 and trend.days <= 7:
        text += f" The trend restarted on {stretch[0].day} with a new baseline, set or grader."
    return text


def _declined(store: Store, timeline: Timeline, alerts: list[Alert], config: Config) -> Message:
    lead, series = alerts[0], timeline.series
    others = {alert.metric: alert.message for alert in reversed(alerts) if alert.metric != lead.metric}
    sections = {"Also": first([*others.values()])}
    try:
        explanation = explain_trend(store, timeline.trend(lead.metric), lead, config, MOST_CASES)
        marks = [mark for mark in reversed(timeline.marks) if mark.at > explanation.decline.good.started_at]
        sections["Meanwhile"] = first([f"{mark.at:%Y-%m-%d}: {mark.text}" for mark in marks])
        sections |= decline_sections(explanation)
    except StoreError as error:  # an old run's lost files must not cost the alert
        sections["No analysis"] = [str(error)]
    title = f"{lead.metric} {'got much worse' if lead.level == 'critical' else 'is sliding'} in {series.key}"
    return Message(lead.level, title, f"{lead.message} {SIMULATED}" if series.simulated else lead.message, sections)


def _unfinished(series: Series, run: RunInfo) -> Message:
    cause = f", as {run.stop_reason}" if run.stop_reason else ""
    why = f"Run {run.id} of {run.started_at:%Y-%m-%d} {flaw(run)}{cause}."
    advice = {"To see it all": [f"evalkit show {run.id}"]}
    return Message("warning", f"no result from {series.key}", f"{why} Quality went unchecked.", advice)


def schedule_check(name: str, starts: list[datetime], every_hours: float | None) -> Check:
    """`starts` are the times at which it ran. With no stated interval, its longest recent wait is the usual one."""
    usual = timedelta(hours=every_hours) if every_hours else _usual_wait(starts)
    waited = now() - starts[-1]
    late = waited > usual * LATE and bool(every_hours or len(starts) >= 3)
    hours = f"{waited / timedelta(hours=1):,.0f} hours, and one is due every {usual / timedelta(hours=1):,.0f}"
    summary = f"There has been no scheduled run for {hours}. Check the scheduler, and that it keeps the store."
    trouble = partial(Message, "warning", f"{name} did not run", summary) if late else None
    return Check("missed", name, trouble, f"It ran again on {starts[-1]:%Y-%m-%d}.")


def gate_check(store: Store, results: Results, findings: list[Finding], config: Config) -> Check:
    info = results.info
    trouble = partial(_blocked, store, results, findings, config) if status(findings) != "pass" else None
    kind = "gate" if on_main(info) or info.triggered_by == "schedule" else BRANCH_GATE
    return Check(kind, str(Key.of(info)), trouble, f"{info.name} ({info.id}) passed the gate.")


def _blocked(store: Store, results: Results, findings: list[Finding], config: Config) -> Message:
    info, outcome = results.info, status(findings)
    blocking = [finding for finding in findings if finding.effect == outcome]
    ids = list(dict.fromkeys(i for finding in blocking for i in finding.cases if results.rows(i)[0]))
    ids.sort(key=lambda i: not results.cases[i].is_safety)
    sections = {
        "Why": first([finding.message for finding in sorted(blocking, key=lambda f: f.rule == "broke")], MOST_CASES),
        "Worst cases": first([case_line(detail(results, i)) for i in ids[:MOST_CASES]], MOST_CASES, len(ids)),
    }
    if baseline := baseline_for(store, info.suite, info.target_name):
        sections |= change_sections(changes_between(baseline.info, info, config.root, config.alerts.prompts))
    command = f"compare {baseline.info.id} {info.id}" if baseline else f"show {info.id}"
    sections["To see it all"] = [f"evalkit {command}"]
    summary = f"The verdict on {info.name} ({info.id}) is: {outcome}."
    return Message("warning", f"the gate blocked {Key.of(info)}", summary, sections)

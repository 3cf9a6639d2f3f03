"""Presents a history, the explanation of a decline, and a round of alerts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from evalkit.analysis.differences import PASS_RATE
from evalkit.analysis.findings import count, some
from evalkit.analysis.trends.alarms import Alert, averages, figure, moved
from evalkit.analysis.trends.series import SIMULATED, Series
from evalkit.analysis.trends.timeline import Timeline, Trend
from evalkit.stats.drift import REFERENCE_DAYS
from evalkit.store.results import RunInfo
from evalkit.views.blocks import Banner, Block, Cell, Heading, Table, Text, clip, seconds, when
from evalkit.workflows.histories import Explanation

TONES = {"critical": "bad", "warning": "warn", "resolved": "good"}
MOST_ROWS = 10


def shown(metric: str, value: float) -> str:
    if metric == "p95 latency":
        return seconds(value)
    return f"${figure(metric, value)}" if metric == "cost per query" else figure(metric, value)


def alert_text(alert: Alert) -> tuple[str, str]:
    """Its sentence and its tone."""
    return f"{alert.level.capitalize()}: {alert.message}", TONES[alert.level]


def history_blocks(timeline: Timeline, others: list[Series], metric: str | None, category: str | None) -> list[Block]:
    runs, series = timeline.runs, timeline.series
    span = f", {runs[0].started_at:%Y-%m-%d} to {runs[-1].started_at:%Y-%m-%d}" if runs else ""
    title = f"{series.key} · {category}" if category else str(series.key)
    blocks: list[Block] = [Heading(title, count(len(runs), "run") + span)]
    if series.simulated:
        blocks.append(Text(SIMULATED, "warn"))
    if runs:
        alerts = timeline.alerts(metric, category, past=True)
        blocks.append(_banner(alerts, len(runs)))
        trends = [timeline.trend(name, category) for name in ([metric] if metric else timeline.metrics)]
        if not metric:  # an application with no cache has no hit rate
            trends = [t for t in trends if t.metric != "cache hit rate" or any(point.value for point in t.points)]
        rows = [[*_figures(timeline, trend), _state(timeline, trend, bool(metric))] for trend in trends if trend.points]
        blocks.append(Table(["metric", "last runs", "latest", "7 days", "baseline", "state"], rows))
        blocks += _table("Alerts", ["level", "raised", "what"], [[_level(a), a.raised, a.message] for a in alerts])
        blocks += _table("Changes", ["day", "what"], [[mark.at.date(), mark.text] for mark in timeline.marks[::-1]])
    for why, n in Counter(series.left_out.values()).items():
        blocks.append(Text(f"Left out: {count(n, 'run')}, as {'each' if n > 1 else 'it'} {why}.", "muted"))
    if len(runs) == 1 and any(_same_work(runs[0], other.attempts[-1]) for other in others):
        cure = "To join them, give the same suite= (or --suite) when you run or ingest."
        blocks.append(
            Text(f"Runs like this one are in other suites, as a suite is named after its file. {cure}", "warn")
        )
    if others:
        listed = some([f"{other.key} ({count(len(other.runs), 'run')})" for other in others], 6)
        pick = "Pick one by suite, profile, target, branch or scheduled."
        blocks.append(Text(f"Other series: {listed}. {pick}", "muted", in_report=""))
    return blocks


def _banner(alerts: list[Alert], runs: int) -> Banner:
    if alerts and alerts[0].active:
        return Banner(*alert_text(alerts[0]))
    return Banner("No alert stands", "good") if runs > 1 else Banner("One run is no trend yet")


def _same_work(run: RunInfo, other: RunInfo) -> bool:
    return other.suite != run.suite and (other.name == run.name or other.dataset_fingerprint == run.dataset_fingerprint)


def _table(title: str, columns: list[str], rows: Sequence[Sequence[object]]) -> list[Block]:
    """The first rows, or no table if there are none."""
    more = f"And {len(rows) - MOST_ROWS:,} more." if len(rows) > MOST_ROWS else ""
    return [Table(columns, rows[:MOST_ROWS], title, columns[-1:], more=more)] if rows else []


def _level(alert: Alert) -> Cell:
    return (
        Cell(alert.level, tone=TONES[alert.level])
        if alert.active
        else Cell(alert.level, f"ended {alert.until}", "muted")
    )


def _figures(timeline: Timeline, trend: Trend) -> list[object]:
    stretch = trend.stretches[-1]
    values = [point.value for point in stretch[-24:]]
    middle = (min(values) + max(values)) / 2
    spread = max(max(values) - min(values), 0.05 * abs(values[-1]), 1e-9)  # so that a ripple looks like one
    spark = "".join("▁▂▃▄▅▆▇"[round(3 + 6 * (value - middle) / spread)] for value in values)
    last = stretch[-1]
    latest, average, baseline = (shown(trend.metric, v) for v in (last.value, averages(stretch)[-1], last.baseline))
    stand_in = "" if last.baseline_run.id in timeline.approved else "(first run)"
    return [trend.metric, Cell(spark, tone="muted"), latest, average, Cell(baseline, stand_in)]


def _state(timeline: Timeline, trend: Trend, named: bool) -> Cell:
    last = trend.stretches[-1][-1]
    stale = "" if last.run is timeline.runs[-1] else f"(no value since {last.day})"
    if not named and trend.metric not in timeline.watched:
        return Cell("not watched", stale, "muted")
    learning = f"(drift: learning, {trend.days}/{REFERENCE_DAYS} days)" if trend.days < REFERENCE_DAYS else ""
    for alert in timeline.alerts(trend.metric, trend.category):
        return Cell(alert.level, stale or learning, TONES[alert.level])
    return Cell("no alert", stale or learning)


def explanation_blocks(explanation: Explanation, simulated: bool) -> list[Block]:
    found, changes, metric = explanation.decline, explanation.changes, explanation.decline.metric
    ends = (f"{run.name} ({run.id}, {when(run.started_at)})" for run in (found.good, found.bad))
    blocks: list[Block] = [Heading(f"{metric} in {found.category}" if found.category else metric, " → ".join(ends))]
    if simulated:
        blocks.append(Text(SIMULATED, "warn"))
    if found.before is None or found.after is None:
        return [*blocks, Banner("The two runs share no scored case", "warn")]
    total = f"{moved(metric, found.before, found.after)} on {count(found.n, 'shared case')}"
    text = f"{count(len(found.worse), 'case')} got worse, {len(found.better):,} better"
    blocks.append(Banner(text, "bad" if found.worse else None, total))
    if found.categories:
        parts = [
            [clip(c.name, 60), moved(metric, c.before, c.after), f"{c.share:.0%}", c.since] for c in found.categories
        ]
        blocks.append(Table(["category", metric, "share of the loss", "since"], parts, "Where"))
    rows = []
    for case in found.cases:
        if said := case.detail:
            name = Cell(case.name, "" if metric == PASS_RATE else moved(metric, case.before, case.after))
            rows.append([name, case.since, clip(said.input), clip(said.output), Cell(clip(said.why), tone="bad")])
    if rows:
        more = f"Also worse: {some(found.worse[len(rows) :], 20)}." if len(found.worse) > len(rows) else ""
        columns = ["case", "since", "input", "now", "why"]
        blocks.append(Table(columns, rows, "Worst cases", columns[2:], more=more))
    commits = [[commit.sha, commit.author, commit.subject] for commit in changes.commits]
    blocks += _table("Commits since the baseline", ["commit", "author", "subject"], commits)
    lines = [[line.place, line.sha, line.author, clip(line.text)] for line in changes.lines]
    blocks += _table("Changed prompt lines", ["line", "commit", "author", "text"], lines)
    return [*blocks, Text(changes.note, "muted")] if changes.note else blocks


def round_blocks(done: Any) -> list[Block]:
    """`done` is a `Round` of evalkit.alerts, which views may not import."""
    blocks: list[Block] = []
    for _, group in groupby(done.deliveries, key=lambda delivery: delivery.incident):
        deliveries = list(group)
        message = deliveries[0].message
        blocks += [
            Banner(f"{message.level.capitalize()}: {message.title}", TONES[message.level]),
            Text(message.summary),
        ]
        if any(delivery.status != "not set up" for delivery in deliveries):
            for heading, lines in message.sections.items():
                blocks += [Text(heading, "muted"), *(Text(f"• {line}") for line in lines)]
        if message.link:
            blocks.append(Text(f"Dashboard: {message.link}"))
        blocks += [_outcome(delivery.status, delivery.channel, delivery.detail) for delivery in deliveries]
    blocks += [Text(f"Still open, and already sent: {m.title}.", TONES[m.level]) for m in done.standing]
    blocks = blocks or [Banner("Nothing to send", "good" if done.watched else None)]
    if not done.watched:
        return [*blocks, Text("No scheduled run was checked. Trend alerts are sent for scheduled runs only.", "muted")]
    return [*blocks, Text(f"Watching {some(done.watched)}.", "muted")]


def _outcome(status: str, channel: str, why: str) -> Text:
    return {
        "sent": Text(f"Sent to {channel}.", "good"),
        "dry run": Text(f"A dry run: this would go to {channel}{f', but {why}' if why else ''}.", "muted"),
        "not set up": Text(f"Not sent to {channel}: {why}.", "warn"),
        "failed": Text(f"Delivery to {channel} failed ({why}). It will be tried again next time.", "bad"),
    }[status]

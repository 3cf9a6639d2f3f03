"""Presents a history, the explanation of a decline, and a round of alerts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from evalkit.analysis.differences import PASS_RATE
from evalkit.analysis.findings import count, some
from evalkit.analysis.trends.alarms import Alert, averages, figure
from evalkit.analysis.trends.series import SIMULATED, Series, flaw
from evalkit.analysis.trends.timeline import Timeline, Trend
from evalkit.stats.drift import REFERENCE_DAYS
from evalkit.views.blocks import Banner, Block, Cell, Heading, Table, Text, clip, seconds, when
from evalkit.workflows.histories import Explanation

TONES = {"critical": "bad", "warning": "warn", "resolved": "good"}
MOST_ROWS = 10


def shown(metric: str, value: float) -> str:
    return seconds(value) if metric == "p95 latency" else "$" * (metric == "cost per query") + figure(metric, value)


def history_blocks(timeline: Timeline, others: list[Series], metric: str | None, category: str | None) -> list[Block]:
    runs, series = timeline.runs, timeline.series
    span = f", {runs[0].started_at:%Y-%m-%d} to {runs[-1].started_at:%Y-%m-%d}" if runs else ""
    blocks: list[Block] = [Heading(f"{series.key}{f' · {category}' * bool(category)}", count(len(runs), "run") + span)]
    blocks += [Text(SIMULATED, "warn")] * series.simulated
    if runs:
        alerts = timeline.alerts(metric, category, past=True)
        trends = [timeline.trend(name, category) for name in ([metric] if metric else timeline.metrics)]
        rows = [
            _row(trend, alerts, bool(metric) or trend.metric in timeline.watched) for trend in trends if trend.points
        ]
        blocks += [_banner(alerts), Table(["metric", "last runs", "latest", "7 days", "baseline", "state"], rows)]
        if alerts:
            states = [
                [
                    Cell(a.level, f"ended {a.until}" * (not a.active), TONES[a.level] if a.active else "muted"),
                    a.raised,
                    a.message,
                ]
                for a in alerts
            ]
            blocks.append(_table("Alerts", ["level", "raised", "what"], states))
        if timeline.marks:
            marks = [[f"{mark.at:%Y-%m-%d}", mark.text] for mark in reversed(timeline.marks)]
            blocks.append(_table("Changes", ["day", "what"], marks))
    left_out = Counter(filter(None, map(flaw, series.attempts)))
    blocks += [
        Text(f"Left out: {count(n, 'run')}, as {'each' if n > 1 else 'it'} {why}.", "muted")
        for why, n in left_out.items()
    ]
    if others:
        listed = "; ".join(f"{other.key} ({count(len(other.runs), 'run')})" for other in others[:6])
        more = f"; and {len(others) - 6:,} more" * (len(others) > 6)
        blocks.append(
            Text(f"Other series: {listed}{more}. Pick one by suite, profile, target, branch or scheduled.", "muted")
        )
    return blocks


def _table(title: str, columns: list[str], rows: Sequence[Sequence[object]]) -> Table:
    more = f"And {len(rows) - MOST_ROWS:,} more." * (len(rows) > MOST_ROWS)
    return Table(columns, rows[:MOST_ROWS], title, columns[-1:], more=more)


def _banner(alerts: list[Alert]) -> Banner:
    if alerts and alerts[0].active:
        return Banner(f"{alerts[0].level.capitalize()}: {alerts[0].message}", TONES[alerts[0].level])
    return Banner("No alert stands", "good")


def _row(trend: Trend, alerts: list[Alert], watched: bool) -> list[object]:
    stretch = trend.stretches[-1]
    level = next((alert.level for alert in alerts if alert.active and alert.metric == trend.metric), None)
    learning = f"(drift: learning, {trend.days}/{REFERENCE_DAYS})" * (trend.days < REFERENCE_DAYS)
    state = (
        Cell(level or "no alert", learning, TONES.get(level or "")) if watched else Cell("not watched", tone="muted")
    )
    values = [point.value for point in stretch[-24:]]
    middle, spread = (min(values) + max(values)) / 2, max(max(values) - min(values), 0.05 * abs(values[-1]), 1e-9)
    spark = "".join("▁▂▃▄▅▆▇"[round(3 + 6 * (value - middle) / spread)] for value in values)
    figures = (stretch[-1].value, averages(stretch)[-1], stretch[-1].baseline)
    return [trend.metric, Cell(spark, tone="muted"), *(shown(trend.metric, value) for value in figures), state]


def explanation_blocks(explanation: Explanation, simulated: bool) -> list[Block]:
    found, changes = explanation.decline, explanation.changes
    ends = (f"{run.name} ({run.id}, {when(run.started_at)})" for run in (found.good, found.bad))
    blocks: list[Block] = [Heading(found.metric + f" in {found.category}" * bool(found.category), " → ".join(ends))]
    blocks += [Text(SIMULATED, "warn")] * simulated
    if found.before is None or found.after is None:
        return [*blocks, Banner("The two runs share no scored case", "warn")]

    def moved(before: float, after: float) -> str:
        return f"{figure(found.metric, before)} → {figure(found.metric, after)}"

    total = f"{moved(found.before, found.after)} on {count(found.n, 'shared case')}"
    text = f"{count(len(found.worse), 'case')} got worse, {len(found.better):,} better"
    blocks.append(Banner(text, "bad" if found.worse else None, total))
    if found.categories:
        parts = [[clip(c.name, 60), moved(c.before, c.after), f"{c.share:.0%}", c.since] for c in found.categories]
        blocks.append(Table(["category", found.metric, "share of the loss", "since"], parts, "Where"))
    if found.cases:
        scored = found.metric != PASS_RATE
        rows = [
            [
                Cell(c.name, moved(c.before, c.after) * scored),
                c.since,
                clip(d.input),
                clip(d.output),
                Cell(clip(d.why), tone="bad"),
            ]
            for c in found.cases
            if (d := c.detail)
        ]
        more = f"Also worse: {some(found.worse[len(rows) :], 20)}." * (len(found.worse) > len(rows))
        columns = ["case", "since", "input", "now", "why"]
        blocks.append(Table(columns, rows, "Worst cases", columns[2:], more=more))
    if changes.commits:
        commits = [[commit.sha, commit.author, commit.subject] for commit in changes.commits]
        blocks.append(_table("Commits since the baseline", ["commit", "author", "subject"], commits))
    if changes.lines:
        lines = [[line.place, line.sha, line.author, clip(line.text)] for line in changes.lines]
        blocks.append(_table("Changed prompt lines", ["line", "commit", "author", "text"], lines))
    return blocks + [Text(changes.note, "muted")] * bool(changes.note)


def round_blocks(done: Any) -> list[Block]:
    """`done` is a `Round` of evalkit.alerts, which views may not import."""
    blocks: list[Block] = []
    for _, group in groupby(done.deliveries, key=lambda delivery: delivery.incident):
        deliveries = list(group)
        message = deliveries[0].message
        blocks.append(Banner(f"{message.level.capitalize()}: {message.title}", TONES[message.level]))
        blocks.append(Text(message.summary))
        nowhere = all(delivery.status == "not set up" for delivery in deliveries)
        for heading, lines in () if nowhere else message.sections.items():
            blocks += [Text(heading, "muted"), *(Text(f"• {line}") for line in lines)]
        blocks += [Text(f"Dashboard: {message.link}")] * bool(message.link)
        for delivery in deliveries:
            text, tone = {
                "sent": ("Sent to {to}.", "good"),
                "dry run": ("A dry run: this would go to {to}" + (", but {why}." if delivery.detail else "."), "muted"),
                "not set up": ("Not sent to {to}: {why}.", "warn"),
                "failed": ("Delivery to {to} failed ({why}). It will be tried again next time.", "bad"),
            }[delivery.status]
            blocks.append(Text(text.format(to=delivery.channel, why=delivery.detail), tone))
    blocks += [
        Text(f"Still open, and already sent: {message.title}.", TONES[message.level]) for message in done.standing
    ]
    if not blocks:
        blocks.append(Banner("Nothing to send", "good" if done.watched else None))
    watched = (
        f"Watching {some(done.watched)}."
        if done.watched
        else "No scheduled run was checked. Trend alerts are sent for scheduled runs only."
    )
    return [*blocks, Text(watched, "muted")]

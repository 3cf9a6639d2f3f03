"""Presents one run."""

from __future__ import annotations

from evalkit.analysis.findings import count
from evalkit.analysis.scoreboard import Group, Mean, Rate, Scoreboard, Usage
from evalkit.analysis.tallies import detail
from evalkit.records import Metric
from evalkit.store.results import Results, RunInfo
from evalkit.views.blocks import (
    Banner,
    Block,
    Cell,
    Heading,
    Table,
    Text,
    clip,
    dollars,
    number,
    percent,
    rest_in,
    seconds,
    when,
)

MOST_GROUPS = 40


def origin(info: RunInfo) -> str:
    """A run's id, time, commit and answering model on one line."""
    commit = info.commit_sha and f"{info.branch or 'detached'} {info.commit_sha[:7]}{' with edits' * bool(info.dirty)}"
    return " · ".join(filter(None, [info.id, when(info.started_at), commit, ", ".join(info.models[:3])]))


def fraction(rate: Rate) -> str:
    return f"{round(rate.passed, 1):.10g}/{rate.n}"


def scoreboard_blocks(results: Results, board: Scoreboard, most_failed: int = 5) -> list[Block]:
    info = results.info
    blocks: list[Block] = [Heading(info.name, f"{info.suite} {info.dataset_version} · {origin(info)}")]
    blocks.append(_headline(info, board.overall))
    if not info.finished:
        made = f"{results.outputs.num_rows:,} of {info.n_cases * info.repeats:,} outputs"
        why = f"Unfinished, as {info.stop_reason}" if info.stop_reason else "Still running"
        blocks.append(Text(f"{why}: it has {made}. These figures are partial.", "warn"))
    blocks.append(_figures(info, board))
    if board.failures:
        rows = [
            [f.where, f"{f.count:,}", Cell(clip(f.message, 400), tone="bad"), f.example] for f in board.failures[:5]
        ]
        errors = Table(["in", "times", "error", "first case"], rows, "Errors", ["error"])
        if len(board.failures) > 5:
            errors = rest_in(
                errors, f"Errors of {count(len(board.failures) - 5, 'other kind')} are in {{}}.", ".outputs and .scores"
            )
        blocks.append(errors)
    blocks += _failed(results, board, most_failed)
    if used := usage_text(board.usage):
        blocks.append(Text(used, "muted", in_report=""))  # a report has a section for it
    return blocks + [Text(note, "muted") for note in board.notes if note]


def _headline(info: RunInfo, overall: Group) -> Banner:
    rate = overall.rate
    if rate.value is None:
        return Banner(f"{count(overall.cases, 'case')}, none with a verdict", "warn")
    parts = [f"95% interval {percent(rate.low)} to {percent(rate.high)}"]
    parts += [f"mean of {info.repeats} trials a case"] * (info.repeats > 1)
    parts += [f"{overall.cases - rate.n:,} more with no verdict"] * (rate.n < overall.cases)
    return Banner(f"{fraction(rate)} passed, {percent(rate.value)}", note="; ".join(parts))


def _figures(info: RunInfo, board: Scoreboard) -> Table:
    groups, more = board.groups, ""
    if len(groups) > MOST_GROUPS:
        groups = sorted(groups, key=lambda group: 2 if group.rate.value is None else group.rate.value)[:MOST_GROUPS]
        more = f"These are the {MOST_GROUPS} lowest of {len(board.groups):,}; {{}} has them all."
    rows = [
        [clip(group.name, 60), *rate_cells(group), *(mean_cell(mean, group.cases) for mean in group.means.values())]
        for group in (*groups, board.overall)
    ]
    columns = [board.by, "passed", "pass rate", *map(_metric_title, info.metrics.values())]
    return rest_in(Table(columns, rows, total=bool(groups)), more, "Run.summary()")


def _metric_title(metric: Metric) -> str:
    notes = [f"{metric.scale[0]:g} to {metric.scale[1]:g}"] if metric.scale and metric.scale != (0, 1) else []
    notes += ["lower is better"] * metric.lower_is_better
    return f"{metric.name} ({', '.join(notes)})" if notes else metric.name


def rate_cells(group: Group) -> list[Cell]:
    rate = group.rate
    if rate.value is None or rate.low is None or rate.high is None:
        return [Cell("–", f"of {group.cases:,}"), Cell("–")]
    return [
        Cell(fraction(rate), f"of {group.cases:,}" * (rate.n < group.cases)),
        Cell(
            percent(rate.value), f"[{rate.low * 100:.0f}, {rate.high * 100:.0f}]", bar=(rate.value, rate.low, rate.high)
        ),
    ]


def mean_cell(mean: Mean, cases: int) -> Cell:
    interval = "" if mean.low is None else f"[{number(mean.low)}, {number(mean.high)}]"
    if mean.n == cases:
        return Cell(number(mean.value), interval)
    reasons = {"failed to grade": mean.errors, "skipped": mean.skipped, "unanswered": mean.unanswered}
    missing = ", ".join(f"{n:,} {why}" for why, n in reasons.items() if n and (mean.errors or mean.unanswered))
    scored = f"{number(mean.value)}, {mean.n:,} of {cases:,} scored" if mean.n else "–"
    return Cell(scored, f"{interval} {missing}".strip() or "skipped" * (not mean.n), "warn" if mean.errors else None)


def _failed(results: Results, board: Scoreboard, most: int) -> list[Block]:
    shown = [case for case_id in board.failed[:most] if (case := detail(results, case_id)).output is not None]
    if not shown:
        return []
    rows = [[case.id, clip(case.input), clip(case.output), Cell(clip(case.why, 240), tone="bad")] for case in shown]
    left = len(board.failed) - len(shown)
    more = f"{left:,} more failed. Run.browse() or `evalkit show --all` shows each." * bool(left)
    return [Table(["case", "input", "output", "why"], rows, "Failed", ["input", "output", "why"], more=more)]


def _cost(who: str, amount: float | None, unpriced: int) -> str:
    if not unpriced:
        return "" if amount is None else f"{who} {dollars(amount)}"
    unknown = f"{count(unpriced, 'call')} of unknown price"
    return f"{who} {dollars(amount)} and {unknown}" if amount else f"{who} {unknown}"


def usage_text(used: Usage) -> str:
    costs = [
        _cost("target", used.target_cost_usd, used.target_unpriced),
        _cost("judge", used.judge_cost_usd, used.judge_unpriced),
    ]
    parts = []
    if used.median_latency_s is not None and used.p95_latency_s is not None:
        parts.append(f"Latency: median {seconds(used.median_latency_s)}, p95 {seconds(used.p95_latency_s)}.")
    if used.input_tokens or used.output_tokens:
        parts.append(f"Tokens: {used.input_tokens:,} in, {used.output_tokens:,} out.")
    if any(costs):
        parts.append(f"Cost: {', '.join(filter(None, costs))}.")
    if used.judge_replays:
        saved = f", saving {dollars(used.saved_usd)}" * bool(used.saved_usd)
        parts.append(f"The cache answered {count(used.judge_replays, 'grading call')}{saved}.")
    if used.replayed:
        parts.append(f"{count(used.replayed, 'output')} replayed from the cache, left out of latency and cost.")
    if used.cache_hit_rate:
        parts.append(f"The application's cache hit rate: {percent(used.cache_hit_rate)}.")
    return " ".join(parts)


def listing_blocks(infos: list[RunInfo], total: int) -> list[Block]:
    if not infos:
        return [Text("There are no runs yet. `evalkit run` makes one, and `evalkit demo` shows an example.")]
    rows = [
        [
            info.id,
            info.name,
            info.suite,
            when(info.started_at),
            Cell(info.status, tone=None if info.finished else "warn"),
            f"{info.n_cases:,}",
            percent(info.summary.get("pass_rate")),
            (info.commit_sha or "")[:7],
        ]
        for info in infos
    ]
    more = f"These are the newest {len(infos)} of {total:,}; --limit shows more." * (total > len(infos))
    return [Table(["id", "name", "suite", "started", "status", "cases", "pass rate", "commit"], rows, more=more)]

"""One run in figures: every mean with its count, its interval, and what is missing from it."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from evalkit.analysis.tallies import Tally, average, tally
from evalkit.errors import InputError, suggest
from evalkit.records import Metric, as_text
from evalkit.stats.intervals import mean_interval, wilson
from evalkit.store.results import Results
from evalkit.store.tables import pick

FEW_CASES = 30
NO_CATEGORY = "(none)"
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\b[0-9a-fx]*\d{4}\w*""")  # quoted values and ids: one fault, many texts


@dataclass
class Rate:
    """`passed` of the `n` cases that have a verdict. With repeats, a case counts by its share of passing trials."""

    passed: float
    n: int
    value: float | None
    low: float | None = None
    high: float | None = None


@dataclass
class Mean:
    """A metric's mean over `n` cases. The other cases are counted by why they have no score."""

    value: float | None
    n: int
    errors: int
    skipped: int
    unanswered: int
    low: float | None = None
    high: float | None = None


@dataclass
class Group:
    name: str
    cases: int
    rate: Rate
    means: dict[str, Mean]


@dataclass
class Usage:
    """A cost of None is unknown or not reported. `*_unpriced` counts the calls that a cost leaves out."""

    target_cost_usd: float | None
    target_unpriced: int
    judge_cost_usd: float | None
    judge_unpriced: int
    saved_usd: float
    judge_replays: int
    replayed: int
    input_tokens: int
    output_tokens: int
    median_latency_s: float | None
    p95_latency_s: float | None
    cost_per_query: float | None
    cache_hit_rate: float | None


class Call(NamedTuple):
    category: str | None
    status: str
    replayed: bool
    cached: bool
    model: str | None
    latency_s: float | None
    cost_usd: float | None
    input_tokens: int | None
    output_tokens: int | None


@dataclass
class Failure:
    """One kind of error, however many cases gave it, in the words of the first."""

    where: str
    message: str
    count: int
    example: str


@dataclass
class Scoreboard:
    overall: Group
    by: str
    groups: list[Group]
    usage: Usage
    failures: list[Failure]
    failed: list[str]
    notes: list[str]


def pass_rate(cases: Collection[Tally]) -> Rate:
    shares = [average([v for v in case.verdicts if v is not None]) for case in cases]
    known = [share for share in shares if share is not None]
    answered = [v for case in cases for v, failure in zip(case.verdicts, case.failures, strict=True) if not failure]
    if not known or (answered and all(verdict is None for verdict in answered)):
        return Rate(0, 0, None)  # where no answer has a verdict, the crashes alone make no rate
    return Rate(sum(known), len(known), average(known), *(wilson(sum(known), len(known)) or ()))


def _mean(cases: Collection[Tally], metric: Metric, intervals: bool) -> Mean:
    values = [value for case in cases if (value := case.mean(metric.name)) is not None]
    missing = [case for case in cases if metric.name not in case.values]
    errors, unanswered = sum(metric.name in case.errors for case in missing), sum(all(c.failures) for c in missing)
    mean = Mean(average(values), len(values), errors, len(missing) - errors - unanswered, unanswered)
    if intervals and values:
        mean.low, mean.high = _interval(values, metric)
    return mean


def _interval(values: list[float], metric: Metric) -> tuple[float | None, float | None]:
    bottom, top = metric.scale or (-math.inf, math.inf)
    distinct = set(values)
    # The t interval is poor for pass or fail, and has no width when every value is the same.
    if metric.scale and (metric.binary or distinct <= {bottom, top} or len(distinct) == 1):
        low, high = wilson(sum(value - bottom for value in values) / (top - bottom), len(values)) or (0, 1)
        return bottom + low * (top - bottom), bottom + high * (top - bottom)
    _, lowest, highest = mean_interval(values)
    return (None, None) if lowest is None or highest is None else (max(bottom, lowest), min(top, highest))


def _group(name: str, cases: Collection[Tally], results: Results, intervals: bool) -> Group:
    means = {name: _mean(cases, metric, intervals) for name, metric in results.info.metrics.items()}
    return Group(name, len(cases), pass_rate(cases), means)


def split(results: Results, tallies: dict[str, Tally], by: str = "category") -> dict[str, list[Tally]]:
    """The cases by category, or by any field of their metadata."""
    if by != "category" and by not in (fields := {name for case in results.cases.values() for name in case.metadata}):
        known = ", ".join(["category", *sorted(fields)])
        raise InputError(f"The cases have no field {by!r}.{suggest(by, fields)} They can be split by {known}.")
    groups: dict[str, list[Tally]] = {}
    for case_id, case in tallies.items():
        name = case.category if by == "category" else as_text(results.cases[case_id].metadata.get(by))
        groups.setdefault(name or NO_CATEGORY, []).append(case)
    return {name: groups[name] for name in sorted(groups, key=alphabetical)}


def alphabetical(name: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold()))


def usage(results: Results) -> Usage:
    calls = _calls(results)
    costs = [call.cost_usd for call in calls if call.cost_usd is not None]
    judged = [row for row in pick(results.scores, "model", "cost_usd", "saved_usd", "replayed") if row[0]]
    judge_costs = [row[1] for row in judged if row[1] is not None]
    return Usage(
        target_cost_usd=sum(costs) if costs else None,
        target_unpriced=sum(call.cost_usd is None and call.model is not None for call in calls),
        judge_cost_usd=sum(judge_costs) if any(row[1] is not None and not row[3] for row in judged) else None,
        judge_unpriced=len(judged) - len(judge_costs),
        saved_usd=sum(row[2] or 0 for row in judged),
        judge_replays=sum(bool(row[3]) for row in judged),
        replayed=results.outputs.num_rows - len(calls),
        input_tokens=sum(call.input_tokens or 0 for call in calls),
        output_tokens=sum(call.output_tokens or 0 for call in calls),
        **_per_call(calls),
    )


def _calls(results: Results) -> list[Call]:
    """The target's real calls. A replay from evalkit's cache took no time and cost nothing."""
    return [call for call in map(Call._make, pick(results.outputs, *Call._fields)) if not call.replayed]


def _per_call(calls: list[Call]) -> dict[str, float | None]:
    latencies = sorted(call.latency_s for call in calls if call.latency_s is not None)
    return {
        "median_latency_s": _percentile(latencies, 0.5),
        "p95_latency_s": _percentile(latencies, 0.95),
        "cost_per_query": average([call.cost_usd for call in calls if call.cost_usd is not None]),
        "cache_hit_rate": average([call.cached for call in calls if call.status == "ok"]),
    }


def _percentile(ordered: list[float], share: float) -> float | None:
    if not ordered:
        return None
    place = share * (len(ordered) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def failures(results: Results) -> list[Failure]:
    found = [("target", error, case_id) for case_id, error in pick(results.outputs, "case_id", "error") if error]
    if "error" in results.scores.column("status").to_pylist():
        rows = pick(results.scores, "case_id", "trial", "grader", "status", "reason")
        calls = {row[:3]: row[4] for row in rows if row[3] == "error"}
        found += [(grader, reason or "It failed.", case_id) for (case_id, _, grader), reason in calls.items()]
    kinds: dict[tuple[str, str], Failure] = {}
    for where, message, case_id in found:
        kinds.setdefault((where, _PARTICULARS.sub("", message)), Failure(where, message, 0, case_id)).count += 1
    return sorted(kinds.values(), key=lambda failure: -failure.count)


def scoreboard(results: Results, by: str = "category") -> Scoreboard:
    tallies = tally(results)
    overall = _group("all", tallies.values(), results, intervals=True)
    parts = split(results, tallies, by)
    groups = [] if list(parts) == [NO_CATEGORY] else [_group(n, cases, results, True) for n, cases in parts.items()]
    failed = [case_id for case_id, case in tallies.items() if False in case.verdicts]
    notes = _notes(results, overall, groups)
    return Scoreboard(overall, by, groups, usage(results), failures(results), failed, notes)


def _notes(results: Results, overall: Group, groups: list[Group]) -> list[str]:
    info, rate, notes = results.info, overall.rate, []
    if not info.metrics:
        notes.append("Nothing was graded. Name a grader, or give the cases an expected answer or expected terms.")
    elif info.graders_chosen:
        notes.append(f"Graders chosen from what the cases carry: {', '.join(info.graders)}.")
    if info.metrics and not rate.n and not any(mean.errors or not mean.n for mean in overall.means.values()):
        marked = 'Give one as scores={"NAME": {"scale": (1, 5), "pass_at": 4}}, or --score NAME:1:5:4.'
        notes.append(
            "No metric has a pass mark, so no case has a verdict. "
            + (marked if info.ingested else "Return a bool, or use grader(function, pass_at=).")
        )
    for name, mean in overall.means.items():
        if mean.skipped and not mean.n:
            skips = pick(results.scores, "metric", "status", "reason")
            why = next(reason for metric, status, reason in skips if (metric, status) == (name, "skipped"))
            notes.append(f"{name} skipped every case" + (f": {why.rstrip('.')}." if why else "."))
    if overall.cases < FEW_CASES:
        notes.append(
            f"Fewer than {FEW_CASES} cases make a weak signal: one case moves the rate by {1 / overall.cases:.0%}."
        )
    elif few := sum(group.cases < FEW_CASES for group in groups):
        which = (
            "Every group has"
            if few == len(groups)
            else f"{few} of {len(groups)} groups {'has' if few == 1 else 'have'}"
        )
        notes.append(f"{which} fewer than {FEW_CASES} cases, a weak signal: mind the intervals.")
    if rate.value == 1 and rate.n == overall.cases:
        notes.append("A set that scores 100% no longer tells versions apart. Add harder cases.")
    return [*notes, *info.notices]


def headline(results: Results) -> dict[str, Any]:
    """The small summary in a run's header, which is all that listings and trends read."""

    def figures(cases: Collection[Tally]) -> dict[str, Any]:
        group = _group("", cases, results, intervals=False)
        means = {name: mean.value for name, mean in group.means.items()}
        return {"pass_rate": group.rate.value, "n": group.rate.n, "cases": len(cases), "metrics": means}

    tallies, used = tally(results), usage(results)
    known = [cost for cost in (used.target_cost_usd, used.judge_cost_usd) if cost is not None]
    groups = split(results, tallies)
    calls: dict[str, list[Call]] = {name: [] for name in groups}
    for call in _calls(results):
        calls[call.category or NO_CATEGORY].append(call)
    return figures(tallies.values()) | {
        "categories": {name: figures(cases) | _per_call(calls[name]) for name, cases in groups.items()},
        "cost_usd": sum(known) if known and not (used.target_unpriced or used.judge_unpriced) else None,
        "cost_per_query": used.cost_per_query,
        "p95_latency_s": used.p95_latency_s,
        "cache_hit_rate": used.cache_hit_rate,
        "replayed": used.replayed,
        "outages": sum(case.outage for case in tallies.values()),
        "ungraded": sum(bool(case.errors) for case in tallies.values()),
    }

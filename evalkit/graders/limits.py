"""Graders of what an answer took: time and money."""

from __future__ import annotations

from evalkit.graders.declaring import Grader, checked_amount, code_grader
from evalkit.records import Score


def max_latency(seconds: float, *, name: str | None = None) -> Grader:
    """Whether the target answered within `seconds`."""
    limit = checked_amount(seconds, "seconds")

    def grade(latency_s: float | None = None) -> Score:
        if latency_s is None:
            return Score.skipped("the latency is unknown")
        return Score(latency_s <= limit, reason=f"took {latency_s:.4g} s; the limit is {limit:g} s")

    return code_grader(grade, "max_latency", name, seconds=limit)


def max_cost(usd: float, *, name: str | None = None) -> Grader:
    """Whether an answer cost at most `usd`. An unknown cost is skipped, never passed."""
    limit = checked_amount(usd, "usd")

    def grade(cost_usd: float | None = None) -> Score:
        if cost_usd is None:
            return Score.skipped("the cost is unknown; give the model prices=, or return Output(cost_usd=...)")
        return Score(round(cost_usd, 12) <= limit, reason=f"cost ${cost_usd:.4g}; the limit is ${limit:g}")

    return code_grader(grade, "max_cost", name, usd=limit)

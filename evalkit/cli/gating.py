"""The commands that set a run against a baseline: compare and gate."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evalkit.cli.common import Everything, Graders, Json, JudgeModel, StorePath, as_number, assignments, emit

if TYPE_CHECKING:
    from evalkit.api.comparisons import Comparison

Baseline = Annotated[str, typer.Argument(help="A run's name, id, id prefix or exported file.")]
Candidate = Annotated[str, typer.Argument(help="The run to judge.")]
MaxDrop = Annotated[float, typer.Option(help="The share by which a metric may fall.")]
Floors = Annotated[list[str] | None, typer.Option("--floor", help="CATEGORY=RATE, a category's lowest pass rate.")]


def floors_of(texts: list[str] | None) -> dict[str, float]:
    return {name: as_number("--floor", rate) for name, rate in assignments("--floor", texts).items()}


def _compared(baseline: str, candidate: str, graders: Any, judge_model: Any, store: Any) -> Comparison:
    from evalkit.api.comparisons import compare
    from evalkit.graders import by_name

    chosen = [by_name(name, model=judge_model) for name in graders] if graders else None
    return compare(baseline, candidate, graders=chosen, store=store)


def compare(
    baseline: Baseline,
    candidate: Candidate = "latest",
    graders: Graders = None,
    judge_model: JudgeModel = None,
    everything: Everything = False,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Show what broke and what got fixed between two runs."""
    comparison = _compared(baseline, candidate, graders, judge_model, store)
    if everything:
        comparison._most = sys.maxsize
    emit(comparison, as_json)


def gate(
    baseline: Baseline,
    candidate: Candidate = "latest",
    max_drop: MaxDrop = 0.05,
    floors: Floors = None,
    graders: Graders = None,
    judge_model: JudgeModel = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Exit 0 if a run passes, 1 on a regression, 3 if that cannot be told."""
    verdict = _compared(baseline, candidate, graders, judge_model, store).gate(
        max_drop=max_drop, floors=floors_of(floors)
    )
    emit(verdict, as_json)
    raise typer.Exit(verdict.exit_code)


COMMANDS = (compare, gate)

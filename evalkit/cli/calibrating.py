"""`evalkit calibrate`."""

from __future__ import annotations

import sys
from typing import Annotated, Any

import typer

import evalkit as ek
from evalkit.cli.common import Json, JudgeModel, StorePath, Suite, emit


def calibrate(
    run: Annotated[str, typer.Argument(help="A name, id, id prefix, latest, baseline or exported file.")] = "latest",
    metric: Annotated[str | None, typer.Argument(help="By default, the one that has labels.")] = None,
    grader: Annotated[str | None, typer.Option(help="The judge, if not evalkit.toml's: judge:CRITERIA...")] = None,
    judge_model: JudgeModel = None,
    labels: Annotated[str | None, typer.Option(help="The metric that people labelled, if it is another.")] = None,
    pass_at: Annotated[float | None, typer.Option(help="A pass mark to use instead of the metric's own.")] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Also find the best pass mark.")] = False,
    probe: Annotated[bool, typer.Option("--probe", help="Also ask the judge again, reordered and padded.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="List every disagreement.")] = False,
    suite: Suite = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Check a judge against people's labels, and correct its pass rate."""
    from evalkit.errors import InputError
    from evalkit.graders import by_name

    if judge_model and not grader:
        raise InputError("--judge-model needs --grader, as in --grader judge:correctness.")
    found = ek.get(run, suite=suite, store=store)
    judge = by_name(grader, model=judge_model) if grader and judge_model else grader
    calibration = ek.calibrate(found, metric, judge=judge, labels=labels, pass_at=pass_at)
    if everything:
        calibration._most = sys.maxsize
    results: dict[str, Any] = {"calibration": calibration}
    if tune:
        results["tuning"] = calibration.tune()
    if probe:
        results["probes"] = ek.probe(found, calibration.metric, judge=judge)
    emit(results if tune or probe else calibration, as_json)

"""The commands that make runs: run, ingest and matrix."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import evalkit as ek
from evalkit.cli.common import Columns, Graders, Json, JudgeModel, StorePath, Suite, as_number, assignments, emit
from evalkit.cli.gating import Floors, MaxDrop, limits, working
from evalkit.errors import InputError

if TYPE_CHECKING:
    from evalkit.api.promptfoo import Evaluation

Cases = Annotated[
    Path | None,
    typer.Argument(
        help="The golden set: JSON, JSONL, YAML, CSV, TSV, XLSX or a promptfoo config. By default evalkit.toml's."
    ),
]
Name = Annotated[str | None, typer.Option(help="A name for the run, such as v2.")]
Against = Annotated[
    str | None,
    typer.Option("--baseline", help="The run or exported file to gate against. By default the approved run."),
]
Out = Annotated[Path | None, typer.Option(help="Export the run: .tsv, .csv, .json or .parquet.")]
CiOutput = Annotated[Path | None, typer.Option(help="A folder for summary.md, junit.xml and result.json.")]
TriggeredBy = Annotated[str | None, typer.Option(help="What set the run off. Give schedule from cron.")]
Repeats = Annotated[int | None, typer.Option(help="Trials of each case.")]


def run(
    cases: Cases = None,
    profile: Annotated[str | None, typer.Option(help="A profile of evalkit.toml. Other options override it.")] = None,
    target: Annotated[
        str | None, typer.Option(help="module:function, file.py:function, or a target of evalkit.toml.")
    ] = None,
    shell: Annotated[str | None, typer.Option(help="A command that reads the input and prints the answer.")] = None,
    model: Annotated[str | None, typer.Option(help="A chat model, such as gpt-4o-mini or azure:DEPLOYMENT.")] = None,
    prompt: Annotated[Path | None, typer.Option(help="The prompt file, for --shell or --model.")] = None,
    graders: Graders = None,
    judge_model: JudgeModel = None,
    name: Name = None,
    baseline: Against = None,
    confirm: Annotated[
        bool | None,
        typer.Option("--confirm/--no-confirm", help="Run suspect cases again to rule out noise. On by default."),
    ] = None,
    out: Out = None,
    ci_output: CiOutput = None,
    resume: Annotated[str | None, typer.Option(help="A stopped run to finish.")] = None,
    repeats: Repeats = None,
    concurrency: Annotated[int | None, typer.Option(help="Calls in flight. By default it adapts.")] = None,
    rpm: Annotated[float | None, typer.Option(help="Requests a minute for each model.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds for one call.")] = None,
    max_cost: Annotated[float | None, typer.Option(help="Stop at this many dollars.")] = None,
    max_minutes: Annotated[float | None, typer.Option(help="Stop after this long.")] = None,
    cache: Annotated[bool, typer.Option(help="Reuse judge and embedding calls.")] = True,
    max_drop: MaxDrop = None,
    floors: Floors = None,
    triggered_by: TriggeredBy = None,
    columns: Columns = None,
    suite: Suite = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Run a golden set, show its scoreboard, and gate it."""
    options = _passed_on(locals(), "cases", "profile", "target", "shell", "model", "prompt")
    with working():
        from evalkit.datasets.promptfoo import is_config

        function = _target(target, shell, model, prompt)
        if function is None and profile is None and is_config(cases):
            outcome: ek.Outcome | Evaluation = ek.run_promptfoo(cases, **options)
        else:
            outcome = ek.run_profile(profile, cases=cases, target=function, **options)
    _finish(outcome, ci_output, as_json)


def _passed_on(given: dict[str, Any], *own: str) -> dict[str, Any]:
    """A command's options, less its `own`, for the Python call that takes them by the same names."""
    options = {name: value for name, value in given.items() if name not in (*own, "ci_output", "as_json")}
    columns = assignments("--column", given["columns"]) or None
    return options | limits(given["max_drop"], given["floors"]) | {"columns": columns}


def _target(
    target: str | None, shell: str | None, model: str | None, prompt: Path | None
) -> Callable[..., Any] | str | None:
    from evalkit.api.grids import prompted
    from evalkit.importing import import_function
    from evalkit.workflows.config import load_config

    if sum(given is not None for given in (target, shell, model)) > 1:
        raise InputError("Say what to run, with one of --target module:function, --shell COMMAND and --model NAME.")
    if prompt and not prompt.is_file():
        raise InputError(f"There is no prompt file {prompt}. Check the path after --prompt.")
    if shell is not None:
        return ek.shell(shell, prompt=prompt)
    if model is not None:
        return prompted(model, prompt)
    if prompt:
        raise InputError("--prompt goes with --shell or --model. A function reads its own prompt.")
    if target is None or (":" not in target and load_config().targets):
        return target
    if isinstance(function := import_function(target), type):
        raise InputError(f"{target} is a class. Make an instance in its module, and name that or its method.")
    return function


def ingest(
    source: Annotated[Path, typer.Argument(help="A file of outputs that were made elsewhere.")],
    name: Name = None,
    graders: Graders = None,
    judge_model: JudgeModel = None,
    scores: Annotated[
        list[str] | None, typer.Option("--score", help="A column of scores: NAME, or NAME:LOW:HIGH:PASS_MARK.")
    ] = None,
    select: Annotated[list[str] | None, typer.Option(help="COLUMN=VALUE: take only these rows.")] = None,
    at: Annotated[str | None, typer.Option(help="When the outputs were made, such as 2026-03-14.")] = None,
    target_name: Annotated[str | None, typer.Option(help="Whose outputs they are, such as production.")] = None,
    baseline: Against = None,
    out: Out = None,
    ci_output: CiOutput = None,
    max_drop: MaxDrop = None,
    floors: Floors = None,
    triggered_by: TriggeredBy = None,
    columns: Columns = None,
    suite: Suite = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Make a run from outputs that already exist, and gate it."""
    options = _passed_on(locals(), "baseline", "out")
    options["name"] = name or source.stem
    options["scores"] = dict(map(_score_column, scores or ()))
    options["select"] = assignments("--select", select) or None
    rules = {key: options.pop(key) for key in ("max_drop", "floors")}
    with working():
        from evalkit.api.outcomes import run_and_gate

        make = partial(ek.ingest, **options)
        outcome = run_and_gate(make, baseline=baseline, rules=rules, out=out, source=source, suite=suite, store=store)
    _finish(outcome, ci_output, as_json)


def _score_column(text: str) -> tuple[str, dict[str, Any]]:
    name, *numbers = text.split(":")
    if len(numbers) not in (0, 2, 3):
        raise InputError(f"--score takes NAME, NAME:LOW:HIGH or NAME:LOW:HIGH:PASS_MARK, not {text!r}.")
    values = [as_number("--score", number) for number in numbers]
    return name, ({"scale": tuple(values[:2])} if values else {}) | ({"pass_at": values[2]} if values[2:] else {})


def matrix(
    models: Annotated[list[str], typer.Option("--model", help="A chat model. May be repeated.")],
    cases: Cases = None,
    prompts: Annotated[list[Path] | None, typer.Option("--prompt", help="A prompt file. May be repeated.")] = None,
    graders: Graders = None,
    judge_model: JudgeModel = None,
    repeats: Repeats = None,
    suite: Suite = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Run several prompts by several models, and rank them by quality, with cost and latency."""
    options: dict[str, Any] = {"judge_model": judge_model, "repeats": repeats, "suite": suite, "store": store}
    with working():
        board = ek.matrix(cases, models=models, prompts=prompts, graders=graders, **options)
    emit(board, as_json)


def _finish(outcome: ek.Outcome | Evaluation, ci_output: Path | None, as_json: bool) -> None:
    emit(outcome, as_json)
    if ci_output:
        outcome.write(ci_output)
    if job_page := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(job_page, "a", encoding="utf-8") as page:
            page.write(f"{outcome.to_markdown()}\n")
    raise typer.Exit(outcome.exit_code)

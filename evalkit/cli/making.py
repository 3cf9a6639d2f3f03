"""The commands that make a run: run and ingest."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import evalkit as ek
from evalkit.cli.common import Columns, Graders, Json, JudgeModel, StorePath, Suite, as_number, assignments, emit
from evalkit.cli.gating import Floors, MaxDrop, floors_of
from evalkit.errors import InputError

if TYPE_CHECKING:
    from evalkit.api.runs import Run
    from evalkit.views.shown import Shown

Name = Annotated[str | None, typer.Option(help="A name for the run, such as v2.")]
Against = Annotated[str | None, typer.Option("--baseline", help="The run or exported file to gate against.")]
Out = Annotated[Path | None, typer.Option(help="Export the run: .tsv, .csv, .json or .parquet.")]


def run(
    cases: Annotated[Path, typer.Argument(help="The golden set: JSON, JSONL, YAML, CSV, TSV or XLSX.")],
    target: Annotated[str | None, typer.Option(help="A function: module:function or file.py:function.")] = None,
    shell: Annotated[str | None, typer.Option(help="A command that reads the input and prints the answer.")] = None,
    model: Annotated[str | None, typer.Option(help="A chat model, such as gpt-4o-mini or azure:DEPLOYMENT.")] = None,
    prompt: Annotated[Path | None, typer.Option(help="The prompt file, for --shell or --model.")] = None,
    graders: Graders = None,
    judge_model: JudgeModel = None,
    name: Name = None,
    baseline: Against = None,
    out: Out = None,
    resume: Annotated[str | None, typer.Option(help="A stopped run to finish.")] = None,
    repeats: Annotated[int, typer.Option(help="Trials of each case.")] = 1,
    concurrency: Annotated[int | None, typer.Option(help="Calls in flight. By default it adapts.")] = None,
    rpm: Annotated[float | None, typer.Option(help="Requests a minute for each model.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds for one call.")] = None,
    max_cost: Annotated[float | None, typer.Option(help="Stop at this many dollars.")] = None,
    max_minutes: Annotated[float | None, typer.Option(help="Stop after this long.")] = None,
    cache: Annotated[bool, typer.Option(help="Reuse judge and embedding calls.")] = True,
    max_drop: MaxDrop = 0.05,
    floors: Floors = None,
    columns: Columns = None,
    suite: Suite = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Run a golden set, show its scoreboard, and gate it."""
    dataset = ek.load(cases, columns=assignments("--column", columns) or None)
    options: dict[str, Any] = {
        "concurrency": concurrency,
        "rpm": rpm,
        "timeout": timeout,
        "cache": cache,
        "repeats": repeats,
    }
    options |= {"max_cost": max_cost, "max_minutes": max_minutes}

    def make() -> Run:
        function = _target(target, shell, model, prompt)
        called = name or (out.stem if out else None)
        return ek.run(
            dataset,
            function,
            graders,
            name=called,
            suite=suite,
            resume=resume,
            judge_model=judge_model,
            store=store,
            **options,
        )

    _make_and_gate(make, baseline, suite or dataset.name, out, max_drop, floors_of(floors), store, as_json)


def _target(target: str | None, shell: str | None, model: str | None, prompt: Path | None) -> Callable[..., Any]:
    from evalkit.fingerprints import import_function

    if sum(given is not None for given in (target, shell, model)) != 1:
        raise InputError("Say what to run, with one of --target module:function, --shell COMMAND and --model NAME.")
    if prompt and not prompt.is_file():
        raise InputError(f"There is no prompt file {prompt}. Check the path after --prompt.")
    if shell is not None:
        return ek.shell(shell, prompt=prompt)
    if model is not None:
        is_template = prompt and b"{{" in prompt.read_bytes()
        return ek.chat(model, prompt=prompt) if is_template else ek.chat(model, system=prompt)
    if prompt:
        raise InputError("--prompt goes with --shell or --model. A function reads its own prompt.")
    return import_function(target or "")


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
    baseline: Against = None,
    out: Out = None,
    max_drop: MaxDrop = 0.05,
    floors: Floors = None,
    columns: Columns = None,
    suite: Suite = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Make a run from outputs that already exist."""

    def make() -> Run:
        return ek.ingest(
            source,
            name=name or source.stem,
            graders=graders,
            scores=dict(map(_score_column, scores or ())),
            columns=assignments("--column", columns) or None,
            select=assignments("--select", select) or None,
            suite=suite,
            at=at,
            judge_model=judge_model,
            store=store,
        )

    _make_and_gate(make, baseline, suite, out, max_drop, floors_of(floors), store, as_json)


def _score_column(text: str) -> tuple[str, dict[str, Any]]:
    name, *numbers = text.split(":")
    if len(numbers) not in (0, 2, 3):
        raise InputError(f"--score takes NAME, NAME:LOW:HIGH or NAME:LOW:HIGH:PASS_MARK, not {text!r}.")
    values = [as_number("--score", number) for number in numbers]
    return name, ({"scale": tuple(values[:2])} if values else {}) | ({"pass_at": values[2]} if values[2:] else {})


def _make_and_gate(
    make: Callable[[], Run],
    baseline: str | None,
    suite: str | None,
    out: Path | None,
    max_drop: float,
    floors: dict[str, float],
    store: str | None,
    as_json: bool,
) -> None:
    from evalkit.analysis.findings import check_share
    from evalkit.store.exports import check_suffix
    from evalkit.workflows.comparing import check_baseline
    from evalkit.workflows.provenance import INTERFACE

    # Whatever can be refused is refused before a call is paid for.
    check_share("--max-drop", max_drop)
    if out:
        check_suffix(out)
    before = ek.get(baseline, suite=suite, store=store) if baseline else None
    if before is not None:
        check_baseline(before.results)
    INTERFACE.set("cli")
    with redirect_stdout(sys.stderr):  # what a target prints must not land in the JSON
        made = make()
        if out:
            made.export(out)
        shown: dict[str, Shown] = {"run": made}
        if before is None:
            verdict = made.gate(floors=floors)
        else:
            shown["comparison"] = comparison = ek.compare(before, made)
            verdict = comparison.gate(max_drop=max_drop, floors=floors)
    if before is not None or verdict.findings or as_json:
        shown["gate"] = verdict
    emit(shown, as_json)
    raise typer.Exit(verdict.exit_code)


COMMANDS = (run, ingest)

"""Runs a promptfoo config: a stored run for each prompt and provider, ranked, with one verdict for CI."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evalkit.analysis.findings import EXIT_CODES, Finding, count, status
from evalkit.analysis.tallies import tally
from evalkit.api.grids import Leaderboard
from evalkit.api.making import run
from evalkit.api.outcomes import Outcome, run_and_gate
from evalkit.datasets.promptfoo import Promptfoo, is_config, several
from evalkit.errors import InputError
from evalkit.views.blocks import Banner, Block
from evalkit.workflows.promptfoo.planning import plan

_BANNERS = {"pass": ("Passed", "good"), "regression": ("Failed", "bad"), "inconclusive": ("Inconclusive", "warn")}


class Evaluation(Leaderboard):
    """A leaderboard with a `status`, an `exit_code` and `findings`. `outcomes` holds each run's own verdict."""

    def __init__(self, outcomes: list[Outcome], notes: list[str], left_out: list[str]) -> None:
        super().__init__([outcome.run for outcome in outcomes], notes=notes)
        self.findings = [replace(f, message=f"{o.run.name}: {f}") for o in outcomes for f in o.verdict.findings]
        self.findings += [Finding("unsupported", "inconclusive", text) for text in left_out]
        self.outcomes, self.status, self.exit_code = outcomes, status(self.findings), EXIT_CODES[status(self.findings)]

    def __bool__(self) -> bool:
        return self.status == "pass"

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write each run's summary.md, junit.xml and result.json, in numbered folders if there are several runs."""
        for number, outcome in enumerate(self.outcomes, 1):
            outcome.write(Path(folder, str(number) if len(self.outcomes) > 1 else ""))

    def _blocks(self) -> list[Block]:
        failed = [block for outcome in self.outcomes if not outcome for block in outcome.run._blocks()]
        return [*failed, *super()._blocks(), Banner(*_BANNERS[self.status], " ".join(map(str, self.findings[:20])))]

    def _summary(self) -> Any:
        return vars(self._ranking) | {name: getattr(self, name) for name in ("status", "exit_code", "findings")}


def run_promptfoo(path: Any, *, providers: Any = None, **options: Any) -> Evaluation:
    """Run prompts by providers by tests. `providers`, written as in a config, replace its own.

    Every test must pass, unless a `baseline` is given: then the gate decides. The options are those of `run` and of
    `run_profile`, and hold for each run. `name` goes before each run's name, and `graders` are added to the assertions.
    """
    if not is_config(path):
        raise InputError(f"{path!s:.80} is no promptfoo config, so a target is needed, as in run(cases, my_function).")
    source = Promptfoo(Path(path).expanduser())
    try:
        dataset, runs, left_out = plan(source, providers, options.get("judge_model"))
        own = source.config.get("evaluateOptions") or {}
        defaults = {"repeats": own.get("repeat", 1), "concurrency": own.get("maxConcurrency"), "confirm": True}
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path} is not laid out like a config ({error}). Try `promptfoo validate`.") from error
    options = defaults | {key: value for key, value in options.items() if value is not None}
    name, graders, baseline, out = (options.pop(key, None) for key in ("name", "graders", "baseline", "out"))
    rules = {key: options.pop(key, None) for key in ("max_drop", "floors", "confirm")}
    place = {key: options.get(key) for key in ("suite", "store")}
    if len(runs) > 1 and (out or "resume" in options or baseline not in (None, "baseline")):
        raise InputError(f"{path} makes {len(runs)} runs, but --out, --resume and a named baseline suit only one.")
    sys.stderr.writelines(f"{notice}\n" for notice in (*left_out, *dataset.notices))
    outcomes = []
    for called, (target, grader) in runs.items():
        named = name if name and len(runs) == 1 else " / ".join(filter(None, [name, called]))
        make = partial(run, dataset, target, [grader, *several(graders)], name=named, target_name=called, **options)
        if baseline is not None:
            outcome = run_and_gate(make, baseline=baseline, rules=rules, out=out, **place)
        else:
            outcome = Outcome(made := make(), None, made.gate(floors=rules["floors"]))
            if out:
                made.export(out)
        outcomes.append(_with_assertions(outcome))
    return Evaluation(outcomes, dataset.notices, left_out)


def _with_assertions(outcome: Outcome) -> Outcome:
    tallies, findings = tally(outcome.run.results), []
    if not outcome.comparison and (ids := [i for i, case in tallies.items() if False in case.evidence]):
        findings.append(Finding("assertions", "regression", f"{count(len(ids), 'test')} failed.", ids))
    if ids := [i for i, case in tallies.items() if case.errors]:
        findings.append(Finding("unchecked", "inconclusive", f"{count(len(ids), 'test')} got no verdict.", ids))
    return replace(outcome, verdict=outcome.verdict.amended(findings))

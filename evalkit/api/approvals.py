"""The calls around the gate: approving a baseline, accepting a regression, and measuring flakiness."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from evalkit.analysis.findings import count, some
from evalkit.analysis.flakiness import flakes
from evalkit.api.runs import Run, RunLike, StoreLike, get
from evalkit.errors import InputError, suggest
from evalkit.store.folder import open_store
from evalkit.store.results import Results
from evalkit.views.approvals import approval_table, flakiness_blocks
from evalkit.views.blocks import Banner, Block, Text
from evalkit.views.shown import Shown
from evalkit.workflows import baselines as log
from evalkit.workflows.config import load_config
from evalkit.workflows.lookup import find_info
from evalkit.workflows.waivers import Waiver, write_waiver


class Baselines(Shown):
    """`approvals` holds those that stand, oldest first: each has `run_id`, `at`, `by`, `reason` and `automatic`."""

    def __init__(self, approvals: list[log.Approval], said: Sequence[Block] = ()) -> None:
        self.approvals, self._said = approvals, said

    def _blocks(self) -> list[Block]:
        return [*self._said, *approval_table(self.approvals)]

    def _summary(self) -> dict[str, Any]:
        return {"approvals": self.approvals}


def baselines(suite: str | None = None, *, store: StoreLike = None) -> Baselines:
    """Who approved which baseline, when and why."""
    opened = open_store(store)
    standing = [a for last in log.current(opened, suite) for a in log.approvals(opened, last.suite, last.target_name)]
    return Baselines(standing, [] if standing else [Text(log.no_baseline(opened, suite))])


def approve(run: Run, reason: str | None = None, *, by: str | None = None, undo: bool = False) -> Baselines:
    info = run.info
    said: list[Block]
    if undo:
        log.undo(run.store, info, reason, by)
        said = [Banner(f"The approval of {info.name} ({info.id}) is undone")]
    else:
        made = log.approve(run.store, run.results, reason, by)
        said = [Banner(f"{info.name} ({info.id}) is now the baseline of {info.suite}", "good")]
        if made.branch:
            only = f"It was made on {made.branch}, so it holds only on that branch, and not in CI."
            said.append(Text(f"{only} If that is your main branch, set main_branch in evalkit.toml first.", "warn"))
        if made.pooled:
            said.append(Text(f"It also has the trials of {count(len(made.pooled), 'run')} of the same commit."))
        elif info.repeats < log.GOOD_TRIALS:
            few = f"With {count(info.repeats, 'trial')} of each case, a lucky pass looks reliable."
            said.append(Text(f"{few} If answers vary, approve a run with {log.GOOD_TRIALS} repeats.", "muted"))
    standing = log.approvals(run.store, info.suite, info.target_name)
    return Baselines(standing, said if standing or not undo else [*said, Text(log.no_baseline(run.store, info.suite))])


class Accepted(Shown):
    """`waivers` holds what was written, each with its `path`."""

    def __init__(self, waivers: list[Waiver], safety: list[str]) -> None:
        self.waivers, self._safety = waivers, safety

    def _blocks(self) -> list[Block]:
        cases = list(dict.fromkeys(waiver.case for waiver in self.waivers))
        blocks: list[Block] = [
            Banner(f"Accepted {some(cases)}", "good", "against today's baseline"),
            Text(f"Commit {'this file' if len(self.waivers) == 1 else 'these files'} with the change:"),
            *(Text(f"  {waiver.path}") for waiver in self.waivers),
        ]
        if self._safety:
            blocks.append(Text(f"A safety case blocks whenever it fails, waived or not: {some(self._safety)}.", "warn"))
        return blocks

    def _summary(self) -> dict[str, Any]:
        return {"waivers": [vars(waiver) | {"path": waiver.path} for waiver in self.waivers]}


def accept_case(
    cases: str | Sequence[str],
    reason: str,
    *,
    baseline: RunLike | None = None,
    suite: str | None = None,
    by: str | None = None,
    store: StoreLike = None,
) -> Accepted:
    """Write a waiver that lets these cases regress against `baseline`: by default, each of the suite's baselines.

    `baseline` may be the id that a blocked verdict printed, even if that run is only in CI's store.
    """
    ids = [str(case_id) for case_id in ([cases] if isinstance(cases, str | int) else cases)]
    if not isinstance(reason, str) or not any(map(str.isalnum, reason)):
        raise InputError("Give a reason in words. It is what the change's reviewer will read.")
    by = by or log.who()
    opened = baseline.store if isinstance(baseline, Run) and store is None else open_store(store)
    if isinstance(baseline, str) and re.fullmatch("[0-9a-f]{12}", baseline) and not find_info(opened, baseline):
        return Accepted([write_waiver(case_id, baseline, reason, by) for case_id in ids], [])
    if baseline is None:
        standing = log.current(opened, suite or load_config().suite)
        runs = [run for a in standing if (run := log.baseline_for(opened, a.suite, a.target_name))]
    else:
        runs = [get(baseline, suite=suite, store=opened).results]
    if not runs:
        raise InputError(
            f"A waiver is bound to a baseline, and {opened} has none. Copy the command from the blocked verdict, "
            "which names it with --baseline."
        )
    holders = {case_id: _holding(runs, case_id) for case_id in ids}
    waivers = [write_waiver(i, log.source_of(run.info, i), reason, by) for i in ids for run in holders[i]]
    return Accepted(waivers, [i for i in ids if any(run.cases[i].is_safety for run in holders[i])])


def _holding(runs: list[Results], case_id: str) -> list[Results]:
    if found := [run for run in runs if case_id in run.cases]:
        return found
    close = suggest(case_id, (known for run in runs for known in run.cases))
    raise InputError(f"The baseline has no case {case_id!r}.{close} A new case needs no waiver.")


class Flakiness(Shown):
    """`pass_at_k`: some of `k` trials pass. `pass_all_k`: all do. `flaky` lists the cases whose verdicts differ.

    `detectable_drop` is the fall in pass rate that two runs of one trial would show 80% of the time.
    """

    def __init__(self, results: Results, k: int | None) -> None:
        self._results, self._found = results, (found := flakes(results, k))
        self.k, self.pass_at_k, self.pass_all_k = found.k, found.pass_at_k, found.pass_all_k
        self.flaky, self.detectable_drop = list(found.flaky), found.detectable_drop

    def _blocks(self) -> list[Block]:
        return flakiness_blocks(self._results, self._found)

    def _summary(self) -> Any:
        return self._found


def flakiness(run: Run, k: int | None = None) -> Flakiness:
    return Flakiness(run.results, k)

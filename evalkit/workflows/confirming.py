"""Re-runs the gate's suspects, past every cache. Re-runs are kept beside the run, and never among its scores."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from time import monotonic
from typing import Any

from evalkit.analysis.differences import Diff
from evalkit.analysis.suspects import Reruns, Suspects
from evalkit.analysis.tallies import Tally
from evalkit.engine.callees import Callee, as_target
from evalkit.engine.driving import adrive, drive
from evalkit.engine.loop import RunLoop
from evalkit.importing import import_function
from evalkit.records import digest
from evalkit.redaction import redact_error, remember_environment
from evalkit.stats.noise import MEAN_TRIALS, flip_calls
from evalkit.store.folder import Store
from evalkit.store.ledger import Ledger
from evalkit.store.results import PROVIDER_FAILURES, trial_passed
from evalkit.workflows.comparing import own_graders
from evalkit.workflows.config import load_config
from evalkit.workflows.origins import changed, origins
from evalkit.workflows.pooling import reruns_log
from evalkit.workflows.running import Options, at_hand

FLIP_ROOM = 150  # re-runs allowed for flipped cases by default, beyond what the mean rule needs
FRUITLESS = 3  # re-runs of one case that may end with no verdict before a gate gives it up
ELSEWHERE = (
    "`arun` made the run, so its clients may be bound to an event loop that this call blocks or that has closed. "
    "Use `await asyncio.to_thread(diff.gate, confirm=True)` on that loop, or give target= if any loop will do."
)


class Confirmation:
    """The stored re-runs of a comparison's candidate. `made` counts the calls of this gate, `reused` earlier ones."""

    def __init__(self, store: Store, diff: Diff) -> None:
        self.store, self.diff, self.info = store, diff, diff.candidate.info
        self.reruns, self.made, self.reused, self.cost_usd = Reruns(), 0, 0, 0.0
        self._ruler = digest(self.info.graders)
        self._trials, self._fruitless = Counter[str](), Counter[str]()
        self._home: asyncio.AbstractEventLoop | None = None
        self._last_call = self.info.finished_at or self.info.started_at
        for record in store.log(reruns_log(self.info)):
            self._last_call = max(self._last_call, datetime.fromisoformat(record["at"]))
            if record["ruler"] == self._ruler:
                self.reused += self._take(record)

    def _take(self, record: dict[str, Any]) -> bool:
        """Whether a re-run is evidence, which an outage or a grader's failure is not."""
        output, alike = record["output"], self.diff.rulers.alike
        case_id, failure = output["case_id"], output.get("error_kind")
        scores = [row for row in record["scores"] if row["metric"] in (*alike, None)]
        self._trials[case_id] += 1
        self.cost_usd += sum(row.get("cost_usd") or 0 for row in (output, *record["scores"]))
        own = self.diff.after[case_id]
        if failure in PROVIDER_FAILURES or any(row["status"] == "error" for row in scores):
            return False
        case = getattr(self.reruns, record["rule"]).setdefault(case_id, Tally(own.category, own.safety))
        case.verdicts.append(trial_passed(failure, own.safety, ((row["status"], row.get("passed")) for row in scores)))
        case.failures.append(failure)
        for row in scores:
            if row["status"] == "ok":
                case.values.setdefault(row["metric"], []).append(row["value"])
        return True

    def confirm(
        self, suspects: Suspects, target: Callable[..., Any] | str | None, given: list[Callee], most: int | None
    ) -> str | None:
        """Re-run until every suspect is settled. Gives the reason, with its cure, if that could not be done."""
        if not self._unsettled(suspects):
            return None
        live = at_hand(self.info.outputs_id)
        if self.info.ingested:
            return "these outputs were made elsewhere. Ingest several trials of each case, to let those be evidence."
        callee = live.target if live and target is None else _target(target or self.info.target_name)
        if callee is None:
            return "the run's target is not at hand. Give it with target= (--target), or run again."
        if change := changed(self.info, callee, self._last_call, same_process=live is not None):
            return f"the target has changed since the run ({change}). Put it back, or make a new run."
        graders = own_graders(self.info, given)
        if graders is None:
            return "the run's graders are not at hand. Give them with graders= (--grader), or run again."
        origin = origins.get(self.info.outputs_id)
        self._home = origin.loop if origin and not target else None
        if self._away() and any(one.is_async and one.spec.mode == "plain" for one in (callee, *graders)):
            return ELSEWHERE
        remember_environment()
        most = (MEAN_TRIALS - 1) * len(self.diff.pairs) + FLIP_ROOM if most is None else most
        options = replace(live.options if live else Options(), cache=False, cache_target=False)
        options = replace(options, executor=None) if target else options
        began, spent = monotonic(), 0.0
        if self.info.finished_at and self.info.revision == 1 and not self.info.origin_id:  # it ran in one sitting
            began -= (self.info.finished_at - self.info.started_at).total_seconds()
            spent = self.info.summary.get("cost_usd") or 0.0
        while batch := self._next(suspects, most - self.reused - self.made):
            # The run's own limits hold for it and its re-runs together.
            minutes = options.max_minutes and options.max_minutes - (monotonic() - began) / 60
            money = options.max_cost and options.max_cost - spent - self.cost_usd
            for name, left in (("max_minutes", minutes), ("max_cost", money)):
                if left is not None and left <= 0:
                    return f"the run and its re-runs reached {name}. Raise it, and run again."
            if stop := self._call(batch, callee, graders, replace(options, max_minutes=minutes, max_cost=money)):
                return stop
        if not (left_over := self._unsettled(suspects)):
            return None
        if any(self._fruitless[case_id] >= FRUITLESS for case_id in left_over):
            return "a grader kept failing on the re-runs, which is no evidence. Confirm again when it works."
        return f"it takes more than the {most:,} re-runs allowed. Raise max_reruns (--max-reruns)."

    def _away(self) -> bool:
        """Whether the run was made on an event loop that cannot take its re-runs."""
        with suppress(RuntimeError):  # this thread runs no loop
            if asyncio.get_running_loop() is self._home:
                return True
        return self._home is not None and not self._home.is_running()

    def _unsettled(self, suspects: Suspects) -> list[str]:
        flips = [case_id for case_id in suspects.flips if flip_calls(suspects.later_trials(case_id))[0]]
        return flips + [case_id for metric in suspects.drops for case_id in suspects.lacking(metric)]

    def _next(self, suspects: Suspects, room: int) -> list[tuple[str, str]]:
        """A rule and a case for each call of the next round. Nothing is begun that there is no room to finish."""
        batch = []
        for case_id in suspects.flips:
            at_least, to_confirm = flip_calls(suspects.later_trials(case_id))
            if to_confirm <= room and self._fruitless[case_id] < FRUITLESS:
                batch += [("flip", case_id)] * at_least
                room -= to_confirm
        lacking = Counter[str]()
        for metric in suspects.drops:
            lacking |= Counter(suspects.lacking(metric))
        if lacking.total() <= room and all(self._fruitless[case_id] < FRUITLESS for case_id in lacking):
            batch += [("mean", case_id) for case_id in lacking.elements()]
        return batch

    def _call(
        self, batch: list[tuple[str, str]], target: Callee, graders: list[Callee], options: Options
    ) -> str | None:
        cases, rules, taken = self.diff.candidate.cases, {}, self._trials.copy()
        for rule, case_id in batch:
            rules[case_id, self.info.repeats + taken[case_id]] = rule
            taken[case_id] += 1
        ledger = Ledger(self.info.metrics.values())
        loop = RunLoop(options.plan(self.store, [(cases[i], trial) for i, trial in rules], target, graders), ledger)
        away, stop = self._away(), None
        try:
            if self._home and not away:
                asyncio.run_coroutine_threadsafe(adrive(loop, "confirming", options.progress), self._home).result()
            else:
                drive(loop, "confirming", options.progress)
        finally:  # calls that were paid for are kept, also after an interrupt
            records: list[dict[str, Any]] = []
            for key, rule in rules.items():
                output, graded = ledger.outputs.get(key), [ledger.scores.get((*key, g.name)) for g in graders]
                if away and output and output["status"] != "ok":
                    stop = ELSEWHERE  # a plain function can hand on a bound client's coroutine
                elif output and (output["status"] != "ok" or None not in graded):
                    scores = [row for rows in graded for row in rows or ()]
                    records.append({"rule": rule, "ruler": self._ruler, "output": output, "scores": scores})
            self.store.append(reruns_log(self.info), records)
        for record in records:
            self.made += 1
            self._fruitless[record["output"]["case_id"]] += not self._take(record)
        if loop.stop_reason:
            return f"the re-runs stopped: {redact_error(loop.stop_reason).rstrip('.')}."
        if any(record["output"].get("error_kind") in PROVIDER_FAILURES for record in records):
            return "the re-runs met a provider's outage, which is no evidence. Confirm again when it is over."
        return stop


def _target(wanted: Callable[..., Any] | str | None) -> Callee | None:
    if isinstance(wanted, str):
        wanted = import_function(wanted) if ":" in wanted else load_config().target(wanted)
    return None if wanted is None else as_target(wanted)

"""The run loop: for each trial that the ledger lacks, call the target, then the graders, and record each at once."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.engine.callees import Callee
from evalkit.engine.calls import PLAIN_CONCURRENCY, Caller, Outcome, explain
from evalkit.engine.progress import Progress
from evalkit.engine.scoring import by_metric, discovered, score_row
from evalkit.engine.threads import Threads
from evalkit.errors import AccessError, EvalkitError, InputError, Stopped
from evalkit.llm.failures import classify
from evalkit.llm.scope import Meter, Settings
from evalkit.records import Case, Output, Score
from evalkit.store.ledger import Ledger
from evalkit.store.results import trial_passed
from evalkit.store.tables import Row, failure_row, output_of, output_row

PACED_WINDOW = 1024  # trials under way at once where calls pace themselves; the others wait in an iterator
REFUSALS_IN_A_ROW = 5  # a user's own client may get 401 for one case's tool; this many in a row is a bad key


@dataclass
class Plan:
    """What to do. With no target, only the outputs that the ledger already holds are graded."""

    trials: Sequence[tuple[Case, int]]
    target: Callee | None
    graders: list[Callee]
    settings: Settings = field(default_factory=Settings)
    max_cost: float | None = None
    max_minutes: float | None = None
    executor: Executor | None = None


class RunLoop:
    """Afterwards `stop_reason` says why it ended early, if it did, and `failure` holds an error to raise."""

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self.plan = plan
        self.ledger = ledger
        self.stop_reason: str | None = None
        self.failure: EvalkitError | None = None
        self._workers: list[asyncio.Task[None]] = []
        self._refusals = 0
        declared = {m.name: grader.metric(m) for grader in plan.graders for m in grader.spec.metrics}
        ledger.metrics = declared | {name: m for name, m in ledger.metrics.items() if name not in declared}
        self.todo = [(case, trial) for case, trial in plan.trials if self._lacks(case.id, trial)]

    def _lacks(self, case_id: str, trial: int) -> bool:
        row = self.ledger.outputs.get((case_id, trial))
        if row is None or row["status"] != "ok":
            return self.plan.target is not None and not (row and row["error_kind"] == "filtered")
        return any(self._ungraded(case_id, trial, grader) for grader in self.plan.graders)

    def _ungraded(self, case_id: str, trial: int, grader: Callee) -> bool:
        rows = self.ledger.scores.get((case_id, trial, grader.name))
        return rows is None or any(row["status"] == "error" for row in rows)

    def stop(self, reason: str, *, at_once: bool = False) -> None:
        """Start nothing more. Calls in flight are paid for, so they may finish unless `at_once`."""
        self.stop_reason = self.stop_reason or reason
        self.plan.settings.stopping = True
        for worker in self._workers if at_once else ():
            worker.cancel()

    async def work(self, threads: Threads | None, progress: Progress) -> None:
        plan, concurrency = self.plan, self.plan.settings.concurrency
        self._progress = progress
        self._target = Caller(plan.target, concurrency, threads, plan.executor) if plan.target else None
        self._graders = [Caller(grader, concurrency, threads, None) for grader in plan.graders]
        # Room for every stage to be full at once, so that judging overlaps with generating.
        usual = {"inline": 0, "plain": concurrency or PLAIN_CONCURRENCY, "paced": concurrency or PACED_WINDOW // 2}
        window = sum(usual[callee.spec.mode] for callee in [*plan.graders, *filter(None, [plan.target])])
        room = self._target.room if self._target else concurrency or 0
        window += max(0, room - usual["plain"])  # an executor may have many more workers
        queue = iter(self.todo)
        count = min(len(self.todo), max(1, min(window, max(PACED_WINDOW, 2 * room))))
        self._workers = [asyncio.create_task(self._worker(queue)) for _ in range(count)]
        timer = None
        if plan.max_minutes is not None:
            reason = f"it reached its limit of {plan.max_minutes:g} minutes"
            timer = asyncio.get_running_loop().call_later(plan.max_minutes * 60, self.stop, reason)
        try:
            ends = await asyncio.gather(*self._workers, return_exceptions=True)
        finally:
            if timer:
                timer.cancel()
        if bug := next((end for end in ends if isinstance(end, Exception)), None):
            raise bug
        if progress.done == len(self.todo) and not self.failure:
            self.stop_reason = None  # the limit was reached with the last call

    async def _worker(self, queue: Iterator[tuple[Case, int]]) -> None:
        try:
            for count, (case, trial) in enumerate(queue, 1):
                if self.plan.settings.stopping:
                    return
                await self._do(case, trial)
                if count % 256 == 0:
                    await asyncio.sleep(0)  # work that never waits would keep an interrupt out
        except Stopped:
            return
        except Exception as error:
            self.stop(explain(error), at_once=not isinstance(error, AccessError))
            if not isinstance(error, EvalkitError):
                raise
            self.failure = self.failure or error

    async def _do(self, case: Case, trial: int) -> None:
        row = self.ledger.outputs.get((case.id, trial))
        if row is None or row["status"] != "ok":
            row = await self._answer(case, trial)
        marks: list[tuple[str, bool | None]] = []
        if row["status"] == "ok":
            fields = _grader_fields(case, output_of(row))
            for caller in self._graders:
                if self._ungraded(case.id, trial, caller.callee):
                    await self._grade(caller, case, trial, fields)
                scores = self.ledger.scores[case.id, trial, caller.callee.name]
                marks += [("ok", False if score["status"] == "error" else score.get("passed")) for score in scores]
        self._progress.advance(failed=trial_passed(row.get("error_kind"), case.is_safety, marks) is False)

    async def _answer(self, case: Case, trial: int) -> Row:
        assert self._target is not None
        meter = Meter(self.plan.settings, trial)
        outcome = await self._target({"input": case.input, "case": case, "context": case.context}, meter)
        row = _answer_row(case.id, trial, outcome, meter)
        self.ledger.add(["output", row])
        self._spend(row["cost_usd"], meter)
        self._watch_access(outcome.error)
        return row

    async def _grade(self, caller: Caller, case: Case, trial: int, fields: dict[str, Any]) -> None:
        grader, meter, error = caller.callee, Meter(self.plan.settings, trial), None
        if lacking := [name for name in ("expected", "context") if name in grader.required and fields[name] is None]:
            result: Any = Score.skipped(f"The case has no {'expected answer' if 'expected' in lacking else 'context'}.")
        else:
            outcome = await caller(fields, meter)
            error = outcome.error
            cure = " To fail a case, return False: an exception gives no verdict." * isinstance(error, AssertionError)
            result = outcome.value if error is None else Score.error(explain(error) + cure)
        records: list[list[Any]] = []
        rows = []
        optional = {m.name: m for m in grader.spec.parts.get("safety", ())}  # scored for safety cases alone
        for name, score in by_metric(result, grader.name, grader.spec.metrics).items():
            metric = None if name is None else self.ledger.metrics.get(name)
            if metric and metric.grader != grader.name:
                if name in optional:
                    continue  # another judge gives it
                raise InputError(f"The graders {metric.grader} and {grader.name} both give {name!r}. Rename one.")
            if name is not None and (not metric or (metric.binary and _is_number(score, grader))):
                source = "model" if meter.model else "code"
                found = optional.get(name) or discovered(name, score, source, users=grader.spec.kind == "function")
                metric = grader.metric(found)
                records.append(["metric", metric])
            rows.append(score_row(name, score, metric, case))
        if rows and (meter.calls or meter.replayed):
            cost = None if meter.unpriced else meter.cost_usd
            rows[0] |= {"model": meter.model or "unknown", "cost_usd": cost, "saved_usd": meter.saved_usd}
            rows[0] |= {"replayed": not meter.calls}
            self._spend(cost, meter)
        self.ledger.add(*records, ["scores", case.id, trial, grader.name, rows])
        if isinstance(error, AccessError):
            raise error

    def _spend(self, cost: float | None, meter: Meter) -> None:
        self._progress.cost_usd += cost or 0.0
        if self.plan.max_cost is None:
            return
        if cost is None and meter.unpriced:
            self.stop(f"the price of {meter.model} is unknown, so max_cost cannot hold; give model(..., prices=)")
        elif self._progress.cost_usd >= self.plan.max_cost:
            self.stop(f"it reached its limit of ${self.plan.max_cost:g}")

    def _watch_access(self, error: BaseException | None) -> None:
        if isinstance(error, AccessError):
            raise error
        self._refusals = self._refusals + 1 if error and classify(error) == "access" else 0
        if error and self._refusals >= REFUSALS_IN_A_ROW:
            raise AccessError(f"The target's provider refuses its calls. Check the key and quota. {explain(error)}")


def _is_number(score: Score, grader: Callee) -> bool:
    """A plain function that returned 0 for one case may return 0.7 for the next."""
    return not grader.spec.metrics and score.status == "ok" and score.value not in (0, 1)


def _grader_fields(case: Case, output: Output) -> dict[str, Any]:
    return {
        "input": case.input,
        "output": output.value,
        "expected": case.expected,
        "context": case.context if output.context is None else output.context,
        "case": case,
        "metadata": case.metadata,
        "tool_calls": output.tool_calls,
        "latency_s": output.latency_s,
        "cost_usd": output.cost_usd,
    }


def _answer_row(case_id: str, trial: int, outcome: Outcome, meter: Meter) -> Row:
    given = outcome.value if isinstance(outcome.value, Output) else Output(outcome.value)
    replayed = bool(meter.replayed and not meter.calls)
    measured: dict[str, Any] = {
        "latency_s": None if replayed or outcome.error else max(0.0, outcome.seconds - meter.waited_s),
        "cost_usd": meter.cost_usd if meter.calls and not meter.unpriced else None,
        "model": meter.model,
        "input_tokens": meter.input_tokens,
        "output_tokens": meter.output_tokens,
    }
    output = replace(given, **{k: v for k, v in measured.items() if v is not None and getattr(given, k) is None})
    if outcome.error:
        return failure_row(case_id, trial, classify(outcome.error), explain(outcome.error), replace(output, value=""))
    if inspect.isgenerator(output.value) or inspect.isasyncgen(output.value):
        return failure_row(
            case_id, trial, "crash", "The target returned a stream. Join it and return the whole answer."
        )
    try:
        return output_row(case_id, trial, output, replayed=replayed)
    except (ValueError, TypeError, RecursionError) as error:
        return failure_row(case_id, trial, "crash", f"The target's answer cannot be stored as JSON. {explain(error)}")

"""A run from start to end: its header, its journal, the run loop, and its tables in the store."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.analysis.scoreboard import headline
from evalkit.collector import collector_paused
from evalkit.datasets import Dataset
from evalkit.engine.callees import Callee, as_graders, as_target
from evalkit.engine.driving import INTERRUPTED, adrive, drive
from evalkit.engine.loop import Plan, RunLoop
from evalkit.errors import InputError, StoreError, suggest
from evalkit.fingerprints import current
from evalkit.graders import by_name, choose
from evalkit.llm.scope import Settings
from evalkit.records import digest
from evalkit.redaction import redact_error, remember_environment
from evalkit.store.folder import Store
from evalkit.store.ledger import Ledger
from evalkit.store.results import Results, RunInfo, now
from evalkit.store.tables import CASES, case_row, pick, to_table
from evalkit.workflows.lookup import find_info, unknown_run
from evalkit.workflows.provenance import provenance


@dataclass(frozen=True)
class Options:
    """How a run's calls are made. None of it changes what is measured."""

    concurrency: int | None = None
    rpm: float | None = None
    timeout: float | None = None
    max_cost: float | None = None
    max_minutes: float | None = None
    cache: bool = True
    cache_target: bool = False
    executor: Executor | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name in ("concurrency", "rpm", "timeout", "max_cost", "max_minutes"):
            check_positive(name, getattr(self, name), whole=name == "concurrency")

    @classmethod
    def of(cls, given: dict[str, Any]) -> Options:
        known = cls.__dataclass_fields__
        for name in given.keys() - known:
            raise InputError(f"There is no option {name!r}.{suggest(name, known)} The options are {', '.join(known)}.")
        return cls(**given)

    def plan(self, store: Store, trials: list[Any], target: Callee | None, graders: list[Callee]) -> Plan:
        cache_dir = store.cache_dir if self.cache else None
        settings = Settings(cache_dir, self.cache_target, self.concurrency, self.rpm, self.timeout)
        return Plan(trials, target, graders, settings, self.max_cost, self.max_minutes, self.executor)


def check_positive(name: str, value: Any, *, whole: bool = False) -> None:
    if value is not None and not (isinstance(value, int if whole else int | float) and value > 0):
        raise InputError(f"{name} must be a {'whole ' * whole}number above 0, not {value!r}.")


@dataclass(frozen=True)
class AtHand:
    """The live functions of a run that this process made, for grading again and for confirming."""

    target: Callee | None
    graders: list[Callee]
    options: Options


_at_hand: dict[str, AtHand] = {}
_REMEMBERED = 64  # a target may hold a whole model in memory


def at_hand(run_id: str) -> AtHand | None:
    return _at_hand.get(run_id)


@dataclass
class Job:
    """A run that is ready to start. `ledger` holds what it already has: ingested, stored or from before a stop."""

    store: Store
    info: RunInfo
    case_table: Any
    plan: Plan
    options: Options
    ledger: Ledger = field(default_factory=Ledger)
    unsampled: list[str] = field(default_factory=list)
    retired: dict[str, str] = field(default_factory=dict)
    results: Results | None = None

    def run(self) -> Results:
        with self._recording() as loop:
            drive(loop, self.info.name, self.options.progress)
        assert self.results is not None
        return self.results

    async def arun(self) -> Results:
        with self._recording() as loop:
            await adrive(loop, self.info.name, self.options.progress)
        assert self.results is not None
        return self.results

    @contextmanager
    def _recording(self) -> Iterator[RunLoop]:
        remember_environment()
        loop = RunLoop(self.plan, self.ledger)
        for callee in filter(None, [self.plan.target, *self.plan.graders]):
            callee.check()
        with self.store.writing(self.info.id):
            if not self.info.revision:
                self.store.save_cases(self.info.id, self.case_table, self.unsampled, self.retired)
            elif (stored := find_info(self.store, self.info.id)) and stored.revision >= self.info.revision:
                raise InputError(f"Another process has just resumed run {self.info.id}. Look at it before resuming.")
            _at_hand[self.info.id] = AtHand(self.plan.target, self.plan.graders, self.options)
            if len(_at_hand) > _REMEMBERED:
                del _at_hand[next(iter(_at_hand))]
            with self.store.journal(self.info, self.ledger):
                try:
                    yield loop
                except BaseException as error:
                    self._save(loop.stop_reason or (f"of {error!r}" if isinstance(error, Exception) else INTERRUPTED))
                    print(f"Stopped. All finished calls are saved. {self._how_to_resume()}", file=sys.stderr)
                    raise
                if not isinstance(
                    loop.failure, StoreError
                ):  # the journal stays, as the only copy that there is room for
                    self._save(loop.stop_reason)
        if loop.failure:
            raise type(loop.failure)(f"{redact_error(str(loop.failure))}\n{self._how_to_resume()}".strip())

    def _how_to_resume(self) -> str:
        if self.plan.target is None:
            return ""
        return f'To finish the run, repeat it with resume="{self.info.id}" (--resume {self.info.id}).'

    @collector_paused()
    def _save(self, stop_reason: str | None) -> None:
        whole = stop_reason is None and len(self.ledger.outputs) >= len(self.plan.trials)
        reason = None if whole else redact_error(stop_reason or "the run that made its outputs was stopped")
        status = "finished" if whole else "unfinished"
        info = replace(self.info, status=status, stop_reason=reason, finished_at=now(), revision=self.info.revision + 1)
        self.results = self.ledger.assemble(info, self.case_table, self.unsampled, self.retired)
        self.results.info.summary = headline(self.results)
        self.store.save(self.results)


def pick_graders(graders: Any, dataset: Dataset, judge_model: Any = None) -> list[Callee]:
    return named_graders(choose(dataset, model=judge_model) if graders is None else graders, judge_model)


def named_graders(graders: Any, judge_model: Any = None) -> list[Callee]:
    listed = [graders] if callable(graders) or isinstance(graders, str | dict) else graders
    return as_graders(by_name(g, model=judge_model) if isinstance(g, str | dict) else g for g in listed)


@collector_paused()
def new_job(store: Store, dataset: Dataset, plan: Plan, options: Options, **header: Any) -> Job:
    """`header` gives fields of `RunInfo`; those that are None take their defaults."""
    table = to_table(map(case_row, dataset), CASES)
    defaults: dict[str, Any] = {
        "suite": dataset.name or "default",
        "dataset_version": dataset.version,
        "dataset_fingerprint": dataset.fingerprint,
        "dataset_path": dataset.path and str(dataset.path),
        "n_cases": len(dataset),
        "graders": {grader.name: grader.fingerprint for grader in plan.graders},
    }
    info = RunInfo(**defaults | provenance() | {k: v for k, v in header.items() if v is not None})
    if not isinstance(info.name, str) or not info.name.strip() or info.name in ("latest", "baseline"):
        raise InputError(f"A run cannot be named {info.name!r}. Give it a name such as 'v1'.")
    info.notices = [*dataset.notices, *info.notices]
    present = {case.id for case in dataset}
    unsampled = [case_id for case_id in dataset.all_ids if case_id not in present]
    return Job(store, info, table, plan, options, unsampled=unsampled, retired=dict(dataset.retired))


def run_job(
    store: Store,
    dataset: Dataset,
    target: Callable[..., Any],
    graders: Any,
    options: Options,
    *,
    repeats: int | None = None,
    resume: str | None = None,
    judge_model: Any = None,
    name: str | None = None,
    **header: Any,
) -> Job:
    check_positive("repeats", repeats, whole=True)
    callee = as_target(target)
    if options.cache_target and callee.spec.kind != "chat":
        raise InputError("cache_target works with chat(...) alone: evalkit cannot tell when other targets change.")
    chosen = pick_graders(graders, dataset, judge_model)
    earlier = _to_resume(store, resume, header.get("suite") or dataset.name) if resume else None
    repeats = max(repeats or 1, earlier.info.repeats if earlier else 1)
    trials = [(case, trial) for trial in range(repeats) for case in dataset]
    described: dict[str, Any] = {"kind": callee.spec.kind, "name": callee.name, "fingerprint": callee.fingerprint}
    described |= {"config": current(callee.spec.config), "files": list(callee.spec.files)}
    plan = options.plan(store, trials, callee, chosen)
    header |= {"name": callee.name if name is None else name, "target": described, "repeats": repeats}
    job = new_job(store, dataset, plan, options, graders_chosen=graders is None, **header)
    return _resumed(job, earlier) if earlier else job


def _to_resume(store: Store, wanted: str, suite: str | None) -> Results:
    if info := find_info(store, wanted, suite, finished=False):
        return store.read(info)
    raise unknown_run(store, wanted)


def _resumed(job: Job, earlier: Results) -> Job:
    """The earlier run's next revision. Graders that changed since then grade its outputs anew."""
    was, is_now = earlier.info, job.info
    cure = "Resume it as it was, or start a new run."
    content = ("case_id", "input_hash", "context_hash", "reference_hash", "metadata_hash")
    if digest(sorted(pick(earlier.case_table, *content))) != digest(sorted(pick(job.case_table, *content))):
        raise InputError(f"Run {was.id} was made with other cases (set version {was.dataset_version}). {cure}")
    if was.target.get("fingerprint") != is_now.target["fingerprint"]:
        raise InputError(f"Run {was.id} was made with another target, or {was.target.get('name')} has changed. {cure}")
    kept = [name for name, fingerprint in is_now.graders.items() if was.graders.get(name) == fingerprint]
    ledger = Ledger.of(earlier, kept)
    fresh: dict[str, Any] = {
        "status": "running",
        "stop_reason": None,
        "finished_at": None,
        "summary": {},
        "metrics": {},
    }
    info = replace(was, graders=is_now.graders, repeats=is_now.repeats, revision=was.revision + 1, **fresh)
    return replace(job, info=info, ledger=ledger, case_table=earlier.case_table)

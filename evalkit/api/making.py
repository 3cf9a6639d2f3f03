"""The calls that make a run: `run`, `arun` and `ingest`."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, overload

from evalkit.api.runs import Run, StoreLike
from evalkit.datasets import Dataset, load, load_recorded
from evalkit.errors import InputError
from evalkit.store.folder import open_store
from evalkit.workflows.config import Config, load_config
from evalkit.workflows.grading import ingest_job
from evalkit.workflows.origins import note_origin
from evalkit.workflows.running import Job, Options, run_job

if TYPE_CHECKING:
    from evalkit.api.promptfoo import Evaluation


def project_cases(config: Config, cases: Any = None, columns: Mapping[str, str] | None = None) -> Dataset:
    """These cases, or those of evalkit.toml, whose `columns` hold for its own file."""
    source = config.cases if cases is None else cases
    if source is None:
        raise InputError('Say which cases to run: give their file, or put cases = "FILE" in evalkit.toml.')
    own = isinstance(source, str | os.PathLike) and config.owns(source)
    return load(source, columns=columns or (config.columns if own else None))


def _default_graders(config: Config, dataset: Dataset, judge_model: Any) -> Any:
    """evalkit.toml's for its own cases, or a promptfoo test's assertions. None leaves the choice to the cases."""
    if config.owns(dataset.path) and config.grader_entries:
        return config.graders(judge_model=judge_model)
    if dataset.path and any({"vars", "assert"} <= case.metadata.keys() for case in dataset):
        from evalkit.workflows.promptfoo.planning import graders_of

        return graders_of(dataset, judge_model)
    return None


def _judge(config: Config, given: Any, graders: Any) -> Any:
    """The file's judge is made only where a grader could use it, since making it may need a key."""
    listed = graders if isinstance(graders, list | tuple) else [graders]
    return given or (None if all(map(callable, listed)) else config.judge_model())


def _header(config: Config, graders: Any, given: dict[str, Any]) -> dict[str, Any]:
    """What describes the run, taken out of `given` so that only the options of its calls stay."""
    header = {key: given.pop(key, None) for key in ("name", "triggered_by", "profile", "target_name")}
    judge_model = _judge(config, given.pop("judge_model", None), graders)
    return header | {"suite": given.pop("suite", None) or config.suite, "judge_model": judge_model}


def _job(cases: Any, target: Any, graders: Any, given: dict[str, Any]) -> Job:
    config = load_config()
    dataset = project_cases(config, cases)
    if graders is None:
        graders = _default_graders(config, dataset, given.get("judge_model"))
    header = _header(config, graders, given)
    if isinstance(target, str) and config.targets:
        header |= {key: header[key] or target for key in ("name", "target_name")}
        target = config.target(target)
    store, resume, repeats = (given.pop(key, None) for key in ("store", "resume", "repeats"))
    if isinstance(resume, Run):
        store, resume = store or resume.store, resume.id
    options = Options.of(given)
    return run_job(open_store(store), dataset, target, graders, options, resume=resume, repeats=repeats, **header)


@overload
def run(cases: Any, target: Callable[..., Any] | str, graders: Any = None, **options: Any) -> Run: ...
@overload
def run(cases: Any, **options: Any) -> Evaluation: ...
def run(
    cases: Any,
    target: Callable[..., Any] | str | None = None,
    graders: Any = None,
    *,
    name: str | None = None,
    suite: str | None = None,
    repeats: int | None = None,
    resume: Run | str | None = None,
    judge_model: Any = None,
    store: StoreLike = None,
    **options: Any,
) -> Run | Evaluation:
    """Call `target` on every case, grade each answer, and save it all as it comes.

    cases        what `load` takes, or gave
    target       a function, or the name of a target in evalkit.toml; with none, see `run_promptfoo`
    graders      with none, evalkit.toml's for its own cases, else they are chosen from what the cases carry
    repeats      trials of each case, by default 1
    resume       a stopped run to finish; its errors are tried again

    `suite` and `judge_model` default to evalkit.toml's. `triggered_by`, `profile` and `target_name` are recorded.
    The options say how calls are made:

    concurrency  calls in flight for each function, and for each endpoint and model; 1 uses the caller's thread
    rpm          requests a minute for each endpoint and model
    timeout      seconds for one call
    max_cost     dollars, and `max_minutes`: past either the run stops, to be resumed
    cache        False bypasses the cache of judge and embedding calls; `cache_target=True` replays `chat` too
    executor     a `concurrent.futures` executor or a Dask client, to call the target on
    progress     True or False, whoever is watching
    """
    options |= {"name": name, "suite": suite, "repeats": repeats, "resume": resume}
    options |= {"judge_model": judge_model, "store": store}
    if target is None:
        from evalkit.api.promptfoo import run_promptfoo

        return run_promptfoo(cases, graders=graders, **options)
    job = _job(cases, target, graders, options)
    note_origin(job)
    return Run(job.run(), job.store)


async def arun(cases: Any, target: Callable[..., Any] | str, graders: Any = None, **options: Any) -> Run:
    """`run`, with the same arguments, on the caller's event loop: for a target whose client is bound to that loop."""
    job = _job(cases, target, graders, options)
    note_origin(job, asyncio.get_running_loop())
    return Run(await job.arun(), job.store)


def ingest(
    source: Any,
    *,
    name: str,
    graders: Any = None,
    scores: Sequence[str] | Mapping[str, Any] = (),
    scale: tuple[float, float] | None = None,
    pass_at: float | None = None,
    columns: Mapping[str, str] | None = None,
    select: Any = None,
    suite: str | None = None,
    at: date | str | None = None,
    judge_model: Any = None,
    commit_sha: str | None = None,
    branch: str | None = None,
    store: StoreLike = None,
    **options: Any,
) -> Run:
    """A run from outputs that were made elsewhere, at the time `at`.

    `scores` names columns that already hold scores, or gives each its `scale`, `pass_at` and `lower_is_better`.
    `scale` and `pass_at` hold for each of those columns that gives none of its own.
    `select` picks one version's rows from a file that holds several. The options are those of `run`.
    `commit_sha` and `branch` say which version made the outputs.
    """
    if shared := {key: value for key, value in {"scale": scale, "pass_at": pass_at}.items() if value is not None}:
        if not scores:
            raise InputError('scale and pass_at describe score columns. Name those, as in scores=["rating"].')
        own = scores if isinstance(scores, Mapping) else dict.fromkeys([scores] if isinstance(scores, str) else scores)
        scores = {column: {**shared, **(settings or {})} for column, settings in own.items()}
    recording = load_recorded(source, columns=columns, scores=scores, select=select)
    options |= {"name": name, "suite": suite, "judge_model": judge_model}
    header = _header(load_config(), graders, options)
    header |= {"at": at, "commit_sha": commit_sha, "branch": branch}
    job = ingest_job(open_store(store), recording, graders, Options.of(options), **header)
    return Run(job.run(), job.store)

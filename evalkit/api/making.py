"""The calls that make a run: `run`, `arun` and `ingest`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any

from evalkit.api.runs import Run, StoreLike
from evalkit.datasets import load, load_recorded
from evalkit.store.folder import open_store
from evalkit.workflows.grading import ingest_job
from evalkit.workflows.running import Job, Options, run_job


def _job(
    cases: Any,
    target: Callable[..., Any],
    graders: Any = None,
    *,
    name: str | None = None,
    suite: str | None = None,
    repeats: int = 1,
    resume: Run | str | None = None,
    judge_model: Any = None,
    store: StoreLike = None,
    **options: Any,
) -> Job:
    if isinstance(resume, Run):
        store, resume = store or resume.store, resume.id
    how = {"name": name, "suite": suite, "repeats": repeats, "resume": resume, "judge_model": judge_model}
    return run_job(open_store(store), load(cases), target, graders, Options.of(options), **how)


def run(
    cases: Any,
    target: Callable[..., Any],
    graders: Any = None,
    *,
    name: str | None = None,
    suite: str | None = None,
    repeats: int = 1,
    resume: Run | str | None = None,
    judge_model: Any = None,
    store: StoreLike = None,
    **options: Any,
) -> Run:
    """Call `target` on every case, grade each answer, and save it all as it comes.

    cases        what `load` takes, or gave
    graders      with none, they are chosen from what the cases carry; a prose reference needs `judge_model`
    repeats      trials of each case
    resume       a stopped run to finish; its errors are tried again

    The options say how calls are made:

    concurrency  calls in flight for each function, and for each endpoint and model; 1 uses the caller's thread
    rpm          requests a minute for each endpoint and model
    timeout      seconds for one call
    max_cost     dollars, and `max_minutes`: past either the run stops, to be resumed
    cache        False bypasses the cache of judge and embedding calls; `cache_target=True` replays `chat` too
    executor     a `concurrent.futures` executor or a Dask client, to call the target on
    progress     True or False, whoever is watching
    """
    how = {"name": name, "suite": suite, "repeats": repeats, "resume": resume, "judge_model": judge_model}
    job = _job(cases, target, graders, store=store, **how, **options)
    return Run(job.run(), job.store)


async def arun(cases: Any, target: Callable[..., Any], graders: Any = None, **options: Any) -> Run:
    """`run`, with the same arguments, on the caller's event loop: for a target whose client is bound to that loop."""
    job = _job(cases, target, graders, **options)
    return Run(await job.arun(), job.store)


def ingest(
    source: Any,
    *,
    name: str,
    graders: Any = None,
    scores: Sequence[str] | Mapping[str, Any] = (),
    columns: Mapping[str, str] | None = None,
    select: Any = None,
    suite: str | None = None,
    at: date | str | None = None,
    judge_model: Any = None,
    store: StoreLike = None,
    **options: Any,
) -> Run:
    """A run from outputs that were made elsewhere, at the time `at`.

    `scores` names columns that already hold scores, or gives each its `scale`, `pass_at` and `lower_is_better`.
    `select` picks one version's rows from a file that holds several. The options are those of `run`.
    """
    recording = load_recorded(source, columns=columns, scores=scores, select=select)
    header = {"name": name, "suite": suite, "at": at, "judge_model": judge_model}
    job = ingest_job(open_store(store), recording, graders, Options.of(options), **header)
    return Run(job.run(), job.store)

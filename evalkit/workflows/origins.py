"""Whether re-runs would try the application that a run tried. If not, their passes would dismiss a real regression."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from evalkit.engine.callees import Callee, as_target
from evalkit.fingerprints import current
from evalkit.records import digest
from evalkit.redaction import SECRET_NAME
from evalkit.store.results import RunInfo
from evalkit.targets.templates import read_prompt
from evalkit.workflows.provenance import provenance
from evalkit.workflows.running import Job

PROMPT_SUFFIXES = (".txt", ".md", ".j2", ".jinja", ".jinja2", ".prompt", ".yaml", ".yml")


@dataclass
class Origin:
    """What only this process knows of a run: the variables that its target names, and `arun`'s event loop."""

    environment: dict[str, str | None]
    loop: asyncio.AbstractEventLoop | None


origins: dict[str, Origin] = {}


def note_origin(job: Job, loop: asyncio.AbstractEventLoop | None = None) -> None:
    assert job.plan.target is not None
    names = [text for text in _texts(job.plan.target) if text.isidentifier() and not SECRET_NAME.search(text)]
    origins[job.info.id] = Origin({name: os.environ.get(name) for name in names}, loop)


def changed(info: RunInfo, target: Callee, last_call: datetime, *, same_process: bool) -> str | None:
    """What shows that `target` is no longer what it was, if anything does."""
    if as_target(target.function).fingerprint != info.target.get("fingerprint"):
        return "its code or settings differ"
    if origin := origins.get(info.outputs_id):
        for name, was in origin.environment.items():
            if os.environ.get(name) != was:
                return f"the environment variable {name} differs"
    config = current(target.spec.config)
    for file in target.spec.files:
        if not Path(file).is_file() or read_prompt(Path(file))[0] not in config.values():
            return f"{file} was edited"
    for file, text_hash in config.get("scripts", {}).items():
        if Path(file).is_file() and digest(Path(file).read_text(errors="replace")) != text_hash:
            return f"{file} was edited"
    if not same_process and info.commit_sha:
        here = provenance()
        if here["commit_sha"] != info.commit_sha or (here["dirty"] and not info.dirty):
            return f"this checkout is not as it was at commit {info.commit_sha[:7]}"
        if not here["dirty"] and not info.dirty:
            return None  # a fresh clone's files are all newer than the run
    # A plain function reads its prompt itself, so its fingerprint does not cover the file.
    prompts = [file for file in _texts(target) if file.endswith(PROMPT_SUFFIXES) and os.path.isfile(file)]
    return next((f"{file} was edited" for file in prompts if os.path.getmtime(file) > last_call.timestamp()), None)


def _texts(target: Callee) -> Iterator[str]:
    """The texts and paths that a plain function holds or reads. Some may name a file or an environment variable."""
    called = inspect.unwrap(getattr(target.function, "func", target.function))
    method = called if inspect.isroutine(called) else type(called).__call__
    function = getattr(method, "__func__", method)
    if target.spec.kind == "function" and inspect.isfunction(function):
        values = [*function.__code__.co_consts, *(function.__defaults__ or ())]
        values += getattr(getattr(called, "__self__", called), "__dict__", {}).values()
        with suppress(ValueError):  # a variable of its closure is not assigned yet
            reads = inspect.getclosurevars(function)
            values += [*reads.globals.values(), *reads.nonlocals.values()]
        yield from (str(value) for value in values if issubclass(type(value), str | Path))

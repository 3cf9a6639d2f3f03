"""Whether re-runs would try the application that a run tried. If not, their passes would dismiss a real regression."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from evalkit.engine.callees import Callee, as_target
from evalkit.records import digest
from evalkit.redaction import SECRET_NAME
from evalkit.store.results import RunInfo
from evalkit.targets.templates import read_prompt
from evalkit.workflows.provenance import provenance
from evalkit.workflows.running import Job

PROMPT_SUFFIXES = (".txt", ".md", ".j2", ".jinja", ".jinja2", ".prompt", ".yaml", ".yml")
DEPTH, WIDTH = 3, 200  # of the objects that are searched for settings


@dataclass
class Origin:
    """What only this process knows of a run: its target's settings, and the event loop if `arun` made it."""

    settings: dict[str, Any]
    loop: asyncio.AbstractEventLoop | None = None


origins: dict[str, Origin] = {}


@contextmanager
def watching(job: Job, loop: asyncio.AbstractEventLoop | None = None) -> Iterator[None]:
    """A value that stays the same through a run is a setting. One that the run changes is a counter or a cache."""
    before = _values(job.plan.target)
    yield
    after = _values(job.plan.target)
    origins[job.info.id] = Origin({name: value for name, value in before.items() if after.get(name) == value}, loop)


def changed(info: RunInfo, target: Callee, last_call: datetime, *, same_process: bool) -> str | None:
    """What shows that `target` is no longer what it was, if anything does."""
    if as_target(target.function).fingerprint != info.target.get("fingerprint"):
        return "its code or settings differ"
    if origin := origins.get(info.outputs_id):
        values = _values(target)
        if name := next((name for name, was in origin.settings.items() if values.get(name) != was), None):
            return f"{name} has another value"
    for file in target.spec.files:
        if not Path(file).is_file() or read_prompt(Path(file))[0] not in target.spec.config.values():
            return f"{file} was edited"
    for file, text_hash in target.spec.config.get("scripts", {}).items():
        if Path(file).is_file() and digest(Path(file).read_text(errors="replace")) != text_hash:
            return f"{file} was edited"
    if not same_process and info.commit_sha:
        here = provenance()
        if here["commit_sha"] != info.commit_sha or (here["dirty"] and not info.dirty):
            return f"this checkout is not as it was at commit {info.commit_sha[:7]}"
        if not here["dirty"] and not info.dirty:
            return None  # a fresh clone's files are all newer than the run
    # A plain function reads its prompt itself, so its fingerprint does not cover the file.
    texts = [str(value) for value in _values(target, constants=True).values()]
    prompts = [file for file in texts if file.endswith(PROMPT_SUFFIXES) and os.path.isfile(file)]
    return next((f"{file} was edited" for file in prompts if os.path.getmtime(file) > last_call.timestamp()), None)


def _values(target: Callee | None, *, constants: bool = False) -> dict[str, Any]:
    """The plain values within a function's reach, in the objects and environment variables that it names."""
    if target is None or target.spec.kind != "function":
        return {}
    names, texts = _reach(target.function)
    found = dict(leaf for name, value in names.items() for leaf in _leaves(name, value, DEPTH))
    found |= {f"${text}": os.environ.get(text) for text in texts if text.isupper() and not SECRET_NAME.search(text)}
    return found | {repr(text): text for text in texts if constants}


def _reach(function: Callable[..., Any]) -> tuple[dict[str, Any], list[str]]:
    """What a function reads from outside itself, by name, and the texts that are written in it."""
    if isinstance(function, partial):
        names, texts = _reach(function.func)
        return names | {f"argument {i}": value for i, value in enumerate(function.args, 1)} | function.keywords, texts
    function = inspect.unwrap(function)
    bound: Any = function if inspect.isroutine(function) else function.__call__
    names, method = {"self": getattr(bound, "__self__", None)}, getattr(bound, "__func__", bound)
    if not inspect.isfunction(method):
        return names, []
    with suppress(ValueError):  # a variable of its closure is not assigned yet
        reads = inspect.getclosurevars(method)
        names |= {**reads.globals, **reads.nonlocals}
    names |= {f"default {i}": value for i, value in enumerate(method.__defaults__ or (), 1)}
    return names, [value for value in method.__code__.co_consts if isinstance(value, str)]


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Goes by `type` and past `__getattr__`, so that no lazy object of the user's is woken."""
    kind = type(value)
    if issubclass(kind, str | int | float | Path):
        if not (kind is str and SECRET_NAME.search(name.rpartition(".")[2])):  # a renewed key is no change
            yield name, value
        return
    with suppress(AttributeError):  # it has no attributes
        parts = value if kind is dict else object.__getattribute__(value, "__dict__")
        for key, part in list(parts.items()) if depth and len(parts) <= WIDTH else ():
            if type(key) is str and not key.startswith("_") and type(part) is not ModuleType:
                yield from _leaves(f"{name}.{key}", part, depth - 1)

"""Finds the run that a user means: by name, id, id prefix, `latest`, `baseline` or an exported file."""

from __future__ import annotations

import os
from pathlib import Path

from evalkit.errors import InputError, suggest
from evalkit.records import digest
from evalkit.store.exports import SUFFIXES, read_export
from evalkit.store.folder import Store
from evalkit.store.results import Results, RunInfo
from evalkit.workflows.baselines import baseline_for, current, no_baseline


def find(store: Store, wanted: str | os.PathLike[str], suite: str | None = None) -> Results:
    """Where several suites use a name, the run of `suite` is taken."""
    if wanted == "baseline":
        return _baseline(store, suite)
    path = Path(wanted)
    is_export = path.suffix.lower() in SUFFIXES
    info = None if isinstance(wanted, os.PathLike) else find_info(store, wanted, suite)
    if info:
        return store.read(info)
    if is_export and path.is_file():
        return read_export(path)
    if is_export or isinstance(wanted, os.PathLike):
        raise InputError(f"There is no exported run at {path.resolve()}. Check the path, or make it with --out.")
    raise unknown_run(store, wanted)


def _baseline(store: Store, suite: str | None) -> Results:
    """Where several suites or targets have one, the baseline of the newest run that has one is meant."""
    keys = [(approval.suite, approval.target_name) for approval in current(store, suite)]
    newest = ((info.suite, info.target_name) for info in map(store.info, reversed(store.entries())))
    key = next((key for key in newest if key in keys), keys[0]) if len(keys) > 1 else next(iter(keys), None)
    if key and (results := baseline_for(store, *key)):
        return results
    raise InputError(no_baseline(store, suite))


def find_info(store: Store, wanted: str, suite: str | None = None, *, finished: bool = True) -> RunInfo | None:
    """A name means its newest run that is finished (or, with `finished=False`, that is not), else its newest."""
    entries, name_hash = store.entries(), digest(wanted)
    best: tuple[tuple[bool, bool], RunInfo] | None = None
    for entry in reversed(entries):
        if entry.name_hash == name_hash:
            info = store.info(entry)
            fit = (suite in (None, info.suite), info.finished == finished)
            if all(fit):
                return info
            if best is None or fit > best[0]:
                best = (fit, info)
    if best:
        return best[1]
    if wanted == "latest":
        newest = (info for info in map(store.info, reversed(entries)) if suite in (None, info.suite))
        if (latest := next(newest, None)) or not entries:
            return latest
        suites = {info.suite for info in store.infos()}
        raise InputError(f"The suite {suite!r} has no run in {store}.{suggest(str(suite), suites)}")
    matches = [entry for entry in entries if wanted and entry.id.startswith(wanted)]
    if len(matches) > 1:
        ids = ", ".join(entry.id for entry in matches[:5])
        raise InputError(f"{len(matches)} run ids start with {wanted!r}, such as {ids}. Give more of the id.")
    return store.info(matches[0]) if matches else None


def unknown_run(store: Store, wanted: str) -> InputError:
    names = list(dict.fromkeys(store.info(entry).name for entry in store.entries()[:-201:-1]))
    if not names:
        return InputError(f"There is no run {wanted!r}: the store {store} is empty. Make a run, or name another store.")
    return InputError(
        f"There is no run {wanted!r} in {store}.{suggest(wanted, names)} "
        f"The newest are named {', '.join(names[:5])}; `evalkit runs` lists all."
    )

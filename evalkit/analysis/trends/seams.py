"""Where the golden set changed between two runs: how much is shared, and how far the change alone moved each mean."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import orjson

from evalkit.analysis.differences import PASS_RATE
from evalkit.analysis.rulers import rulers
from evalkit.analysis.scoreboard import split
from evalkit.analysis.tallies import Tally, average, tally
from evalkit.analysis.trends.series import ENOUGH
from evalkit.errors import StoreError
from evalkit.records import to_json
from evalkit.store.files import write_whole
from evalkit.store.folder import Store
from evalkit.store.results import Results, RunInfo

Shifts = dict[str, dict[str, float]]  # by category ("" is the whole set), then by metric


def case_value(case: Tally, metric: str) -> float | None:
    return average(case.evidence) if metric == PASS_RATE else case.mean(metric)


class Seams:
    """Measuring a seam reads both runs' tables. Runs never change, so the answer is kept in the store's cache."""

    def __init__(self, store: Store) -> None:
        self._store, self._path = store, store.cache_dir / "seams.json"
        self._unsaved = False

    @cached_property
    def _known(self) -> dict[str, Any]:
        try:
            return orjson.loads(self._path.read_bytes())
        except (OSError, orjson.JSONDecodeError):
            return {}

    def same_set(self, old: RunInfo, new: RunInfo) -> bool:
        # Fingerprints also differ for what is no part of the ruler, such as the passages in an ingested log.
        return old.dataset_fingerprint == new.dataset_fingerprint or self.shifts(old, new) is None

    def shifts(self, old: RunInfo, new: RunInfo) -> Shifts | None:
        """What to add to the old run's means to state them on the new run's set.

        It is empty if too few cases are shared, and None if the cases are the same.
        """
        key = f"{old.id}.{old.revision} {new.id}.{new.revision}"
        if key not in self._known:
            self._known[key] = _measure(self._store.read(old), self._store.read(new))
            self._unsaved = True
        return self._known[key]

    def save(self) -> None:
        if self._unsaved:
            self._unsaved = False
            with suppress(StoreError):  # a store that may only be read
                write_whole(self._path, to_json(self._known))


def _measure(old: Results, new: Results) -> Shifts | None:
    unlike, before, after = rulers(old, new), tally(old), tally(new)
    shared = (before.keys() & after.keys()) - {*unlike.edited, *unlike.other_input}
    if len(shared) < ENOUGH * max(len(before), len(after)):
        return {}
    kept = [i for i in after if i in shared]
    unmoved = [i for i in kept if before[i].category == after[i].category]
    if len(unmoved) == len(before) == len(after):
        return None

    def lifts(results: Results, cases: dict[str, Tally]) -> dict[tuple[str, str], float]:
        """How far the cases that only this run has raise each of its means."""
        whole = {"": list(cases.values())} | split(results, cases)
        common = {"": [cases[i] for i in kept]} | split(results, {i: cases[i] for i in unmoved})
        found = {}
        for name, part in common.items():
            for metric in (PASS_RATE, *unlike.alike):
                if (base := _mean(part, metric)) is not None:
                    found[name, metric] = (_mean(whole[name], metric) or 0.0) - base
        return found

    was, now = lifts(old, before), lifts(new, after)
    shifts: Shifts = {"": {}}
    for name, metric in was.keys() & now.keys():
        shifts.setdefault(name, {})[metric] = now[name, metric] - was[name, metric]
    return shifts


def _mean(cases: list[Tally], metric: str) -> float | None:
    return average([value for case in cases if (value := case_value(case, metric)) is not None])

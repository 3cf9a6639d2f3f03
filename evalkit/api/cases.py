"""The golden set: loading it, and keeping it alive."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from evalkit import datasets
from evalkit.api.runs import StoreLike
from evalkit.collector import collector_paused
from evalkit.datasets import checks, upkeep, versions
from evalkit.errors import InputError
from evalkit.store.folder import Store, open_store
from evalkit.store.results import PROVIDER_FAILURES
from evalkit.store.tables import case_row, pick
from evalkit.views import cases as present
from evalkit.views.blocks import Block
from evalkit.views.shown import Shown

PathLike = str | os.PathLike[str]
Columns = Mapping[str, str] | None
_FEWEST_RUNS, _MOST_RUNS = 3, 20  # from which a case is said to always pass or fail


class Dataset(Shown, datasets.Dataset):
    """A sequence of cases, with `.version`, `.sample(n)`, `.subset(ids)`, `.check()` and `.to_pandas()`."""

    def check(self, *, suite: str | None = None, store: StoreLike = None) -> CaseCheck:
        """The same as `check_cases`."""
        return check_cases(self, suite=suite, store=store)

    def _blocks(self) -> list[Block]:
        return present.dataset_blocks(self)

    def _summary(self) -> dict[str, Any]:
        return {"name": self.name, "version": self.version, "notices": self.notices, "cases": list(self)}


class _Result(Shown):
    def _summary(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class CaseCheck(_Result, checks.Check):
    """`.categories` counts cases. `.problems` each have a `level`, `kind`, `message` and `ids`. `.ok`: no error."""

    _dataset: Dataset

    def _blocks(self) -> list[Block]:
        return present.check_blocks(self, self._dataset)

    def _summary(self) -> dict[str, Any]:
        return {"ok": self.ok, **super()._summary()}


class AddedCase(_Result, upkeep.Addition):
    """`.case` as it was saved, and what was `.masked` in it."""

    def _blocks(self) -> list[Block]:
        return present.addition_blocks(self)


class FrozenCases(_Result, versions.Stamp):
    """The `.version`, `.date` and `.fingerprint` of the stamp."""

    def _blocks(self) -> list[Block]:
        return present.stamp_blocks(self)

    def _summary(self) -> dict[str, Any]:
        return vars(self) | {"cases": len(self.cases)}


class RetiredCase(_Result, versions.Retirement):
    """The `.id`, `.reason` and `.date`, and the `.case` as the file had it."""

    id: str

    def _blocks(self) -> list[Block]:
        return present.retirement_blocks(self.id, self)


class CaseDiff(_Result, versions.Changes):
    """Ids `.added` and `.removed`; by id, the fields `.changed` and the reasons of those `.retired`."""

    def _blocks(self) -> list[Block]:
        return present.changes_blocks(self)


class StaleCases(_Result, checks.Staleness):
    """`.cases`, oldest first, each with its `id`, `input` and the day when it was last `reviewed`."""

    def _blocks(self) -> list[Block]:
        return present.stale_blocks(self)


def load(source: Any, *, columns: Columns = None) -> Dataset:
    """Read a golden set from a file, a DataFrame, or a list of dicts, cases or plain inputs.

    Usual field names are recognised in English and Portuguese; `columns={"input": "Ticket"}` maps any other.
    """
    if isinstance(source, Dataset):
        return source
    shown = Dataset([])
    vars(shown).update(vars(datasets.load(source, columns=columns)))
    return shown


def check_cases(cases: Any, *, columns: Columns = None, suite: str | None = None, store: StoreLike = None) -> CaseCheck:
    """Counts per category, duplicates, missing references, edits to a frozen set, and cases that never vary."""
    dataset = load(cases, columns=columns)
    with collector_paused():
        check = checks.check(dataset)
    check.problems.extend(_unvarying(dataset, open_store(store), suite or dataset.name or "default"))
    result = CaseCheck(**vars(check))
    result._dataset = dataset
    return result


def _unvarying(dataset: Dataset, store: Store, suite: str) -> Iterator[checks.Problem]:
    """Only runs of a case as it now stands count, and grading the same outputs again is no new run."""
    runs = {info.outputs_id: info for info in store.infos() if info.suite == suite and info.finished}
    if len(runs) < _FEWEST_RUNS:
        return
    hashes = ("case_id", "input_hash", "context_hash", "reference_hash")
    current = {tuple(row[name] for name in hashes) for row in map(case_row, dataset)}
    verdicts: dict[str, dict[str, set[bool]]] = defaultdict(lambda: defaultdict(set))
    for info in list(runs.values())[-_MOST_RUNS:]:
        results = store.read(info)
        unchanged = {row[0] for row in pick(results.case_table, *hashes) if row in current}
        for case_id, passed, failure in pick(results.outputs, "case_id", "passed", "error_kind"):
            if case_id in unchanged and passed is not None and failure not in PROVIDER_FAILURES:
                verdicts[case_id][info.id].add(passed)
    seen = {case_id: set().union(*by.values()) for case_id, by in verdicts.items() if len(by) >= _FEWEST_RUNS}
    span = f"in the last {min(len(runs), _MOST_RUNS)} runs"
    if failed := [case_id for case_id, outcomes in seen.items() if outcomes == {False}]:
        message = f"Always failed {span}: the reference may be wrong, or the fault is still open."
        yield checks.Problem("warning", "always_failed", message, failed)
    if passed := [case_id for case_id, outcomes in seen.items() if outcomes == {True}]:
        message = f"Always passed {span}: they guard against regressions, and tell no versions apart."
        yield checks.Problem("note", "always_passed", message, passed)


def add_case(
    path: PathLike,
    input: Any,
    expected: Any = None,
    *,
    context: Any = None,
    category: str | None = None,
    source: str | None = None,
    id: str | None = None,
    mask: bool = True,
    columns: Columns = None,
    **fields: Any,
) -> AddedCase:
    """Append a case, with its source and today's date, and keep the file's format, field names, order and comments.

    E-mail addresses and phone, card and national id numbers are masked, unless `mask=False`.
    Further `fields`, such as `expected_terms=[...]`, are saved with the case.
    """
    given = {"id": id, "category": category, "input": input, "expected": expected, "context": context, **fields}
    return AddedCase(
        **vars(upkeep.add(_file(path), given | {"source": source or "manual"}, mask=mask, columns=columns))
    )


def retire_case(path: PathLike, id: str, reason: str, *, deleted: bool = False, columns: Columns = None) -> RetiredCase:
    """Take a case out of the file, for a reason that the gate accepts. The case is kept beside the file.

    A case with no id may be named by its place, such as `"row 14"`. `deleted` says that it is gone already.
    """
    case_id, retirement = upkeep.retire(_file(path), str(id), reason, columns=columns, deleted=deleted)
    retired = RetiredCase(**vars(retirement))
    retired.id = case_id
    return retired


def freeze_cases(path: PathLike, version: str | None = None, *, columns: Columns = None) -> FrozenCases:
    """Stamp a version, by default the next one, with today's date and the cases' fingerprint."""
    return FrozenCases(**vars(upkeep.freeze(_file(path), str(version) if version else None, columns=columns)))


def diff_cases(
    cases: Any, other: Any = None, *, old: str | None = None, new: str | None = None, columns: Columns = None
) -> CaseDiff:
    """What changed from `cases` to `other`; or in one file, from the frozen version `old` to `new`.

    `old` is by default the newest frozen version, and `new` the file as it is.
    """
    last = load(cases if other is None else other, columns=columns)
    if other is not None and (old or new):
        raise InputError("Compare two sets, or two versions of one file, and not both at once.")
    if other is not None:
        before, after = versions.stamp_of(load(cases, columns=columns)), versions.stamp_of(last)
    else:
        frozen = versions.read_versions(_file(last))
        before, after = frozen.named(old), frozen.named(new) if new else versions.stamp_of(last)
    return CaseDiff(**vars(versions.changes_between(before, after, last.retired)))


def stale_cases(cases: Any, *, days: int = 90, columns: Columns = None) -> StaleCases:
    """The cases that were neither added nor `reviewed` in the last `days`."""
    return StaleCases(**vars(checks.staleness(load(cases, columns=columns), days)))


def _file(source: Any) -> Path:
    path = source.path if isinstance(source, datasets.Dataset) else source
    if not isinstance(path, str | os.PathLike):
        raise InputError("This needs the set's file. Give its path.")
    return Path(path).expanduser()

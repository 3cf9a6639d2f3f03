"""A golden set in memory."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from evalkit.datasets.checks import Check, check
from evalkit.errors import InputError, suggest
from evalkit.records import UPKEEP_FIELDS, Case, digest, to_json

if TYPE_CHECKING:
    import pandas as pd


def hashed_id(given: Any, context: Any) -> str:
    return digest([given, context])[:12]


def content(case: Case) -> dict[str, Any]:
    """A case's fields, less its id, its empty ones, and those about its upkeep."""
    fields = {name: value for name, value in case.metadata.items() if name not in UPKEEP_FIELDS}
    fields.update(input=case.input, expected=case.expected, context=case.context, category=case.category)
    return {name: value for name, value in fields.items() if value is not None}


class Dataset(Sequence[Case]):
    """A sequence of cases. `cases[0]` and `cases["its id"]` give one; a slice gives a smaller set.

    A part of a set keeps the whole set's name, version and `all_ids`, so that a gate can tell a sample from a deletion.
    """

    def __init__(
        self,
        cases: Iterable[Case],
        *,
        name: str | None = None,
        version: str | None = None,
        path: Path | None = None,
        all_ids: Sequence[str] | None = None,
        retired: Mapping[str, str] | None = None,
        notices: Iterable[str] = (),
        dated: Any = None,
        places: tuple[str, Sequence[int]] | None = None,
    ) -> None:
        self._cases = list(cases)
        self.name = name
        self.declared_version = version
        self.path = path
        self.all_ids = [case.id for case in self._cases] if all_ids is None else list(all_ids)
        self.retired = dict(retired or {})
        self.notices = list(notices)
        self.dated = dated  # when the file says that the set was made, as written there
        self.places = places  # such as `line`, and the number of each of `all_ids`
        self.edited: str | None = None  # the notice that a frozen set was changed

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the cases, whatever their order and their file's format."""
        hashed = hashlib.blake2b(digest_size=8)
        for case in sorted(self._cases, key=lambda case: case.id):
            hashed.update(to_json([case.id, content(case)], sort_keys=True))
        return hashed.hexdigest()

    @property
    def version(self) -> str:
        return self.declared_version or self.fingerprint[:8]

    @cached_property
    def _by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self._cases}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {case_id: index for index, case_id in enumerate(self.all_ids)}

    def named(self, case_id: str) -> str:
        """A case's id, or its place where the id is a hash that stands nowhere in the file."""
        case = self[case_id]
        if self.places and case_id == hashed_id(case.input, case.context):
            return f"{self.places[0]} {self.places[1][self._positions[case_id]]}"
        return case_id

    def __len__(self) -> int:
        return len(self._cases)

    def __iter__(self) -> Iterator[Case]:
        return iter(self._cases)

    @overload
    def __getitem__(self, key: int | str) -> Case: ...
    @overload
    def __getitem__(self, key: slice) -> Dataset: ...
    def __getitem__(self, key: int | str | slice) -> Case | Dataset:
        if isinstance(key, str):
            if key not in self._by_id:
                raise InputError(f"{self.path or 'The set'} has no case {key!r}.{suggest(key, self._by_id)}")
            return self._by_id[key]
        return self._part(self._cases[key]) if isinstance(key, slice) else self._cases[key]

    def _part(self, cases: Iterable[Case]) -> Dataset:
        return type(self)(
            cases,
            name=self.name,
            version=self.version,
            path=self.path,
            all_ids=self.all_ids,
            retired=self.retired,
            notices=self.notices,
            dated=self.dated,
            places=self.places,
        )

    def subset(self, ids: Iterable[str]) -> Dataset:
        """The cases with these ids, in the set's order."""
        wanted = {self[str(case_id)].id for case_id in ([ids] if isinstance(ids, str) else ids)}
        return self._part(case for case in self._cases if case.id in wanted)

    def sample(self, n: int, *, seed: int = 0) -> Dataset:
        """`n` cases, with each category in proportion. The same seed draws the same cases."""
        if n < 1:
            raise InputError(f"A sample needs at least 1 case, not {n}.")
        groups = defaultdict(list)
        for case in sorted(self._cases, key=lambda case: digest([seed, case.id])):
            groups[case.category].append(case.id)
        ranked = []
        for category, ids in groups.items():
            # A random offset gives every case the same chance, also where categories outnumber the draws.
            offset = int(digest(["offset", seed, category]), 16) / 16**16
            ranked += [((rank + offset) / len(ids), case_id) for rank, case_id in enumerate(ids)]
        return self.subset(case_id for _, case_id in sorted(ranked)[:n])

    def check(self) -> Check:
        """Counts per category, duplicates, missing references and other faults of the set."""
        return check(self)

    def to_pandas(self) -> pd.DataFrame:
        """One row per case, with a column for each field of its metadata."""
        import pandas as pd

        first = ["id", "input", "expected", "context", "category"]
        rows = [{**dict.fromkeys(first), **case.metadata, **{n: getattr(case, n) for n in first}} for case in self]
        return pd.DataFrame(rows, columns=None if rows else first)

    def __repr__(self) -> str:
        return f"<Dataset {self.name or 'default'}, version {self.version}: {len(self):,} cases>"

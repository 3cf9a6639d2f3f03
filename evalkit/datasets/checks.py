"""What is wrong with a golden set, as far as its cases alone can tell."""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, Literal

from evalkit.datasets.cells import as_time
from evalkit.errors import InputError
from evalkit.records import GRADING_FIELDS, Case, as_text, is_conversation, to_json

if TYPE_CHECKING:
    import pandas as pd

    from evalkit.datasets.dataset import Dataset

ENOUGH_CASES = 30
ENOUGH_IN_CATEGORY = 5
_NEIGHBOURS = 3
_WORD = re.compile(r"\w+|[-+*/=<>](?= ?\d)")


@dataclass(frozen=True)
class Problem:
    level: Literal["error", "warning", "note"]
    kind: str
    message: str
    ids: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    """A set's counts per category and its problems. It is `ok` unless one of them is an error."""

    name: str
    version: str
    total: int
    categories: dict[str, int]
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        return all(problem.level != "error" for problem in self.problems)

    def to_pandas(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(map(vars, self.problems), columns=["level", "kind", "message", "ids"])


def check(dataset: Dataset) -> Check:
    counts = Counter(case.category or "(none)" for case in dataset)
    problems = [Problem("error", "edited", dataset.edited)] if dataset.edited else []
    problems += [Problem("warning", "file", notice) for notice in dataset.notices if notice != dataset.edited]
    if len(dataset) < ENOUGH_CASES:
        message = f"Fewer than {ENOUGH_CASES} cases give a weak signal: one moves the pass rate by"
        problems.append(Problem("warning", "too_few", f"{message} {100 / max(len(dataset), 1):.0f} points."))
    elif small := [category for category, count in counts.items() if count < ENOUGH_IN_CATEGORY]:
        message = f"Fewer than {ENOUGH_IN_CATEGORY} cases say little about a category: {', '.join(small[:12])}."
        problems.append(Problem("note", "small_category", message))
    if bare := [case.id for case in dataset if not _has_reference(case)]:
        message = "No reference, terms or rubric: only graders that need none can score these."
        problems.append(Problem("warning", "no_reference", message, bare))
    if dataset and dataset.named(dataset[0].id) != dataset[0].id:
        message = "With no ids, a reworded input is another case. Add an id column, or name yours: --column id=NAME."
        problems.append(Problem("note", "no_ids", message))
    alike = defaultdict(list)
    for case in dataset:
        alike[to_json([case.input, case.context], sort_keys=True)].append(case)
    for group in (group for group in alike.values() if len(group) > 1):
        differ = len({to_json(case.expected, sort_keys=True) for case in group}) > 1
        message = "The same input with different references." if differ else "The same input: it counts more than once."
        problems.append(Problem("warning", "duplicate", message, [case.id for case in group]))
    for ids in _near_duplicates(group[0] for group in alike.values()):
        problems.append(Problem("warning", "near_duplicate", "Nearly the same input.", ids))
    return Check(dataset.name or "default", dataset.version, len(dataset), dict(counts.most_common()), problems)


def _has_reference(case: Case) -> bool:
    return case.expected not in (None, []) or any(case.metadata.get(name) for name in GRADING_FIELDS)


def _near_duplicates(cases: Iterable[Case]) -> Iterator[list[str]]:
    comparable: dict[Any, dict[str, list[str]]] = defaultdict(dict)
    for case in cases:
        said = case.input
        if is_conversation(said):
            said = [turn.get("content") for turn in said if turn["role"] != "system"]
        words = _WORD.findall(as_text(said).casefold())
        # Another number or another context makes another question.
        comparable[to_json(case.context, sort_keys=True), *filterfalse(str.isalpha, words)][case.id] = words
    for texts in (texts for texts in comparable.values() if len(texts) > 1):
        groups: dict[str, list[str]] = {}
        for pair in _close_pairs(texts):
            small, large = sorted((groups.setdefault(case_id, [case_id]) for case_id in pair), key=len)
            if small is not large:
                large += small
                groups.update(dict.fromkeys(small, large))
        yield from sorted(sorted(ids) for case_id, ids in groups.items() if ids[0] == case_id)


def _close_pairs(texts: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
    """Compares each text with its neighbours in three sort orders, as comparing all pairs would take n² steps."""
    for order in (iter, reversed, sorted):
        keys = {case_id: " ".join(order(words)) for case_id, words in texts.items()}
        neighbours: deque[tuple[str, set[str]]] = deque(maxlen=_NEIGHBOURS)
        for case_id in sorted(keys, key=keys.__getitem__):
            own = set(keys[case_id].split())
            for other_id, other in neighbours:
                if _nearly_equal(own, other):
                    yield case_id, other_id
            neighbours.append((case_id, own))


def _nearly_equal(first: set[str], second: set[str]) -> bool:
    """The same words, but for a few that are added or spelled another way. `France` for `Spain` is another case."""
    shared = len(first & second)
    differing = len(first) + len(second) - 2 * shared
    if not shared or differing > 10 or differing > shared / 2 + 1:
        return False
    if shared in (len(first), len(second)):
        return differing <= shared / 4
    own, other = " ".join(sorted(first - second))[:200], " ".join(sorted(second - first))[:200]
    if own[0] != other[0]:  # a slip seldom hits the first letter, while `maternity` and `paternity` differ just there
        return False
    from rapidfuzz.fuzz import ratio

    return ratio(own, other) >= 75


@dataclass(frozen=True)
class Stale:
    id: str
    input: Any
    reviewed: date | None


@dataclass(frozen=True)
class Staleness:
    days: int
    total: int
    cases: list[Stale]


def staleness(dataset: Dataset, days: int) -> Staleness:
    """A case with no date of its own takes the set's. With neither, nothing says that it was ever reviewed."""
    stale, today = [], date.today()
    for case in dataset:
        own = [_day(case.metadata.get(name), f"Case {case.id!r}: {name}") for name in ("reviewed", "added")]
        reviewed = max(filter(None, own), default=None) or _day(dataset.dated, "The set's date")
        if reviewed is None or (today - reviewed).days > days:
            stale.append(Stale(case.id, case.input, reviewed))
    return Staleness(days, len(dataset), sorted(stale, key=lambda case: case.reviewed or date.min))


def _day(value: Any, place: str) -> date | None:
    try:
        return time.date() if (time := as_time(value)) else None
    except ValueError as error:
        raise InputError(f"{place} is {value!r}. {error}.") from None

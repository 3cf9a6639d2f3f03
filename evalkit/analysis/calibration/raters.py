"""Raters given as plain sequences of labels: reading them as people write them, and their agreement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalkit.analysis.calibration import concordance as core
from evalkit.analysis.findings import count
from evalkit.datasets.cells import as_label, as_number, as_verdict, is_missing
from evalkit.errors import InputError, suggest
from evalkit.stats.agreement import labels_needed


@dataclass
class Rated:
    """`grid` has a row for each rater, as they are compared. On a scale, `scores` has their numbers as given."""

    names: list[str]
    grid: np.ndarray
    classes: list[Any] | None
    scores: np.ndarray | None
    scale: core.Interval

    def pairs(self) -> core.Pairs:
        scores = None if self.scores is None else self.scores[[0, 0, 1]]
        return core.Pairs(self.grid[0], self.grid[1], self.classes, scores)

    def consensus(self) -> np.ndarray:
        rater, item = np.nonzero(~np.isnan(self.grid))
        return core.consensus(self.grid[rater, item], item, self.grid.shape[1])

    def shown(self, values: np.ndarray) -> list[Any]:
        return [None if x != x else self.classes[int(x)] if self.classes else x for x in values.tolist()]


def _is_absent(label: Any) -> bool:
    """None, NaN, or one of pandas' own missing values, told without importing pandas."""
    return label is None or type(label).__name__ == "NAType" or bool(label != label)


def _number(label: Any) -> float | None:
    try:
        return as_number(label)
    except ValueError:
        return None


def _folded(label: Any) -> str:
    return (as_label(label) or "").casefold()


def _meanings(
    seen: Counter[Any], classes: Sequence[Any] | None, scale: core.Interval
) -> tuple[dict[Any, float | None], list[Any] | None, str]:
    """Each spelling's number (None if it has none), the classes, and what a label should have been."""
    places = {_folded(name): float(place) for place, name in enumerate(classes or ())}
    given = [label for label in seen if not _is_absent(label) and (_folded(label) in places or not is_missing(label))]
    if classes:
        wanted = f"one of {', '.join(map(str, classes))}"
        return {label: places.get(_folded(label)) for label in given}, list(classes), wanted
    verdicts, numbers = {x: as_verdict(x) for x in given}, {x: _number(x) for x in given}
    if scale:
        inside = {label: x if x is not None and scale[0] <= x <= scale[1] else None for label, x in numbers.items()}
        return inside, None, f"a number from {scale[0]:g} to {scale[1]:g}"

    def most(labels: Any) -> bool:
        return 2 * sum(seen[label] for label in labels) > sum(seen[label] for label in given)

    # What most labels are decides how to read them, so that a slip is named and never becomes a class of its own.
    in_words = any(verdicts[x] is not None and numbers[x] is None for x in given)
    all_verdicts = all(verdicts[x] is not None for x in given if numbers[x] is not None)
    if not given or ((in_words or all_verdicts) and most(x for x in given if verdicts[x] is not None)):
        meanings = {x: None if verdict is None else float(verdict) for x, verdict in verdicts.items()}
        return meanings, core.VERDICTS, "a pass or a fail (yes or no, true or false, 1 or 0)"
    if most(x for x in given if numbers[x] is not None):
        return numbers, None, "a number, as most others are"
    spellings = {_folded(label): as_label(label) for label in sorted(given, key=seen.__getitem__)}
    return _meanings(seen, [spellings[name] for name in sorted(spellings)], None)


def read_raters(
    raters: Mapping[str, list[Any]], classes: Sequence[Any] | None, scale: core.Interval, pass_at: float | None
) -> Rated:
    if len({len(labels) for labels in raters.values()}) > 1:
        sizes = ", ".join(f"{name} has {len(labels):,}" for name, labels in raters.items())
        raise InputError(f"The raters' labels differ in number: {sizes}. Give one an item, with None for no label.")
    seen: Counter[Any] = Counter()
    for name, labels in raters.items():
        try:
            seen.update(labels)
        except TypeError:
            raise InputError(f"A label of {name} is a list or a dict. Give each item one word or number.") from None
    meanings, found, wanted = _meanings(seen, classes, scale)
    if unknown := {label for label, number in meanings.items() if number is None}:
        name, place, label = next((n, i, x) for n, xs in raters.items() for i, x in enumerate(xs, 1) if x in unknown)
        others = sum(seen[x] for x in unknown) - 1
        more = f"; so for {others:,} more" if others else ""
        hint = suggest(str(label), map(str, meanings.keys() - unknown))
        raise InputError(
            f"Label {place:,} of {name} is {label!r}, which is not {wanted}{more}.{hint} "
            "Correct it, leave it empty, or name every class with classes=."
        )
    grid = np.array([list(map(meanings.get, labels)) for labels in raters.values()], dtype=float)
    if found and pass_at is not None:
        raise InputError("pass_at applies to scores, and these labels are not on a scale. Give scale= if they are.")
    if found:
        return Rated(list(raters), grid, found, None, None)
    if pass_at is None:
        return Rated(list(raters), core.rounded(grid, scale), None, grid, scale)
    return Rated(list(raters), core.passes(grid, pass_at), core.VERDICTS, grid, scale)


def rater_agreement(rated: Rated, categories: list[Any] | None) -> core.Judged:
    """Two raters are a reference and a judge. More are peers."""
    two, total = len(rated.names) == 2, rated.grid.shape[1]

    def measure(rows: Any, draws: int = core.CATEGORY_DRAWS) -> core.Figures:
        if two:
            return core.figures(pairs.take(rows), rated.scale, draws)
        return core.pooled_figures(rated.grid[:, rows], rated.classes, draws)

    if categories is not None and len(categories) != total:
        raise InputError(f"There are {len(categories):,} categories for {total:,} items. Give one for each item.")
    pairs, names = rated.pairs(), {x: None if _is_absent(x) else as_label(x) for x in set(categories or ())}
    found = measure(slice(None), 20_000)
    needed = labels_needed(found.table) if found.n else None
    notes = [f"Left out for a missing label: {count(total - found.n, 'item')}."] if found.n < total else []
    if rated.scores is not None and not rated.classes:
        notes.append("Kappa asks for the very same score. To compare passes and fails, give pass_at=.")
    among = core.among(dict(zip(rated.names, rated.grid, strict=True)), rated.classes, rated.scores)
    parts = core.by_category([names[x] for x in categories or ()], measure)
    return core.Judged(found, core.sentence(found, needed, two), needed, notes, parts, among)

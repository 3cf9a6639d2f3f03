"""A judge against people: which labels count, the verdict, the corrected pass rate and the disagreements."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from evalkit.analysis.concordance import (
    MOST_RATERS,
    UNSETTLED,
    VERDICTS,
    Among,
    Figures,
    Pairs,
    among,
    consensus,
    figures,
    rounded,
    sentence,
    table_figures,
    tabulate,
)
from evalkit.analysis.findings import count
from evalkit.analysis.labelled import BY_SCORE, Item, Sample
from evalkit.analysis.standing import Corrected
from evalkit.datasets.cells import as_verdict
from evalkit.stats.agreement import labels_needed
from evalkit.stats.correction import MIN_LABELS, corrected_rate
from evalkit.store.tables import Row


def passes(scores: Any, mark: Any, lower_is_better: bool) -> np.ndarray:
    """1 or 0 for each score, and NaN where there is no score or no mark."""
    margin = (np.asarray(scores, dtype=float) - np.asarray(mark, dtype=float)) * (-1 if lower_is_better else 1)
    return np.where(np.isnan(margin), np.nan, margin >= -1e-9)


def _floats(values: Iterable[Any]) -> np.ndarray:
    return np.array(list(values), dtype=float)  # None becomes NaN


@dataclass
class Judged:
    """The verdict, with the figures behind it. `notes` accounts for every label that they leave out."""

    figures: Figures
    sentence: str
    labels_needed: int | None
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        return self.figures.verdict


class Check:
    """A sample as arrays with an entry for each item. Passes and fails are compared if the judge gives any."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.items, self.metric = sample, sample.items, sample.metric
        grades = [item.grade or (None, None) for item in self.items]
        self.scores, verdicts = _floats(grade[0] for grade in grades), _floats(grade[1] for grade in grades)
        self.graded = ~np.isnan(self.scores)
        self.classes = VERDICTS if self.metric.pass_at is not None or not np.isnan(verdicts).all() else None
        self.votes, self.of_item, self.voted, numbers = self._read_votes(second_looks=False)
        self.latest = self._agreed(second_looks=True)
        people = self._agreed(second_looks=False)
        people = np.where(np.isnan(people), self.latest, people)  # a second look may settle a tie
        judge, scores = verdicts, None
        if not np.isnan(numbers).all():
            scores = np.array([*_middles(numbers, self.of_item, len(self.items)), self.scores])
        if not self.classes and scores is not None:
            people, judge = rounded(scores[[0, 2]], self.metric.scale)
            self.latest = people
        self.pairs = Pairs(people, judge, self.classes, scores)
        readable = np.bincount(self.of_item, ~np.isnan(self.voted), len(self.items)) > 0
        self.tied, self.unreadable = readable & np.isnan(people), ~readable
        self.fair = np.array([item.fair for item in self.items], dtype=bool)
        self.tuned = np.array([item.key[0] in sample.tuned for item in self.items], dtype=bool)
        self.usable = self.pairs.known & ~self.tuned
        self.counted = self.usable & self.fair
        if self.counted.sum() < MIN_LABELS:  # picked labels then give the figures, but no verdict of their own
            self.counted = self.usable & (self.fair | ~self._by_score)

    @cached_property
    def _by_score(self) -> np.ndarray:
        return np.array([item.labels[0]["drawn"] in BY_SCORE for item in self.items], dtype=bool)

    def _read_votes(self, second_looks: bool) -> tuple[list[Row], np.ndarray, np.ndarray, np.ndarray]:
        """The labels, their items, each label as it is compared with the judge, and those on a scale as numbers."""
        by_item = [item.votes(second_looks) for item in self.items]
        votes = [vote for given in by_item for vote in given]
        of_item = np.repeat(np.arange(len(by_item)), [len(given) for given in by_item]).astype(int)
        values = _floats(as_verdict(vote["label"]) if vote["value"] is None else vote["value"] for vote in votes)
        on_scale = np.array([vote["kind"] == "scale" for vote in votes], dtype=bool)
        if self.metric.binary:  # the judge has no scale to read another number by
            return votes, of_item, np.where(np.isin(values, (0, 1)), values, np.nan), values * np.nan
        numbers = np.where(on_scale, values, np.nan)
        if not self.classes:
            return votes, of_item, numbers, numbers
        marks = self._marks[of_item] if on_scale.any() else np.nan
        return votes, of_item, np.where(on_scale, passes(values, marks, self.metric.lower_is_better), values), numbers

    @cached_property
    def _marks(self) -> np.ndarray:
        """What a person's score must reach on each item, as a case may have a pass mark of its own."""
        name, usual = f"min_{self.metric.name}", self.sample.people_mark
        texts = self.column("metadata")
        own = (orjson.loads(text).get(name) if "min_" in text else None for text in texts)
        return _floats(usual if mark is None else mark for mark in own)

    def _agreed(self, second_looks: bool) -> np.ndarray:
        of_item, voted = self.of_item, self.voted
        if second_looks and any(len(item.labels) > 1 for item in self.items):
            _, of_item, voted, _ = self._read_votes(second_looks=True)
        known = ~np.isnan(voted)
        return consensus(voted[known], of_item[known], len(self.items))

    def column(self, name: str, rows: Iterable[int] | None = None) -> list[Any]:
        """A column of the items' outputs, from whichever run each is in."""
        items = self.items if rows is None else [self.items[row] for row in rows]
        sources = {id(item.source): item.source for item in items}
        columns = {key: source.outputs.column(name).to_pylist() for key, source in sources.items()}
        return [columns[id(item.source)][item.row] for item in items]

    def judged(self, brief: bool = False) -> Judged:
        pairs = self.pairs.take(self.counted)
        found = figures(replace(pairs, scores=None) if brief else pairs, self.metric.scale)
        picked = int((self.counted & ~self.fair).sum())
        if picked and not self._holds_for_the_rest(found):
            found.verdict, needed = UNSETTLED, None
            words = (
                f"Not enough labels: it agrees with people on {found.agreement:.0%} of {count(found.n, 'item')}, but "
                f"{picked:,} of them were not drawn at random, so they may not be typical. Label about 50 drawn at "
                "random or, if these were, add them again with random=True."
            )
        else:
            needed = labels_needed(found.table) if found.n else None
            words = sentence(found, needed)
        return Judged(found, words, needed, self._notes())

    def _holds_for_the_rest(self, found: Figures) -> bool:
        """Whether the verdict would be the same whatever people said of the run's outputs that are not counted."""
        if not found.binary or found.verdict == UNSETTLED:
            return False
        here = np.array([item.key in self.sample.here for item in self.items], dtype=bool) & self.counted
        table, _ = tabulate(self.pairs.people[here], self.pairs.judge[here], VERDICTS)
        verdicts = [grade[1] for rows in self.sample.here.values() if (grade := self.sample.grades[rows[0]])]
        rest = np.diag(np.maximum(0, [verdicts.count(True), verdicts.count(False)] - table.sum(axis=0)))
        extreme = table + (rest[::-1] if found.verdict == "trusted" else rest)
        return bool(verdicts) and table_figures(extreme, found.classes).verdict == found.verdict

    def _notes(self) -> list[str]:
        left = ~self.counted
        reasons = {
            "helped to tune this judge": self.tuned,
            "have no score from this judge": ~self.graded,
            "have labels that cannot be set against its scores": self.unreadable,
            "split the annotators evenly": self.tied,
            "were not drawn at random": ~self.fair,
            "have no verdict from this judge": left,
        }
        parts = []
        for reason, rows in reasons.items():
            parts += [f"{n:,} that {reason}"] if (n := int((left & rows).sum())) else []
            left = left & ~rows
        notes = [f"Labelled outputs left out: {'; '.join(parts)}."] if parts else []
        if changed := int((self.counted & (self.latest != self.pairs.people)).sum()):
            notes.append(
                f"A second look changed {count(changed, 'label')}. The figures keep the first: looking again only "
                "where the judge objects would flatter it."
            )
        if away := sum(
            item.key not in self.sample.here for item, kept in zip(self.items, self.counted, strict=True) if kept
        ):
            notes.append(f"The figures include {count(away, 'labelled output')} of the suite's other runs.")
        return notes

    def corrected(self) -> Corrected | None:
        """The run's pass rate by this metric as people would have it, from labels drawn at random from this run."""
        info, here, grades = self.sample.results.info, self.sample.here, self.sample.grades
        verdicts = [grade[1] for grade in grades if grade and grade[1] is not None]
        if not verdicts:
            return None
        labelled = {item.key for item in self.items}
        census = all(key in labelled or not any(grades[row] for row in rows) for key, rows in here.items())
        ids = (info.id, info.outputs_id)

        def drawn_here(item: Item) -> bool:
            return census or any(label["drawn"] == "random" and label["run_id"] in ids for label in item.labels)

        # An answer that several trials gave weighs as much as they do.
        weights = _floats(len(here.get(item.key, ())) if drawn_here(item) else 0 for item in self.items) * self.usable
        if (n := int(np.count_nonzero(weights))) < MIN_LABELS:
            return None
        weights *= min(weights.sum() / (weights**2).sum(), n / weights.sum())
        groups: list[Any] = []
        for verdict in (1, 0):
            stratum = weights * (self.pairs.judge == verdict)
            groups.append((float((stratum * (self.pairs.people == 1)).sum()), float(stratum.sum())))
        own, cases = sum(verdicts) / len(verdicts), len({key[0] for key, rows in here.items() if grades[rows[0]]}) or 1
        value, low, high = corrected_rate((own * cases, cases), *groups)
        guessed = "passes" if own > 0 and not groups[0][1] else "fails" if own < 1 and not groups[1][1] else None
        return Corrected(value, low, high, own, n, len(verdicts), guessed)

    def people(self) -> Among | None:
        """The annotators' agreement with one another, on the outputs that the judge is scored on or that split them."""
        if len(self.votes) == len(self.items):
            return None
        names, rater, sizes = np.unique([v["annotator"] for v in self.votes], return_inverse=True, return_counts=True)
        grids = {str(names[place]): rater == place for place in sorted(np.argsort(-sizes)[:MOST_RATERS])}
        left_out = ~(self.counted | self.tied)

        def spread(values: np.ndarray) -> dict[str, np.ndarray]:
            raters = {name: np.full(len(self.items), np.nan) for name in grids}
            for name, theirs in grids.items():
                raters[name][self.of_item[theirs]] = values[theirs]
                raters[name][left_out] = np.nan
            return raters

        found = among(spread(self.voted), self.classes)
        numbers = self._read_votes(False)[3] if found and self.classes and self.pairs.scores is not None else None
        if found and numbers is not None and (scaled := among(spread(numbers), None)):
            found.alphas = scaled.alphas
        return found

    def disagreeing(self) -> np.ndarray:
        """The items on which the judge and the people's latest word differ, however they were drawn."""
        return np.flatnonzero(self.pairs.known & (self.latest != self.pairs.judge) & ~np.isnan(self.latest))

    def table(self, rows: Iterable[int]) -> dict[str, list[Any]]:
        """These items for a person to read: the output, the judge's reason and the people's notes."""
        rows = [int(row) for row in rows]
        items = [self.items[row] for row in rows]
        reasons = {key: run.scores.column("reason") for key, run in {id(i.source): i.source for i in items}.items()}
        found = {"id": [item.key[0] for item in items]}
        found |= {name: self.column(name, rows) for name in ("category", "input", "expected", "output")}
        given = [item.grade[2] if item.grade else None for item in items]
        votes = [item.votes(second_looks=True) for item in items]
        return found | {
            "people": [self._shown(self.latest[row]) for row in rows],
            "judge": [self._shown(self.pairs.judge[row]) for row in rows],
            "score": self.scores[rows].tolist(),
            "reason": [
                reasons[id(i.source)][x].as_py() if isinstance(x, int) else x for i, x in zip(items, given, strict=True)
            ],
            "labels": [", ".join(f"{vote['annotator']}: {vote['label']}" for vote in each) for each in votes],
            "note": ["; ".join(vote["note"] for vote in each if vote["note"]) or None for each in votes],
            "run_id": [item.source.info.id for item in items],
            "output_hash": [item.key[2] for item in items],
        }

    def _shown(self, value: float) -> str | None:
        return None if np.isnan(value) else VERDICTS[int(value)] if self.classes else f"{value:g}"


def _middles(numbers: np.ndarray, of_item: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The median and the mean of each item's numbers."""
    known = ~np.isnan(numbers)
    numbers, of_item = numbers[known], of_item[known]
    ordered, sizes = numbers[np.lexsort((numbers, of_item))], np.bincount(of_item, minlength=n)
    starts, has = (np.cumsum(sizes) - sizes)[sizes > 0], sizes > 0
    median, mean = np.full((2, n), np.nan)
    median[has] = (ordered[starts + (sizes[has] - 1) // 2] + ordered[starts + sizes[has] // 2]) / 2
    mean[has] = np.bincount(of_item, numbers, n)[has] / sizes[has]
    return median, mean

"""A judge against people: which labels count, the verdict, the corrected pass rate and the disagreements."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from evalkit.analysis.calibration import concordance as core
from evalkit.analysis.calibration.concordance import UNSETTLED, VERDICTS, Among, Figures, Judged, Pairs, passes
from evalkit.analysis.calibration.labelled import BY_SCORE, Sample, rescaled, same_scale
from evalkit.analysis.calibration.standing import Corrected
from evalkit.analysis.findings import count, some
from evalkit.datasets.cells import as_verdict
from evalkit.stats.agreement import labels_needed
from evalkit.stats.correction import MIN_LABELS, corrected_rate
from evalkit.store.tables import Row


def _floats(values: Iterable[Any]) -> np.ndarray:
    return np.array(list(values), dtype=float)  # None becomes NaN


class Check:
    """A sample as arrays with an entry for each item. Passes and fails are compared if the judge gives any."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.items, self.metric = sample, sample.items, sample.metric
        grades = [item.grade or (None, None) for item in self.items]
        self.scores, verdicts = _floats(grade[0] for grade in grades), _floats(grade[1] for grade in grades)
        self.graded = ~np.isnan(self.scores)
        self.classes = VERDICTS if self.metric.pass_at is not None or not np.isnan(verdicts).all() else None
        self.votes, self.of_item, self.voted, self.numbers = self._read_votes(second_looks=False)
        people = self.latest = self._agreed(self.of_item, self.voted)
        if len(self.votes) < sum(len(item.labels) for item in self.items):
            self.latest = self._agreed(*self._read_votes(second_looks=True)[1:3])
        people = np.where(np.isnan(people), self.latest, people)  # a second look may settle a tie
        judge, scores = verdicts, None
        if not np.isnan(self.numbers).all():
            scores = np.array([*_middles(self.numbers, self.of_item, len(self.items)), self.scores])
        if not self.classes and scores is not None:
            people, judge = core.rounded(scores[[0, 2]], self.metric.scale)
            self.latest = people
        self.pairs = Pairs(people, judge, self.classes, scores)
        readable = np.bincount(self.of_item, ~np.isnan(self.voted), len(self.items)) > 0
        self.tied, self.unreadable = readable & np.isnan(people), ~readable
        self.fair = np.array([item.fair for item in self.items], dtype=bool)
        self.tuned = np.array([item.key[0] in sample.tuned for item in self.items], dtype=bool)
        self.usable = ~np.isnan(judge) & readable & ~self.tuned
        self.unclear = ~np.isnan(judge) & ~readable & ~self.tuned & self.fair  # such as the class "partly"
        self.sampled = self.usable & self.fair
        if self.sampled.sum() < MIN_LABELS:  # picked labels then give the figures, but no verdict of their own
            self.sampled = self.usable & (self.fair | ~self._by_score)
        self.counted = self.sampled & ~self.tied

    @cached_property
    def _here(self) -> np.ndarray:
        results, here = self.sample.results, self.sample.here
        return np.array([item.source is results or item.key in here for item in self.items], dtype=bool)

    @cached_property
    def _by_score(self) -> np.ndarray:
        return np.array([item.labels[0]["drawn"] in BY_SCORE for item in self.items], dtype=bool)

    def _read_votes(self, second_looks: bool) -> tuple[list[Row], np.ndarray, np.ndarray, np.ndarray]:
        """The labels, their items, each label as it is compared with the judge, and those on a scale as numbers."""
        by_item = [item.votes(second_looks) for item in self.items]
        votes = [vote for given in by_item for vote in given]
        of_item = np.repeat(np.arange(len(by_item)), [len(given) for given in by_item]).astype(int)
        verdicts = _floats(map(self._verdict, votes))
        numbers = _floats(self._number(vote) if vote["kind"] == "scale" else None for vote in votes)
        if self.classes and not np.isnan(numbers).all():
            by_mark = passes(numbers, self._marks[of_item], self.metric.lower_is_better)
            verdicts = np.where(np.isnan(verdicts), by_mark, verdicts)
        return votes, of_item, verdicts if self.classes else numbers, numbers

    def _verdict(self, vote: Row) -> float | None:
        """A label's own pass or fail. A score on the judge's scale has none, as it follows the judge's pass mark."""
        if vote["kind"] != "scale":
            return as_verdict(vote["label"]) if vote["value"] is None else vote["value"]
        follows = not self.metric.binary and same_scale(vote["scale"], self.metric.scale)
        return None if follows else vote["passed"]

    def _number(self, vote: Row) -> float | None:
        """A person's score on the judge's scale, if the two can be set side by side."""
        (low, high), mark = vote["scale"], self.metric.pass_at
        if self.metric.binary or (not self.metric.scale and mark is not None and not low <= mark <= high):
            return None
        return rescaled(vote["value"], vote["scale"], self.metric.scale)

    @cached_property
    def _marks(self) -> np.ndarray:
        """What a person's score must reach on each item, as a case may have a pass mark of its own."""
        name, usual = f"min_{self.metric.name}", self.sample.people_mark
        texts = self.column("metadata")
        own = (orjson.loads(text).get(name) if "min_" in text else None for text in texts)
        return _floats(usual if mark is None else mark for mark in own)

    def _agreed(self, of_item: np.ndarray, voted: np.ndarray) -> np.ndarray:
        known = ~np.isnan(voted)
        return core.consensus(voted[known], of_item[known], len(self.items))

    def column(self, name: str, rows: Iterable[int] | None = None) -> list[Any]:
        """A column of the items' outputs, from whichever run each is in."""
        items = self.items if rows is None else [self.items[row] for row in rows]
        sources = {id(item.source): item.source for item in items}
        if len(items) < 100:
            return [item.source.outputs.column(name)[item.row].as_py() for item in items]
        columns = {key: source.outputs.column(name).to_pylist() for key, source in sources.items()}
        return [columns[id(item.source)][item.row] for item in items]

    def unclear_labels(self) -> str:
        """The labels that are neither a pass, a fail nor a score that the judge's can be set against."""
        items = (self.items[row] for row in np.flatnonzero(self.unreadable))
        return some(sorted({vote["label"] for item in items for vote in item.votes()}))

    def _doubt(self, found: Figures) -> str | None:
        """Why these figures cannot settle the verdict, whatever their interval."""
        if (picked := int((self.counted & ~self.fair).sum())) and not self._holds_for_the_rest(found):
            return (
                f"{picked:,} of them were not drawn at random, so they may not be typical. Label about 50 drawn at "
                "random or, if these were, add them again with random=True"
            )
        if found.verdict != "trusted" or not found.binary:
            return None
        # What people could not settle is the hard part, and leaving it out flatters a judge.
        ties, unclear = (self._by_verdict(rows) for rows in (self.sampled & self.tied, self.unclear))
        table = np.array(found.table) + ties / 2  # each as half a pass and half a fail
        if ties.any() and core.table_figures(table, found.classes).verdict != "trusted":
            return f"that leaves out {ties.sum():,} hard ones on which the annotators split. Have a third settle those"
        if unclear.any() and core.table_figures(table + np.diag(unclear)[::-1], found.classes).verdict != "trusted":
            return f"that leaves out {unclear.sum():,} labelled {self.unclear_labels()}. Label those as pass or fail"
        return None

    def _by_verdict(self, rows: np.ndarray) -> np.ndarray:
        """How many of these the judge passed, and how many it failed."""
        return np.array([(self.pairs.judge[rows] == verdict).sum() for verdict in (1, 0)])

    def judged(self, brief: bool = False) -> Judged:
        pairs = self.pairs.take(self.sampled)  # a tie has no verdict, but its scores count
        found = core.figures(replace(pairs, scores=None) if brief else pairs, self.metric.scale)
        if doubt := self._doubt(found):
            found.verdict, needed = UNSETTLED, None
            seen = f"{found.agreement:.0%} of {count(found.n, 'item')}"
            words = f"Not enough labels: it agrees with the labels on {seen}, but {doubt}."
        else:
            needed = labels_needed(found.table) if found.n else None
            words = core.sentence(found, needed)
        if brief:
            return Judged(found, words, needed)
        scale = self.metric.scale
        names = self.column("category", np.flatnonzero(self.sampled).tolist())
        parts = core.by_category(names, lambda rows: core.figures(pairs.take(rows), scale, core.CATEGORY_DRAWS))
        for part in parts.values() if doubt else ():
            part.verdict = UNSETTLED
        return Judged(found, words, needed, self._notes(), parts, self.people())

    def _holds_for_the_rest(self, found: Figures) -> bool:
        """Whether the verdict would be the same whatever people said of the run's outputs that are not counted."""
        if not found.binary or found.verdict == UNSETTLED:
            return False
        here = self._here & self.counted
        table, _ = core.tabulate(self.pairs.people[here], self.pairs.judge[here], VERDICTS)
        verdicts = [grade[1] for rows in self.sample.here.values() if (grade := self.sample.grades[rows[0]])]
        rest = np.diag(np.maximum(0, [verdicts.count(True), verdicts.count(False)] - table.sum(axis=0)))
        extreme = table + (rest[::-1] if found.verdict == "trusted" else rest)
        return bool(verdicts) and core.table_figures(extreme, found.classes).verdict == found.verdict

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
            if n := int((left & rows).sum()):
                parts.append(f"{n:,} that {reason}")
            left = left & ~rows
        notes = [f"Labelled outputs left out: {'; '.join(parts)}."] if parts else []
        if self.unclear.any():
            notes.append(f"A corrected pass rate needs a pass or a fail in place of {self.unclear_labels()}.")
        if changed := int((self.counted & (self.latest != self.pairs.people)).sum()):
            notes.append(
                f"A second look changed {count(changed, 'label')}. The figures keep the first: looking again only "
                "where the judge objects would flatter it."
            )
        if away := int((self.counted & ~self._here).sum()):
            notes.append(f"The figures include {count(away, 'labelled output')} of the suite's other runs.")
        return notes

    def corrected(self) -> Corrected | None:
        """The run's pass rate by this metric as people would have it, from labels drawn at random from this run."""
        info, here, grades = self.sample.results.info, self.sample.here, self.sample.grades
        verdicts = [grade[1] for grade in grades if grade and grade[1] is not None]
        if not verdicts:
            return None
        ids, census = (info.id, info.outputs_id), self.sample.census
        if not census:
            drawn = (any(x["drawn"] == "random" and x["run_id"] in ids for x in item.labels) for item in self.items)
            weights = _floats(drawn) * self._here
        elif info.repeats == 1:
            weights = self._here.astype(float)
        elif census is here:  # an answer that several trials gave weighs as much as they do
            weights = _floats(len(here.get(item.key, ())) / info.repeats for item in self.items)
        else:
            weights = _floats(item.key in census for item in self.items)
        if weights[self.unclear].any():  # the rest would be no random sample
            return None
        weights *= self.usable
        if (n := int(np.count_nonzero(weights))) < MIN_LABELS:
            return None
        groups: list[Any] = []  # in which a tie is half a pass
        for verdict in (1, 0):
            stratum = weights * (self.pairs.judge == verdict)
            groups.append((float((stratum * np.nan_to_num(self.pairs.people, nan=0.5)).sum()), float(stratum.sum())))
        own, cases = sum(verdicts) / len(verdicts), len(verdicts)
        if info.repeats > 1:
            cases = len({key[0] for key, rows in here.items() if grades[rows[0]]}) or 1
        value, low, high = corrected_rate((own * cases, cases), *groups)
        guessed = "passes" if own > 0 and not groups[0][1] else "fails" if own < 1 and not groups[1][1] else None
        return Corrected(value, low, high, own, n, len(verdicts), guessed)

    @property
    def reference(self) -> str:
        """Who gave the labels."""
        names = {vote["annotator"] for vote in self.votes}
        return names.pop() if len(names) == 1 else "people"

    def people(self) -> Among | None:
        """The annotators' agreement with one another, on the outputs that the judge is scored on or that split them."""
        if len(self.votes) == len(self.items):
            return None
        names, rater, sizes = np.unique([v["annotator"] for v in self.votes], return_inverse=True, return_counts=True)
        grids = {str(names[place]): rater == place for place in sorted(np.argsort(-sizes)[: core.MOST_RATERS])}
        left_out = ~self.sampled

        def spread(values: np.ndarray) -> dict[str, np.ndarray]:
            raters = {name: np.full(len(self.items), np.nan) for name in grids}
            for name, theirs in grids.items():
                raters[name][self.of_item[theirs]] = values[theirs]
                raters[name][left_out] = np.nan
            return raters

        scores = None if self.pairs.scores is None else np.array(list(spread(self.numbers).values()))
        return core.among(spread(self.voted), self.classes, scores)

    def disagreeing(self) -> np.ndarray:
        """The items on which the judge and the people's latest word differ, however they were drawn."""
        return np.flatnonzero(self.pairs.known & (self.latest != self.pairs.judge) & ~np.isnan(self.latest))

    def table(self, rows: Iterable[int]) -> dict[str, list[Any]]:
        """These items for a person to read: the output, the judge's reason and the people's notes."""
        rows = [int(row) for row in rows]
        items = [self.items[row] for row in rows]
        found = {"id": [item.key[0] for item in items]}
        found |= {name: self.column(name, rows) for name in ("category", "input", "expected", "output")}
        votes = [item.votes(second_looks=True) for item in items]
        return found | {
            "people": [self._shown(self.latest[row]) for row in rows],
            "judge": [self._shown(self.pairs.judge[row]) for row in rows],
            "score": self.scores[rows].tolist(),
            "reason": [item.reason() for item in items],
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

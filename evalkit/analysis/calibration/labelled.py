"""Gathers a suite's labelled outputs with one judge's scores of them, and says what each label may be used for.

A label is *fair* when nothing about the output decided that it was labelled: it was drawn at random, or every output
of its run was labelled. Only fair labels say how good a judge is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from evalkit.records import Metric
from evalkit.store.folder import Store
from evalkit.store.labels import label_records
from evalkit.store.results import Results
from evalkit.store.tables import Row, pick

Key = tuple[str, str, str]  # a case's id, and the hashes of its input and of the output
Grade = tuple[float, bool | None, int | str | None]  # a value, its verdict, and the reason or its row among the scores
History = dict[Key, list[Row]]
CHECKS = "calibrations"
_key = itemgetter("case_id", "input_hash", "output_hash")
BY_SCORE = ("disagreements", "failures")  # the queues that choose outputs by what a judge said


@dataclass(slots=True)
class Item:
    """One labelled output: row `row` of the outputs of `source`."""

    key: Key
    labels: list[Row]  # oldest first
    source: Results
    row: int
    grade: Grade | None
    fair: bool

    def output(self) -> Row:
        return self.source.outputs.slice(self.row, 1).to_pylist()[0]

    def reason(self) -> str | None:
        given = self.grade and self.grade[2]
        return self.source.scores.column("reason")[given].as_py() if isinstance(given, int) else given or None

    def votes(self, second_looks: bool = False) -> Collection[Row]:
        """Each annotator's last label. Looking again only where the judge objects flatters it, so that is apart."""
        if len(self.labels) == 1:
            return self.labels
        if second_looks:
            return {label["annotator"]: label for label in self.labels}.values()
        drew = {label["annotator"] for label in self.labels if label["drawn"] == "random"}
        first = (
            label
            for label in self.labels
            if label["drawn"] == "random" or (label["drawn"] == "picked" and label["annotator"] not in drew)
        )
        return {label["annotator"]: label for label in first}.values() or self.votes(second_looks=True)


@dataclass
class Sample:
    """All that is known of one judge on one suite. `here` has the rows of the outputs of `results`, the run in view."""

    results: Results
    metric: Metric
    labels: str  # the metric that the labels were given for
    items: list[Item]
    here: dict[Key, list[int]]
    grades: list[Grade | None]  # for each row of the run
    census: Collection[Key]  # the run's outputs, if all of them were labelled
    people_mark: float | None  # what a person's score must reach to be a pass
    tuned: set[str] = field(default_factory=set)  # cases that shaped the judge, on which it is never scored
    stored: dict[Key, Grade] = field(default_factory=dict)  # by earlier checks
    checked: bool = False
    unchecked: bool = False  # the judge may be newer than its labels, and was never checked against them


def same_scale(one: Sequence[float] | None, other: Sequence[float] | None) -> bool:
    """Whether a score means the same on both, as far as is known. 4 of 5 does, whether a scale starts at 0 or at 1."""
    if not one or not other:
        return True
    return one[1] == other[1] and (one[0] == other[0] or {one[0], other[0]} == {0, 1})


def rescaled(value: float, one: Sequence[float] | None, other: Sequence[float] | None) -> float:
    """A score on `one` scale, at the same place on the `other`."""
    if not one or not other or same_scale(one, other):
        return value
    return round(other[0] + (value - one[0]) / (one[1] - one[0]) * (other[1] - other[0]), 9)


def judgements(store: Store) -> dict[str, History]:
    """Every judgement that was not taken back, by metric and output. A replaced one still says how it was drawn."""
    found: dict[str, History] = defaultdict(dict)
    for label in label_records(store):
        if label["undone"] or label["other_hash"] is not None:  # the latter is a preference between two outputs
            continue
        history = found[label["metric"]]
        if label["kind"] != "note":
            history.setdefault(_key(label), []).append(label)
            continue
        for earlier in history.get(_key(label), ()):
            if earlier["annotator"] == label["annotator"]:
                earlier["note"] = label["note"]
    return {metric: history for metric, history in found.items() if history}


def output_rows(results: Results) -> dict[Key, list[int]]:
    rows: dict[Any, list[int]] = {}
    for row, key in enumerate(pick(results.outputs, "case_id", "input_hash", "output_hash")):
        if key[2] is not None:
            rows.setdefault(key, []).append(row)
    return rows


def grades_of(results: Results, name: str) -> list[Grade | None]:
    """A metric's score of each output, from a table that has one score for each output and metric."""
    place, width = list(results.info.metrics).index(name), len(results.info.metrics)
    values, verdicts = (results.scores.column(c).to_pylist()[place::width] for c in ("value", "passed"))
    scores = zip(values, verdicts, range(place, results.scores.num_rows, width), strict=True)
    return [None if score[0] is None else score for score in scores]


def _first(grades: list[Grade | None], rows: Iterable[int]) -> Grade | None:
    for row in rows:
        if grades[row]:
            return grades[row]
    return None


def same_judge(results: Results, metric: Metric) -> bool:
    other = results.info.metrics.get(metric.name)
    return other is not None and other.fingerprint == metric.fingerprint and metric.source != "recorded"


def _census(results: Results, history: History, rows: dict[Key, list[int]], grades: Any) -> Collection[Key]:
    """A run's outputs if people labelled all that were scored, else its first trials' if they labelled all those."""

    def labelled(keys: Iterable[Key]) -> bool:
        return all(key in history or (grades and not _first(grades, rows[key])) for key in keys)

    if rows.keys() <= history.keys() or labelled(rows):
        return rows
    trials = results.outputs.column("trial").to_pylist() if results.info.repeats > 1 else None
    firsts = {key for key, at in rows.items() if not trials[at[0]]} if trials else set()
    return firsts if labelled(firsts) else ()


def _drawn_at_random(labels: list[Row]) -> bool:
    return labels[0]["drawn"] == "random" or any(label["drawn"] == "random" for label in labels[1:])


def _labelled_runs(store: Store, results: Results, history: History, here: Collection[Key]) -> Iterator[Results]:
    """The other runs in which people labelled an output that this run gave too, or any output of its suite."""
    own, suite = results.info.id, results.info.suite
    ids = {
        label["run_id"]
        for key, given in history.items()
        for label in given
        if label["run_id"] != own and (label["suite"] == suite or key in here)
    }
    return (store.read(store.info(entry)) for entry in (store.entries() if ids else ()) if entry.id in ids)


def gather(store: Store, results: Results, metric: Metric, labels: str, history: History, checks: list[Row]) -> Sample:
    """`metric` need not be the run's own: a judge that has graded nothing yet gets items with no grade."""
    info, here = results.info, output_rows(results)
    is_own = info.metrics.get(metric.name) == metric
    grades: list[Grade | None] = grades_of(results, metric.name) if is_own else [None] * results.outputs.num_rows
    census, items = _census(results, history, here, grades if is_own else None), {}
    for key, given in history.items():
        if rows := here.get(key):
            fair = census is here or key in census or _drawn_at_random(given)
            items[key] = Item(key, given, results, rows[0], grades[rows[0]] or _first(grades, rows), fair)

    judged_before = {info.id}  # runs whose labels were given after this judge had been made
    for other in _labelled_runs(store, results, history, here):
        theirs = grades_of(other, metric.name) if same_judge(other, metric) else None
        if theirs:
            judged_before.add(other.info.id)
        there = output_rows(other)
        whole = _census(other, history, there, theirs)
        for key in (key for key in there if key in history):
            item, grade = items.get(key), _first(theirs, there[key]) if theirs else None
            # A column of scores names no judge, so it says nothing about another run's outputs.
            if item is None and (metric.source == "recorded" or other.info.suite != info.suite):
                continue
            if item is None or (grade and not item.grade):
                fair = item.fair if item else _drawn_at_random(history[key])
                item = items[key] = Item(key, history[key], other, there[key][0], grade, fair)
            item.fair |= key in whole

    sample = Sample(results, metric, labels, list(items.values()), here, grades, census, metric.pass_at)
    recall(sample, checks)
    if metric.source == "model" and not sample.checked:
        made = info.created_at.isoformat(timespec="microseconds")
        firsts = (item.labels[0] for item in sample.items)
        sample.unchecked = any(label["run_id"] not in judged_before and label["at"] < made for label in firsts)
    return sample


def recall(sample: Sample, checks: list[Row]) -> None:
    """Add what stored checks know of the judge: its grades, and what it was tuned on."""
    metric, stored = sample.metric, sample.stored
    for check in checks:
        if check["suite"] != sample.results.info.suite:
            continue
        # A tuned pass mark is known by its value, since people type it into a judge of their own.
        by_mark = check["metric"] == metric.name and metric.pass_at is not None and check["mark"] == metric.pass_at
        by_judge = check["mark"] is None and check["fingerprint"] == metric.fingerprint
        if by_mark or by_judge:
            sample.tuned.update(check["tuned"])
            if check["tuned"] and check["metric"] == metric.name:
                sample.people_mark = check["people_mark"]
        if by_judge and check["metric"] == metric.name:
            sample.checked |= check["checked"]
            stored |= {tuple(row[:3]): tuple(row[3:]) for row in check["grades"]}
    for item in sample.items if stored else ():
        item.grade = item.grade or stored.get(item.key)


def record(store: Store, sample: Sample, **fields: Any) -> None:
    """Store what a check found, or with `mark` or another `fingerprint`, what a later judge was tuned on."""
    about = {"suite": sample.results.info.suite, "metric": sample.metric.name, "labels": sample.labels}
    about |= {"fingerprint": sample.metric.fingerprint}
    blank = {"checked": False, "grades": [], "tuned": [], "mark": None, "people_mark": sample.people_mark}
    store.append(CHECKS, [about | blank | fields])


def labels_name(results: Results, metric: str, labels: dict[str, History], checks: list[Row]) -> str:
    """The metric itself if the suite has labels for it, else the one whose labels it was last checked against."""
    if any(given[0]["suite"] == results.info.suite for given in labels.get(metric, {}).values()):
        return metric
    used = (c["labels"] for c in reversed(checks) if (c["suite"], c["metric"]) == (results.info.suite, metric))
    return next(used, metric)

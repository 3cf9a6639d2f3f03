"""Gathers a suite's labelled outputs with one judge's scores of them, and says what each label may be used for.

A label is *fair* when nothing about the output decided that it was labelled: it was drawn at random, or every output
of its run was labelled. Only fair labels say how good a judge is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from evalkit.records import Metric
from evalkit.store.folder import Store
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
        blind = [label for label in self.labels if second_looks or label["drawn"] not in BY_SCORE]
        return {label["annotator"]: label for label in blind or self.labels}.values()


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
    asked: dict[str, Metric] = field(default_factory=dict)  # by run, the metric as people saw it when they labelled
    stored: dict[Key, Grade] = field(default_factory=dict)  # by earlier checks
    checked: bool = False
    unchecked: bool = False  # the judge may be newer than its labels, and was never checked against them


def histories(store: Store) -> dict[str, History]:
    """Every judgement that was not taken back, by metric and output. A replaced one still says how it was drawn."""
    found: dict[str, History] = defaultdict(dict)
    for label in store.log("labels"):
        if label["other_hash"] is not None:  # a preference between two outputs
            continue
        history, key = found[label["metric"]], _key(label)
        if not label["undone"]:
            history.setdefault(key, []).append(label)
        elif left := [other for other in history.pop(key, ()) if other["annotator"] != label["annotator"]]:
            history[key] = left
    for remark in store.log("notes") if found else ():
        for label in found[remark["metric"]].get(_key(remark), ()):
            if label["annotator"] == remark["annotator"] and label["at"] <= remark["at"]:
                label["note"] = remark["note"]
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


def gather(store: Store, results: Results, metric: Metric, labels: str, history: History, checks: list[Row]) -> Sample:
    """`metric` need not be the run's own: a judge that has graded nothing yet gets items with no grade."""
    info, here = results.info, output_rows(results)
    is_own = info.metrics.get(metric.name) == metric
    grades: list[Grade | None] = grades_of(results, metric.name) if is_own else [None] * results.outputs.num_rows
    census, items, elsewhere = _census(results, history, here, grades if is_own else None), {}, set()
    for key, given in history.items():
        fair = given[0]["drawn"] == "random" or any(label["drawn"] == "random" for label in given[1:])
        if rows := here.get(key):
            grade = grades[rows[0]] or _first(grades, rows)
            items[key] = Item(key, given, results, rows[0], grade, fair or key in census)
        for label in given:
            if label["run_id"] != info.id and (rows or label["suite"] == info.suite):
                elsewhere.add(label["run_id"])

    judged_before = {info.id}  # runs whose labels were given after this judge had been made
    asked = {info.id: info.metrics.get(labels)}
    for entry in store.entries() if elsewhere else ():
        if entry.id not in elsewhere:
            continue
        other = store.read(store.info(entry))
        theirs = grades_of(other, metric.name) if same_judge(other, metric) else None
        judged_before |= {entry.id} if theirs else set()
        asked[entry.id] = other.info.metrics.get(labels)
        there = output_rows(other)
        whole = _census(other, history, there, theirs)
        for key in there.keys() & history.keys():
            # A column of scores names no judge, so it says nothing about another run's outputs.
            if key not in items and (metric.source == "recorded" or other.info.suite != info.suite):
                continue
            item, grade = items.get(key), _first(theirs, there[key]) if theirs else None
            if item is None or (grade and not item.grade):
                fair = bool(item and item.fair) or any(label["drawn"] == "random" for label in history[key])
                item = items[key] = Item(key, history[key], other, there[key][0], grade, fair)
            item.fair |= key in whole

    ordered = [items[key] for key in history if key in items] if elsewhere else list(items.values())
    sample = Sample(results, metric, labels, ordered, here, grades, census, metric.pass_at)
    sample.asked = {run_id: seen for run_id, seen in asked.items() if seen}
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

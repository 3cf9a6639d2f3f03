"""People's judgements. They are only ever appended: a later one replaces an earlier one in what is read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from operator import attrgetter, itemgetter
from typing import Any

from evalkit.store.folder import Store
from evalkit.store.results import now


@dataclass(slots=True)
class Label:
    """One person's judgement of one output. It holds in every run that gave this answer to this input."""

    case_id: str
    input_hash: str
    output_hash: str
    metric: str
    annotator: str
    value: float | None  # 1 or 0 for a verdict, the number on a scale, None for a class
    label: str  # as it is shown: "pass", "fail", "4" or the class
    kind: str = "verdict"  # verdict, scale, class or preference; or note, for a remark with no judgement
    scale: Sequence[float] | None = None  # on which a score was asked for
    passed: bool | None = None  # whether that score reached the metric's pass mark of the time
    note: str | None = None
    tags: list[str] = field(default_factory=list)
    suite: str | None = None
    run_id: str | None = None  # the run that made the output which was on screen
    drawn: str = "picked"  # random, disagreements, failures or picked; only random draws can correct a pass rate
    other_hash: str | None = None  # for a preference, the output that this one was set against
    undone: bool = False  # takes back this annotator's earlier labels of the output
    at: str = field(default_factory=lambda: now().isoformat(timespec="microseconds"))
    action: str | None = None  # names the key press, so that one which is sent twice counts once


_SUBJECT = ("case_id", "input_hash", "output_hash", "other_hash", "metric")
subject_of = attrgetter(*_SUBJECT)  # what a label is about, whoever gave it


def save_labels(store: Store, labels: Iterable[Label]) -> None:
    """They are on disk when this returns. Remarks have a log of their own, so that none is taken for a judgement."""
    logs: dict[str, list[dict[str, Any]]] = {}
    for label in labels:
        record = {name: getattr(label, name) for name in Label.__dataclass_fields__}
        logs.setdefault("notes" if label.kind == "note" else "labels", []).append(record)
    for kind, records in logs.items():
        store.append(kind, records)


def label_records(store: Store) -> list[dict[str, Any]]:
    """Every record, oldest first. A judgement that a later record took back is marked `undone` too; a remark stays."""
    records = sorted(store.log("notes") + store.log("labels"), key=itemgetter("at"))
    cleared, about = set(), itemgetter(*_SUBJECT, "annotator")
    for record in reversed(records):
        if record["undone"]:
            cleared.add(about(record))
        elif cleared and record["kind"] != "note" and about(record) in cleared:
            record["undone"] = True
    return records


def label_log(store: Store) -> list[Label]:
    return [Label(**record) for record in label_records(store)]


def read_labels(store: Store, *, notes: bool = False) -> list[Label]:
    """Each annotator's standing judgement of each output and metric. `notes` adds remarks with no judgement."""
    labels = map(standing, histories(label_log(store)))
    return [label for label in labels if notes or label.kind != "note"]


def histories(log: Iterable[Label]) -> list[list[Label]]:
    """The records that were not taken back, for each output, metric and annotator."""
    found: dict[tuple[Any, ...], list[Label]] = {}
    for label in log:
        if not label.undone:
            found.setdefault((*subject_of(label), label.annotator), []).append(label)
    return list(found.values())


def standing(history: list[Label]) -> Label:
    """The last judgement, with the last remark."""
    judgements = [label for label in history if label.kind != "note"]
    label = (judgements or history)[-1]
    if label is not history[-1]:
        label = replace(label, note=history[-1].note, tags=history[-1].tags)
    # Labelling an output again from another queue changes the judgement, and not the fact that it was drawn.
    draws = [earlier.run_id for earlier in judgements if earlier.drawn == "random"]
    if draws and label.drawn != "random":
        label = replace(label, drawn="random", run_id=draws[-1])
    return label


def undoing(log: Iterable[Label], action: str) -> list[Label]:
    """The records that take one action back: they clear the output's labels, and give the others again."""
    records = []
    for history in histories(log):
        judgements = [label for label in history if label.kind != "note"]
        if undone := [replace(label, undone=True) for label in judgements if label.action == action]:
            records += [undone[0], *(label for label in judgements if label.action != action)]
    start = now()  # logs are read in order of time, so each record has a moment of its own
    moments = ((start + timedelta(microseconds=n)).isoformat(timespec="microseconds") for n in range(len(records)))
    return [replace(label, at=at) for label, at in zip(records, moments, strict=True)]

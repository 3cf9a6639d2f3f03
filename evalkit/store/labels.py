"""People's judgements. They are only ever appended: a later one replaces an earlier one in what is read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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
    note: str | None = None
    tags: list[str] = field(default_factory=list)
    suite: str | None = None
    run_id: str | None = None  # the run that made the output which was on screen
    drawn: str = "picked"  # random, disagreements, failures or picked; only random draws can correct a pass rate
    other_hash: str | None = None  # for a preference, the output that this one was set against
    undone: bool = False  # takes back the record with the same `action`, or without one, the last
    at: str = field(default_factory=lambda: now().isoformat(timespec="microseconds"))
    action: str | None = None  # names the key press, so that one which is sent twice counts once
    # Filled in on reading: every run from which this annotator drew the output at random. One answer can be in the
    # samples of several runs, while `run_id` names only the last.
    random_in: list[str] = field(default_factory=list)


_STORED = [name for name in Label.__dataclass_fields__ if name != "random_in"]


def save_labels(store: Store, labels: Iterable[Label]) -> None:
    """They are on disk when this returns."""
    store.append("labels", [{name: getattr(label, name) for name in _STORED} for label in labels])


def label_log(store: Store) -> list[Label]:
    """Every record, oldest first, including those that were replaced or taken back."""
    return [Label(**record) for record in store.log("labels")]


def read_labels(store: Store, *, notes: bool = False) -> list[Label]:
    """Each annotator's standing judgement of each output and metric. `notes` adds remarks with no judgement."""
    return [label for label in standing(label_log(store)) if notes or label.kind != "note"]


def standing(log: Iterable[Label]) -> list[Label]:
    """The last record that was not taken back, for each output, metric and annotator."""
    histories: dict[tuple[Any, ...], dict[Any, Label | None]] = {}
    for place, label in enumerate(log):
        key = (label.case_id, label.input_hash, label.output_hash, label.other_hash, label.metric, label.annotator)
        history = histories.setdefault(key, {})
        if label.undone:
            history[label.action or next((name for name in reversed(history) if history[name]), None)] = None
        else:
            history.setdefault(label.action or place, label)
    kept = ([label for label in history.values() if label] for history in histories.values())
    return [_merged(history) for history in kept if history]


def _merged(history: list[Label]) -> Label:
    judgements = [label for label in history if label.kind != "note"]
    label = (judgements or history)[-1]
    if label is not history[-1]:
        label = replace(label, note=history[-1].note, tags=history[-1].tags)
    # Labelling an output again from another queue changes the judgement, and not the fact that it was drawn.
    if draws := [earlier.run_id for earlier in judgements if earlier.drawn == "random"]:
        label = replace(label, drawn="random", run_id=draws[-1], random_in=list(filter(None, dict.fromkeys(draws))))
    return label

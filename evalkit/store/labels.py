"""People's judgements. They are only ever appended: a later one replaces an earlier one in what is read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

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
    kind: str = "verdict"  # verdict, scale, class or preference
    note: str | None = None
    tags: list[str] = field(default_factory=list)
    suite: str | None = None
    run_id: str | None = None  # the run that made the output which was on screen
    drawn: str = "picked"  # random, disagreements, failures or picked; only random draws can correct a pass rate
    other_hash: str | None = None  # for a preference, the output that this one was set against
    undone: bool = False
    at: str = field(default_factory=lambda: now().isoformat(timespec="microseconds"))


def save_labels(store: Store, labels: Iterable[Label]) -> None:
    """They are on disk when this returns."""
    store.append("labels", [{name: getattr(label, name) for name in Label.__dataclass_fields__} for label in labels])


def read_labels(store: Store) -> list[Label]:
    """Each annotator's standing judgement of each output and metric."""
    standing = {}
    for record in store.log("labels"):
        label = Label(**record)
        key = (label.case_id, label.input_hash, label.output_hash, label.other_hash, label.metric, label.annotator)
        standing[key] = label
    return [label for label in standing.values() if not label.undone]

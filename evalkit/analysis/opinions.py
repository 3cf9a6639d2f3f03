"""What people's labels add up to: which of two runs they prefer, and how a run fails."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from evalkit.stats.intervals import win_rate
from evalkit.store.labels import Label
from evalkit.store.results import Results
from evalkit.store.tables import pick

NO_ANSWER = "none"  # stands for the hash of a call that crashed, which can lose to an answer
UNTAGGED = "(no tag)"


@dataclass
class Votes:
    """The candidate's record on the `n` cases that people compared. Several people's votes on a case are averaged."""

    n: int
    wins: int
    ties: int
    losses: int
    win_rate: float | None
    interval: tuple[float, float] | None
    annotators: list[str]


def _given(results: Results, labels: list[Label]) -> tuple[set[tuple[str, str]], set[tuple[str, str | None]]]:
    """The hashes of the inputs and of the outputs that a run has for the labelled cases, each with its case's id."""
    ids = {label.case_id for label in labels}
    rows = (
        [row for row in pick(results.outputs, "case_id", "input_hash", "output_hash") if row[0] in ids] if ids else []
    )
    return {row[:2] for row in rows}, {(row[0], row[2] or NO_ANSWER) for row in rows}


def votes(labels: Iterable[Label], baseline: Results, candidate: Results) -> Votes:
    """A preference between these runs' outputs counts, whichever of them was the baseline when it was given."""
    preferences = sorted((label for label in labels if label.kind == "preference"), key=lambda label: label.at)
    (old_inputs, old), (new_inputs, new) = _given(baseline, preferences), _given(candidate, preferences)
    inputs = old_inputs | new_inputs
    cases: dict[str, dict[str, float]] = {}
    for label in preferences:
        one, other = (label.case_id, label.output_hash), (label.case_id, label.other_hash)
        if label.value is None or (label.case_id, label.input_hash) not in inputs:
            continue
        if one in new and other in old:
            cases.setdefault(label.case_id, {})[label.annotator] = label.value
        elif one in old and other in new:
            cases.setdefault(label.case_id, {})[label.annotator] = 1 - label.value
    means = [sum(by.values()) / len(by) for by in cases.values()]
    rate, low, high = win_rate(means) if means else (None, None, None)
    wins, losses = sum(mean > 0.5 for mean in means), sum(mean < 0.5 for mean in means)
    interval = None if low is None or high is None else (low, high)
    people = sorted({name for by in cases.values() for name in by})
    return Votes(len(means), wins, len(means) - wins - losses, losses, rate, interval, people)


def tagged_failures(labels: Iterable[Label], results: Results, metric: str | None) -> dict[str, list[str]]:
    """The cases under each tag, commonest first. An output counts when it was failed, or tagged and not passed."""
    labels = (label for label in labels if metric in (None, label.metric))
    failures = [x for x in labels if x.label == "fail" or (x.tags and x.label != "pass")]
    inputs, outputs = _given(results, failures)
    found: dict[str, set[str]] = {}
    for label in failures:
        # The tags of a preference describe the output that lost.
        lost = label.other_hash if label.kind == "preference" and label.value == 1 else label.output_hash
        if (label.case_id, label.input_hash) in inputs and (label.case_id, lost) in outputs:
            for tag in label.tags or [UNTAGGED]:
                found.setdefault(tag, set()).add(label.case_id)
    untagged = found.pop(UNTAGGED, set()).difference(*found.values())
    ranked = {tag: sorted(found[tag]) for tag in sorted(found, key=lambda tag: (-len(found[tag]), tag))}
    return ranked | ({UNTAGGED: sorted(untagged)} if untagged else {})

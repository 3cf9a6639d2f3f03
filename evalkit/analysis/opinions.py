"""What people's labels add up to: which of two runs they prefer, and how a run fails."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from evalkit.stats.intervals import win_rate
from evalkit.store.labels import Label
from evalkit.store.results import Results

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


def _gave(results: Results, label: Label, output_hash: str | None) -> bool:
    return any((row["output_hash"] or NO_ANSWER) == output_hash for row in results.rows(label.case_id)[0])


def _asked(results: Results, label: Label) -> bool:
    return any(row["input_hash"] == label.input_hash for row in results.rows(label.case_id)[0])


def candidate_points(label: Label, baseline: Results, candidate: Results) -> float | None:
    """1, ½ or 0 for a preference between these runs' outputs, whichever of them was the baseline when it was given."""
    if label.kind != "preference" or label.value is None or not (_asked(candidate, label) or _asked(baseline, label)):
        return None
    if _gave(candidate, label, label.output_hash) and _gave(baseline, label, label.other_hash):
        return label.value
    if _gave(baseline, label, label.output_hash) and _gave(candidate, label, label.other_hash):
        return 1 - label.value
    return None


def votes(labels: Iterable[Label], baseline: Results, candidate: Results) -> Votes:
    cases: dict[str, dict[str, float]] = {}
    for label in sorted(labels, key=lambda label: label.at):
        if (points := candidate_points(label, baseline, candidate)) is not None:
            cases.setdefault(label.case_id, {})[label.annotator] = points
    means = [sum(by.values()) / len(by) for by in cases.values()]
    rate, low, high = win_rate(means) if means else (None, None, None)
    wins, losses = sum(mean > 0.5 for mean in means), sum(mean < 0.5 for mean in means)
    interval = None if low is None or high is None else (low, high)
    people = sorted({name for by in cases.values() for name in by})
    return Votes(len(means), wins, len(means) - wins - losses, losses, rate, interval, people)


def tagged_failures(labels: Iterable[Label], results: Results, metric: str | None) -> dict[str, list[str]]:
    """The cases under each tag, commonest first. An output counts when it was failed, or tagged and not passed."""
    found: dict[str, set[str]] = {}
    for label in labels:
        counts = label.label == "fail" or (label.tags and label.label != "pass")
        if not counts or metric not in (None, label.metric) or not _asked(results, label):
            continue
        # The tags of a preference describe the output that lost.
        lost = label.other_hash if label.kind == "preference" and label.value == 1 else label.output_hash
        for tag in (label.tags or [UNTAGGED]) if _gave(results, label, lost) else ():
            found.setdefault(tag, set()).add(label.case_id)
    untagged = found.pop(UNTAGGED, set()).difference(*found.values())
    ranked = {tag: sorted(found[tag]) for tag in sorted(found, key=lambda tag: (-len(found[tag]), tag))}
    return ranked | ({UNTAGGED: sorted(untagged)} if untagged else {})

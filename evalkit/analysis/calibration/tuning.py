"""Making a judge better on one half of the labelled cases, so that the other half can say whether it worked."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from evalkit.analysis.calibration.check import Check
from evalkit.analysis.calibration.concordance import UNSETTLED, VERDICTS, Figures, passes, table_figures, tabulate
from evalkit.errors import InputError
from evalkit.records import digest
from evalkit.stats.agreement import kappa
from evalkit.store.tables import output_of

FEWEST = 10  # labels in each half
MOST_MARKS = 200


@dataclass
class Tuned:
    """`curve` has each mark's kappa on the `n` tuning labels. `before` and `after` are of the held-out labels."""

    metric: str
    pass_at: float
    current: float | None
    n: int
    curve: list[tuple[float, float]]
    before: Figures
    after: Figures


def tuning_half(check: Check) -> np.ndarray:
    """A case's half follows from its id, so it stays put as labels are added and from one judge to the next."""
    return np.array([int(digest(item.key[0]), 16) % 2 == 0 for item in check.items], dtype=bool) | check.tuned


def spent_cases(check: Check) -> list[str]:
    """What a judge tuned from this one may not be scored on: the whole half, as its easy remainder would flatter."""
    half = {item.key[0] for item, inside in zip(check.items, tuning_half(check), strict=True) if inside}
    return sorted(half | check.sample.tuned)


def best_mark(check: Check) -> Tuned:
    metric, people, scores = check.metric, check.pairs.people, check.scores
    if metric.binary or not check.classes:
        cure = "It gives passes and fails already." if metric.binary else "Give calibrate() a pass_at= to start from."
        raise InputError(f"{metric.name} has no pass mark to tune. {cure}")
    half = tuning_half(check)
    tuning, held_out = half & check.pairs.known & (check.fair | check.counted), ~half & check.counted
    if min(tuning.sum(), held_out.sum()) < FEWEST or len(set(people[tuning])) < 2:
        raise InputError(
            f"{tuning.sum()} labels to tune on and {held_out.sum()} to test on are too few: each half needs {FEWEST}, "
            "with passes and fails. Label more outputs, drawn at random."
        )

    def table(rows: np.ndarray, mark: float) -> tuple[np.ndarray, list[Any]]:
        return tabulate(people[rows], passes(scores[rows], mark, metric.lower_is_better), VERDICTS)

    marks = np.unique(scores[tuning])
    if len(marks) > MOST_MARKS:
        marks = np.quantile(scores[tuning], np.linspace(0, 1, MOST_MARKS), method="nearest")
    current = [] if metric.pass_at is None else [metric.pass_at]
    curve = {mark: kappa(table(tuning, mark)[0]) or 0.0 for mark in sorted({*marks.tolist(), *current})}
    best = max(curve, key=lambda mark: (round(curve[mark], 9), -abs(mark - (metric.pass_at or 0))))
    before = table_figures(*tabulate(people[held_out], check.pairs.judge[held_out], VERDICTS))
    after = table_figures(*table(held_out, best))
    for part in (before, after) if (held_out & ~check.fair).any() else ():
        part.verdict = UNSETTLED
    return Tuned(metric.name, best, metric.pass_at, int(tuning.sum()), list(curve.items()), before, after)


def worked_examples(check: Check, most: int) -> list[dict[str, Any]]:
    """Disagreements from the tuning half: too lenient and too harsh by turns, and those with a note first."""
    half, (low, high) = tuning_half(check), check.metric.scale or (0, 1)
    rows = [row for row in check.disagreeing().tolist() if half[row]]
    notes = dict(zip(rows, check.table(rows)["note"], strict=True))
    rows.sort(key=lambda row: notes[row] is None)
    sides = ([row for row in rows if (check.pairs.judge[row] > check.latest[row]) == side] for side in (True, False))
    examples = []
    for row in [row for row in chain(*zip_longest(*sides)) if row is not None][:most]:
        item = check.items[row]
        case, output = item.source.cases[item.key[0]], output_of(item.output())
        score, said = (high, "passed") if check.latest[row] else (low, "failed")
        median = np.nan if check.pairs.scores is None else check.pairs.scores[0, row]
        if not np.isnan(median) and check.latest[row] == check.pairs.people[row]:
            score, said = float(median), f"gave {median:g} to"
        context = case.context if output.context is None else output.context
        shown = {"input": case.input, "expected": case.expected, "context": context, "output": output.value}
        examples.append(shown | {"score": score, "reason": notes[row] or f"A person {said} this output."})
    if not examples:
        raise InputError("The half of the cases that is kept for tuning has no disagreement. Label more outputs.")
    return examples

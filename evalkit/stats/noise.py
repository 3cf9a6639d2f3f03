"""The gate's rules for telling a regression from the noise of repeated trials."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from evalkit.stats.intervals import TOLERANCE

MAX_RERUNS = 15  # `flip_decision` has always decided by then
COUNT_P = 0.01  # the count rule blocks at or under this p-value
MEAN_TRIALS = 3  # candidate trials per case that the mean rule needs
NOISE_ERRORS = 2.33  # a drop of fewer standard errors is noise


def fell(reference: float, value: float, share: float, *, lower_is_better: bool = False) -> bool:
    """Whether `value` is worse than `reference` by more than `share` of it.

    >>> fell(0.8, 0.76, 0.05), fell(0.8, 0.75, 0.05)
    (False, True)
    """
    drop = value - reference if lower_is_better else reference - value
    return bool(drop > share * abs(reference) + TOLERANCE)


def flip_decision(reruns: Iterable[bool]) -> Literal["confirmed", "dismissed", "unconfirmed"]:
    """What a flipped case's re-runs show, in order and without the trial that raised the suspicion.

    Two passes dismiss it as flaky. Nine failures with no pass confirm it, as do fourteen with one.

    >>> flip_decision([False, True, False, True]), flip_decision([False] * 9), flip_decision([False] * 8)
    ('dismissed', 'confirmed', 'unconfirmed')
    """
    passes = 0
    for made, passed in enumerate(reruns, 1):
        passes += bool(passed)
        if passes == 2:
            return "dismissed"
        if made - passes == (14 if passes else 9):
            return "confirmed"
    return "unconfirmed"


def flip_calls(reruns: Sequence[bool]) -> tuple[int, int]:
    """The fewest further re-runs that could settle a flipped case, and how many would confirm it.

    >>> flip_calls([]), flip_calls([False] * 8), flip_calls([True, False]), flip_calls([True, True])
    ((2, 9), (1, 1), (1, 13), (0, 0))
    """
    if flip_decision(reruns) != "unconfirmed":
        return 0, 0
    passes = sum(reruns)
    to_confirm = (14 if passes else 9) - (len(reruns) - passes)
    return min(2 - passes, to_confirm), to_confirm


def count_p(b: int, baseline_trials: Iterable[int]) -> float:
    """The chance that `b` or more lone failures fall on the candidate if nothing changed.

    It concerns the cases with exactly one failure among their baseline trials and the candidate's first.
    `baseline_trials` holds each such case's number of baseline trials.

    >>> round(count_p(4, [5] * 6), 4)
    0.0087
    """
    if b <= 0:
        return 1.0
    from scipy.special import bdtrc

    chances = np.ones(1)
    for m, cases in Counter(baseline_trials).items():
        at_least = bdtrc(np.arange(-1, cases + 1), cases, 1 / (m + 1))
        chances = np.convolve(chances, np.trim_zeros(at_least[:-1] - at_least[1:], "b"))
    return min(1.0, float(chances[b:].sum()))


def _per_case(trials: Sequence[Sequence[float]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each case's number of trials, their mean, and their squared deviations from it."""
    sizes = np.array([len(values) for values in trials])
    if not (len(sizes) and sizes.all()):
        raise ValueError("The mean rule needs at least one case, and a trial of each case on both sides.")
    case = np.repeat(np.arange(len(sizes)), sizes)
    values = np.array([value for values in trials for value in values], dtype=float)
    means = np.bincount(case, values) / sizes
    return sizes, means, np.bincount(case, (values - means[case]) ** 2)


def mean_drop(baseline: Sequence[Sequence[float]], candidate: Sequence[Sequence[float]]) -> tuple[float, float | None]:
    """The mean of baseline minus candidate, from each case's trials, and its standard error from repeat noise alone.

    The error is None while some case has only one trial on each side.

    >>> [round(x, 4) for x in mean_drop([[0.8]] * 4, [[0.7, 0.6, 0.8]] * 4)]
    [0.1, 0.0577]
    """
    if len(baseline) != len(candidate):
        raise ValueError(f"The mean rule pairs cases, but got {len(baseline)} and {len(candidate)}.")
    (m, before, squares_before), (r, after, squares_after) = _per_case(baseline), _per_case(candidate)
    drop = float(np.mean(before - after))
    if (m + r == 2).any():
        return drop, None
    variances = (squares_before + squares_after) / (m + r - 2)
    return drop, math.sqrt(variances @ (1 / m + 1 / r)) / len(m)


def within_noise(drop: float, error: float | None) -> bool:
    """Whether repeat noise explains a drop (one-sided, at 1%). Unmeasured noise explains nothing.

    >>> within_noise(0.1, 0.0577), within_noise(0.1, 0.0), within_noise(0.1, None)
    (True, False, False)
    """
    return error is not None and drop < NOISE_ERRORS * error

from itertools import product

import numpy as np
import pytest
from hypothesis import given, strategies as st
from pytest import approx

from evalkit.stats import noise


@pytest.mark.parametrize(
    ("reruns", "decision"),
    [
        ("", "unconfirmed"),
        ("FPFP", "dismissed"),
        ("F" * 9 + "PP", "confirmed"),
        ("P" + "F" * 13, "unconfirmed"),
        ("F" * 8 + "P" + "F" * 6, "confirmed"),
        ("P" + "F" * 13 + "P", "dismissed"),
    ],
)
def test_flip_decision(reruns, decision):
    assert noise.flip_decision(trial == "P" for trial in reruns) == decision


def test_every_sequence_is_decided_within_the_cap():
    assert "unconfirmed" not in map(noise.flip_decision, product([False, True], repeat=noise.MAX_RERUNS))


@given(st.integers(0, 8), st.lists(st.integers(1, 10), max_size=7))
def test_count_p_matches_listing_every_outcome(b, trials):
    chances = 1 / (np.array(trials) + 1)
    outcomes = [outcome for outcome in product([0, 1], repeat=len(trials)) if sum(outcome) >= b]
    assert noise.count_p(b, trials) == approx(sum(np.where(o, chances, 1 - chances).prod() for o in outcomes))


def test_count_p_on_a_large_suite():
    assert noise.count_p(15_000, [1] * 20_000 + [3] * 20_000) == approx(0.5, abs=0.005)


def test_a_drop_is_dismissed_only_by_measured_noise():
    assert noise.within_noise(*noise.mean_drop([[0.8]] * 4, [[0.7, 0.6, 0.8]] * 4))
    assert not noise.within_noise(*noise.mean_drop([[0.8]] * 4, [[0.7, 0.7, 0.7]] * 4))
    assert noise.mean_drop([[1], [1]], [[0], [0, 1]]) == (0.75, None)


def test_cases_may_have_different_numbers_of_trials():
    variances = 0.5 / 3 * (1 / 2 + 1 / 3), 0.5 / 1 * (1 / 1 + 1 / 2)
    assert noise.mean_drop([[1, 0], [1]], [[0, 0, 0], [0, 1]]) == approx((0.5, sum(variances) ** 0.5 / 2))


@pytest.mark.parametrize(("baseline", "candidate"), [([], []), ([[1]], [[]]), ([[1]], [[1], [0]])])
def test_unpaired_trials_are_refused(baseline, candidate):
    with pytest.raises(ValueError, match="mean rule"):
        noise.mean_drop(baseline, candidate)


def test_fell_follows_the_metrics_direction_and_sign():
    assert noise.fell(-2, -2.2, 0.05) and not noise.fell(-2, -2.1, 0.05)
    assert noise.fell(2, 2.2, 0.05, lower_is_better=True) and not noise.fell(2, 1, 0.05, lower_is_better=True)
    assert not noise.fell(0, 0, 0.05)

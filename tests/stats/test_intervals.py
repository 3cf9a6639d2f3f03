import math

import pytest
from hypothesis import given, strategies as st
from pytest import approx
from scipy import stats

from evalkit.stats.intervals import detectable_effect, holm, mcnemar, mean_interval, pass_at_k, wilson, win_rate


@given(st.integers(0, 2000), st.integers(1, 2000))
def test_wilson_and_mcnemar_match_scipy(b, c):
    test = stats.binomtest(b, b + c)
    assert wilson(b, b + c) == approx(tuple(test.proportion_ci(method="wilson")))
    assert mcnemar(b, c) == mcnemar(c, b) == approx(test.pvalue)


@given(st.lists(st.integers(-50, 50), min_size=2, unique=True))
def test_mean_interval_matches_scipy(values):
    assert mean_interval(values)[1:] == approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


def test_too_little_data_gives_no_interval():
    assert wilson(0, 0) is None
    assert mean_interval([0.4]) == (0.4, None, None)
    for value, low, high in mean_interval([]), win_rate([]):
        assert math.isnan(value) and low is None and high is None


def test_rounding_error_is_not_variation():
    differences = [0.3 - 0.2, 0.8 - 0.7, 0.1]
    assert len(set(differences)) > 1
    assert len(set(mean_interval(differences))) == 1


@pytest.mark.parametrize("score", [0, 0.5, 1])
def test_equal_scores_still_leave_the_win_rate_uncertain(score):
    assert win_rate([score] * 7) == (score, *wilson(score * 7, 7))


def test_holm_never_reorders_or_exceeds_one():
    assert holm([0.01, 0.03, 0.04]) == approx([0.03, 0.06, 0.06])
    assert holm([0.9, 0.6]) == [1, 1]
    assert holm([]) == []


def test_pass_at_k_needs_k_trials():
    with pytest.raises(ValueError, match="k=4"):
        pass_at_k(3, 1, 4)


def test_no_effect_is_known_to_be_detectable_where_nothing_varies():
    assert detectable_effect([0, 0, 0]) is None

"""What must hold for every statistic of a kind."""

import doctest

import pytest
from hypothesis import given, strategies as st
from pytest import approx

from evalkit.stats import agreement, correction, drift, intervals, noise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def cohen(weights):
    def statistic(a, b):
        table, classes = agreement.confusion(a, b)
        return agreement.kappa(table, weights, classes)

    return statistic


def alpha(level):
    def statistic(a, b):
        counts, classes = agreement.rating_counts([a, b])
        return agreement.krippendorff_alpha(counts, level, classes)

    return statistic


AGREEMENTS = {
    **{f"kappa-{weights}": cohen(weights) for weights in (None, "linear", "quadratic")},
    **{f"alpha-{level}": alpha(level) for level in ("nominal", "ordinal", "interval", "ratio")},
    "fleiss": lambda *raters: agreement.fleiss_kappa(agreement.rating_counts(raters)[0]),
    "ac1": lambda *raters: agreement.gwet_ac1(agreement.rating_counts(raters)[0]),
}


@pytest.mark.parametrize("statistic", AGREEMENTS.values(), ids=AGREEMENTS)
class TestEveryAgreement:
    @given(pairs=st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4))))
    def test_depends_on_the_pairs_alone(self, statistic, pairs):
        a, b = zip((0, 0), (4, 4), *pairs, strict=True)
        value = statistic(a, b)
        assert -1 <= value <= 1
        assert (value == approx(1)) == (a == b)
        assert statistic(b, a) == approx(value)
        assert statistic(a[::-1], b[::-1]) == approx(value)
        assert statistic([*a, None], [*b, None]) == approx(value)
        assert statistic([x * 10 for x in a], [x * 10 for x in b]) == approx(value)

    @pytest.mark.parametrize("raters", [([], []), ([None], [None]), ([1, None], [None, 2]), ([3] * 49, [3] * 49)])
    def test_is_undefined_without_pairs_or_variety(self, statistic, raters):
        assert statistic(*raters) is None


INTERVALS = {
    "wilson": lambda x, n: (x / n, *intervals.wilson(x, n)),
    "win rate": lambda x, n: intervals.win_rate([1] * x + [0] * (n - x)),
    "corrected": lambda x, n: correction.corrected_rate((5 * n, 10 * n), (x, n), (x, n)),
}


@pytest.mark.parametrize("interval", INTERVALS.values(), ids=INTERVALS)
@given(x=st.integers(0, 60), rest=st.integers(0, 60))
def test_every_rate_lies_in_an_interval_that_mirrors_and_narrows(interval, x, rest):
    n = max(1, x + rest)
    rate, low, high = interval(x, n)
    assert 0 <= low <= rate <= high <= 1 and low < high
    assert interval(n - x, n) == approx((1 - rate, 1 - high, 1 - low))
    _, more_low, more_high = interval(10 * x, 10 * n)
    assert more_high - more_low < high - low


@pytest.mark.parametrize("module", [agreement, correction, drift, intervals, noise])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed

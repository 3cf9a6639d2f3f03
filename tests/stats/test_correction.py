import pytest
from pytest import approx

from evalkit.stats.correction import corrected_rate


def test_a_perfect_sample_still_leaves_doubt():
    assert corrected_rate((100, 100), (30, 30), (0, 0)) == approx((1, 0.9183, 1), abs=5e-5)


def test_outputs_with_no_labels_count_as_half_and_widen_the_interval():
    value, low, high = corrected_rate((60, 100), (30, 30), (0, 0))
    assert value == approx(0.8) and high - low > 0.4


def test_swapped_counts_are_refused():
    with pytest.raises(ValueError, match="passed, out of"):
        corrected_rate((100, 60), (30, 30), (0, 0))

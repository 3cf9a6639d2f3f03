import runpy
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from evalkit.stats.drift import cusum, daily_means, weekly_drops


def day(number):
    return date(2025, 12, 31) + timedelta(number)


def series(values):
    return daily_means(map(day, range(1, len(values) + 1)), values)


@pytest.mark.parametrize("sign", [1, -1])
def test_cusum_skips_a_missing_day_and_dates_the_onset(sign):
    found = cusum(series([sign * x for x in [0.9] * 29 + [0.87, np.nan, 0.87]]), lower_is_better=sign < 0)
    assert (found.mean, found.slack, found.limit) == approx((sign * 0.9, 0.0135, 0.027))
    assert found.sums == approx({day(29): 0, day(30): 0.0165, day(32): 0.033})
    assert found.alarms == {day(32): day(30)}


def test_cusum_learns_from_values_not_from_days():
    assert cusum(series([0.9, None] * 27)) is None
    assert cusum(series([0.9, None] * 28)).sums == {}


def test_a_second_slide_has_its_own_onset():
    alarms = cusum(series([0.9] * 28 + [0.8, 1.0, 0.9, 0.8])).alarms
    assert alarms == {day(29): day(29), day(32): day(32)}


@pytest.mark.parametrize("level", [0, 0.1, -3])
def test_a_flat_series_never_alarms(level):
    daily = series([level] * 90)
    assert cusum(daily).alarms == weekly_drops(daily) == {}


def test_the_weekly_rule_needs_more_than_three_percent_and_three_values_a_week():
    assert weekly_drops(series([1.0] * 7 + [0.97] * 7)) == {}
    assert list(weekly_drops(series([1.0] * 7 + [0.96] * 7))) == [day(13), day(14)]
    assert weekly_drops(series([1.0] * 7 + [None] * 5 + [0.5] * 2)) == {}
    assert day(14) in weekly_drops(series([1.0] * 7 + [1.04] * 7), lower_is_better=True)


def test_three_good_days_clear_the_alarm_of_a_long_slide():
    alarms = cusum(series([0.9] * 28 + [0.8] * 40 + [0.9] * 3 + [0.88])).alarms
    assert (min(alarms), max(alarms)) == (day(29), day(70))


SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/drift.py"))


def test_the_weekly_rule_agrees_with_whole_number_arithmetic_on_every_night():
    random, ties = np.random.default_rng(0), 0
    for _ in range(1000):
        passes = SIMULATION["history"](random, SIMULATION["DECLINE"])
        weeks = np.convolve(passes, np.ones(7, int), "valid")
        margins = 97 * weeks[:-7] - 100 * weeks[7:]  # the first is that of day 14
        found = [night for night in weekly_drops(series(passes / 100)) if night >= day(14)]
        assert found == [day(14 + int(i)) for i in np.flatnonzero(margins > 0)]
        ties += (margins == 0).sum()
    assert ties  # a fall of exactly 3% raises nothing


def test_simulated_suites_of_100_cases_rarely_alarm_unless_they_decline():
    found = SIMULATION["simulate"](2000)
    expected = {
        "no change, by night 90": (5.5, 0.9),
        "decline, by night 42": (30, 88),
        "decline, by night 90": (58, 99.95),  # the least that rounds to 100
    }
    for scenario, figures in expected.items():
        for rule, percent in zip(("week", "drift"), figures, strict=True):
            # The expected figures are a sample too, of 10,000 histories.
            standard_error = (percent * (100 - percent) * (1 / 2000 + 1 / 10_000)) ** 0.5
            assert found[scenario, rule] == approx(percent, abs=3 * standard_error)
    assert found["no change, by night 90", "drop"] < 0.5

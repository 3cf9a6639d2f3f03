"""How often the trend rules alarm on simulated suites of 100 cases, with and without a slow decline.

In each suite 80 cases always pass, 8 always fail, and 12 pass by a chance between 0.3 and 0.9. After 28
quiet nights, 90 are monitored. In a decline every chance falls by 3% over 42 nights, and then holds.
"""

from collections import Counter
from datetime import date, timedelta

import numpy as np

from evalkit.stats.drift import CRITICAL_DROP, cusum, weekly_drops
from evalkit.stats.noise import fell

NIGHTS = [date(2026, 1, 1) + timedelta(night) for night in range(28 + 90)]
DECLINE = 1 - 0.03 * np.clip((np.arange(len(NIGHTS)) - 27) / 42, 0, 1)


def history(random, factors):
    """How many of a new suite's 100 cases pass on each night."""
    chances = np.r_[np.ones(80), np.zeros(8), random.uniform(0.3, 0.9, 12)]
    return (random.random((len(NIGHTS), 100)) < np.outer(factors, chances)).sum(axis=1)


def simulate(histories, seed=0):
    """The percentage of histories with an alarm, by scenario and rule."""
    random, alarms = np.random.default_rng(seed), Counter()
    for _ in range(histories):
        for scenario, factors, limits in (("no change", np.ones(len(NIGHTS)), [90]), ("decline", DECLINE, [42, 90])):
            rates = (history(random, factors) / 100).tolist()
            daily = dict(zip(NIGHTS, rates, strict=True))
            drops = [night for night in NIGHTS if fell(rates[0], daily[night], CRITICAL_DROP)]
            for rule, nights in (("drop", drops), ("week", weekly_drops(daily)), ("drift", cusum(daily).alarms)):
                for limit in limits:
                    alarmed = any(NIGHTS[27] < night <= NIGHTS[27 + limit] for night in nights)
                    alarms[f"{scenario}, by night {limit}", rule] += alarmed
    return {key: 100 * times / histories for key, times in alarms.items()}


if __name__ == "__main__":
    found, rules = simulate(100_000), ("drop", "week", "drift")
    print(f"{'% of 100,000 histories':26}" + "".join(f"{rule:>8}" for rule in rules))
    for scenario in dict.fromkeys(scenario for scenario, _ in found):
        print(f"{scenario:26}" + "".join(f"{found[scenario, rule]:8.1f}" for rule in rules))

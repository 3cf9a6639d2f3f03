"""How often the gate blocks, on simulated suites of 100 cases, through the public API. It is seeded.

python benchmarks/gate_simulation.py [SUITES] [SCENARIO...]
"""

import json
import random
import re
import sys
import tempfile
from collections import defaultdict
from statistics import fmean

import evalkit as ek
from evalkit.stats.intervals import wilson

CASES = [{"id": f"c{i}", "input": str(i), "expected": "right"} for i in range(100)]
# A case's level is its chance to pass, or under a judge its true quality out of 5.
# Each scenario: the baseline's trials, the levels of a good and a bad case, the share in between, and their range.
SCENARIOS = {
    "flaky": (5, 1.0, 0.0, 0.12, (0.3, 0.9)),
    "flaky-one-trial": (1, 1.0, 0.0, 0.12, (0.3, 0.9)),
    "judge": (5, 4.8, 1.5, 0.2, (3.1, 3.9)),
    "judge-mostly-borderline": (5, 4.8, 1.5, 0.7, (3.1, 3.9)),
}
WOBBLE = 0.4  # the standard deviation of the judge's score; its pass mark is 3.5


def application(levels, draws, judged):
    async def answer(question):
        level = levels[int(question)]
        return f"quality {level}" if judged else "right" if draws.random() < level else "wrong"

    return answer


def wobbling_judge(draws):
    async def model(messages):
        quality = float(re.search(r"quality ([\d.]+)", messages[-1]["content"])[1])
        score = min(5, max(0, round(draws.gauss(quality, WOBBLE))))
        return json.dumps({"correctness": {"reason": "Simulated.", "score": score}})

    return ek.judge("correctness", model=model)


def simulate(scenario, suites, changes=("none", "swap")):
    """For each kind of change, a row for each suite: blocked, extra calls, and blocked without confirming."""
    trials, good, bad, share, between = SCENARIOS[scenario]
    judged, found = scenario.startswith("judge"), defaultdict(list)
    for seed in range(suites):
        draws = random.Random(f"{scenario} {seed}")
        kinds = draws.choices([good, bad, None], [0.92 - share, 0.08, share], k=len(CASES) - 2)
        levels = [good, bad, *(round(draws.uniform(*between), 3) if kind is None else kind for kind in kinds)]
        versions = {
            "none": levels,
            "swap": [bad, good, *levels[2:]],
            "diffuse": [(3.5 if judged else 0.5) if x == good and draws.random() < 0.1 else x for x in levels],
        }
        graders = [wobbling_judge(draws) if judged else ek.exact()]
        with tempfile.TemporaryDirectory() as store:
            how = {"store": store, "cache": False, "progress": False}
            baseline = ek.run(CASES, application(levels, draws, judged), graders, repeats=trials, **how)
            for change in changes:
                diff = ek.compare(baseline, ek.run(CASES, application(versions[change], draws, judged), graders, **how))
                unconfirmed, verdict = diff.gate(), diff.gate(confirm=True)
                found[change].append((verdict.exit_code == 1, verdict.reruns, unconfirmed.exit_code == 1))
    return found


def main():
    suites = int(sys.argv[1]) if sys.argv[1:] else 1000
    print(f"{'scenario':24}{'change':9}{'suites':>7}{'blocked':>9}{'95% interval':>16}{'extra calls':>13}  unconfirmed")
    for scenario in sys.argv[2:] or SCENARIOS:
        for change, rows in simulate(scenario, suites, ("none", "swap", "diffuse")).items():
            blocked, calls, unconfirmed = map(fmean, zip(*rows, strict=True))
            interval = "{:.1%} to {:.1%}".format(*wilson(blocked * suites, suites))
            line = f"{scenario:24}{change:9}{suites:7}{blocked:9.1%}{interval:>16}{calls:13.1f}{unconfirmed:13.1%}"
            print(line, flush=True)


if __name__ == "__main__":
    main()

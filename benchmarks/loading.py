"""How long simulated cases take to load from each format, and to check. JSONL and CSV must load within 2 s."""

import argparse
import json
import random
import statistics
import string
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd

import evalkit as ek

LIMIT_S = 2


def simulated(n):
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase + "çé", k=chance.randint(2, 9))) for _ in range(5000)]

    def sentence(length):
        return " ".join(chance.choices(words, k=length))

    return pd.DataFrame(
        {"id": f"case-{i}", "category": f"topic-{i % 8}", "input": f"{sentence(14)}?"}
        | {"expected": f"{sentence(10)}, {sentence(10)}.", "expected_terms": chance.choices(words, k=2)}
        for i in range(n)
    )


def write(frame, folder):
    frame.to_json(folder / "cases.jsonl", orient="records", lines=True, force_ascii=False)
    frame.to_json(folder / "cases.json", orient="records", indent=2, force_ascii=False)
    frame.assign(expected_terms=frame.expected_terms.map(json.dumps)).to_csv(folder / "cases.csv", index=False)
    frame.to_parquet(folder / "cases.parquet")


def timed(name, call, repeats):
    """Prints the medians, and returns the one by the clock."""
    clock, cpu = [], []
    for _ in range(repeats):
        started, used = time.perf_counter(), time.process_time()
        call()
        clock.append(time.perf_counter() - started)
        cpu.append(time.process_time() - used)
    print(f"{name:<14}{statistics.median(clock):6.2f} s ({statistics.median(cpu):.2f} s of CPU)")
    return statistics.median(clock)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(simulated(options.cases), folder)
        print(f"{options.cases:,} cases, median of {options.repeats}")
        seconds = {}
        for suffix in ("jsonl", "csv", "json", "parquet"):
            seconds[suffix] = timed(f"load {suffix}", partial(ek.load, folder / f"cases.{suffix}"), options.repeats)
        cases = ek.load(folder / "cases.jsonl")
        assert len(cases) == options.cases and cases.fingerprint == ek.load(folder / "cases.csv").fingerprint
        timed("check", partial(cases.check, store=folder / "store"), options.repeats)
    return max(seconds["jsonl"], seconds["csv"]) > LIMIT_S


if __name__ == "__main__":
    sys.exit(main())

"""How much faster a CPU-bound target runs on two workers, and what an executor adds to each call.

python benchmarks/executor.py
"""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from statistics import median
from time import perf_counter

import evalkit as ek

CASES = [{"id": f"c{n}", "input": str(n)} for n in range(400)]
BUSY_CASES, ROUNDS = 40, 3


def busy(question):
    return sum(n * n % 7 for n in range(2_000_000))


def idle(question):
    return question


@contextmanager
def dask(workers):
    from distributed import Client, LocalCluster

    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": private, "silence_logs": 50}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def pool(workers):
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


def seconds(cases, target, executor):
    with tempfile.TemporaryDirectory() as store:
        start = perf_counter()
        run = ek.run(cases, target, [], executor=executor, store=store, progress=False)
        took = perf_counter() - start
    assert run.results.outputs.column("status").to_pylist() == ["ok"] * len(cases)
    return took


def main():
    setups = [("none", nullcontext)]
    setups += [(f"{make.__name__}, {n}", lambda make=make, n=n: make(n)) for make in (pool, dask) for n in (1, 2)]
    print(f"{'executor, workers':20}{f'{BUSY_CASES} busy cases':>16}{'against none':>14}{'an idle call':>14}")
    alone = None
    for name, make in setups:
        with make() as executor:
            seconds(CASES[:4], busy, executor)  # starts the workers
            took = median(seconds(CASES[:BUSY_CASES], busy, executor) for _ in range(ROUNDS))
            each = median(seconds(CASES, idle, executor) for _ in range(ROUNDS)) / len(CASES)
        alone = alone or took
        print(f"{name:20}{took:14.2f} s{alone / took:13.2f}x{each * 1000:11.2f} ms")


if __name__ == "__main__":
    main()

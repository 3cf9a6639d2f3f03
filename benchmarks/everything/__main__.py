"""Time every public call, with its display, and every command, on 500 simulated cases and on ten times that.

    python -m benchmarks.everything
    python -m benchmarks.everything --calls 'compare|gate' --shapes long metrics

By default a row gets the shapes that bear on it; with --shapes it gets those named. "first" is the CPU time of the
call in a new process, on the plain shape, once its arguments are made. MB is what a call adds at its peak, or all of
a command's process. Each figure is one measurement. Rows on `few` use a tenth of the cases. It exits 1 if a row fails.
"""

import argparse
import collections
import multiprocessing
import os
import pkgutil
import re
import sys
import tempfile
import time
from pathlib import Path

import evalkit
from benchmarks.everything.calls import ROWS, uncovered
from benchmarks.everything.measuring import Cost, measure, quietly
from benchmarks.everything.projects import SHAPES, build

TINY, USUAL, LARGE = 60, 500, 5000
CALL_GOAL, COMMAND_GOAL, GROWTH_GOAL = 0.2, 1.0, 12
NOISE_SECONDS, NOISE_MEGABYTES = 0.02, 10  # growth is counted from at least this much
TIMEOUT = 120
LIBRARIES = ["pandas", "pyarrow.parquet", "duckdb", "matplotlib.pyplot", "scipy.special", "openai", "anywidget"]
LIBRARIES += ["matplotlib.backends.backend_agg", "multiprocessing.pool", "benchmarks.everything.measuring"]
HEADER = "| call | shape | first s | wall s | CPU s | MB | 10x wall s | 10x CPU s | 10x MB | misses |"


def misses(row, usual, large, clock):
    seconds, tenfold = getattr(usual, clock), getattr(large, clock)
    goal = {"reads": COMMAND_GOAL} if row.is_command else {"reads": CALL_GOAL, "writes": CALL_GOAL}
    if row.effect in goal and seconds > goal[row.effect]:
        yield f"over {goal[row.effect]:g} s"
    if (growth := tenfold / max(seconds, NOISE_SECONDS)) > GROWTH_GOAL:
        yield f"time x{growth:.0f}"
    if (growth := large.megabytes / max(usual.megabytes, NOISE_MEGABYTES)) > GROWTH_GOAL:
        yield f"memory x{growth:.0f}"


class Bench:
    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment | {"MPLBACKEND": "agg"}

    def apart(self, function, *arguments, start="forkserver"):
        """A function's result from a process of its own, or the text of its failure."""
        with multiprocessing.get_context(start).Pool(1) as pool:
            try:
                return pool.apply_async(quietly, (self.environment, function, *arguments)).get(TIMEOUT)
            except multiprocessing.TimeoutError:
                return f"no answer in {TIMEOUT} s"

    def project(self, shape, size):
        folder = self.folder / f"{shape}-{size}"
        if not folder.exists() and (failure := self.apart(build, folder, SHAPES[shape](size))):
            sys.exit(f"Could not build the project {folder.name}. {failure}")
        return folder

    def cells(self, row, shape, options):
        tiny, projects = self.project("plain", TINY), [self.project(shape, size) for size in (USUAL, LARGE)]
        costs = [self.apart(measure, row, project, tiny) for project in projects]
        if options.first and shape == "plain" and not row.is_command:
            costs.append(self.apart(measure, row, projects[0], start="spawn"))
        if failures := [cost for cost in costs if not isinstance(cost, Cost)]:
            return [*[""] * 7, f"FAILED {failures[0]}"]
        usual, large, *first = costs
        figures = [f"{c.wall:.2f} | {c.cpu:.2f} | {c.megabytes:.0f}" for c in (usual, large)]
        return [f"{first[0].cpu:.2f}" if first else "", *figures, ", ".join(misses(row, usual, large, options.clock))]


def main():
    from tests.support.provider import Provider

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", default="", help="a regular expression that picks rows")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="what the goals are held against")
    parser.add_argument("--first", action=argparse.BooleanOptionalAction, default=True, help="time first calls too")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the projects, and to find them again")
    options = parser.parse_args()
    if missing := uncovered():
        sys.exit(f"Nothing times {', '.join(missing)}. Add a row to benchmarks/everything/calls.py.")
    chosen = [(r, shape) for r in ROWS if re.search(options.calls, r.code) for shape in options.shapes or r.shapes]
    if not chosen:
        parser.error(f"No row matches {options.calls!r}.")

    # Forks of one process that has imported everything make a warm measurement cheap.
    modules = [module.name for module in pkgutil.walk_packages(evalkit.__path__, "evalkit.") if "__" not in module.name]
    multiprocessing.set_forkserver_preload([*LIBRARIES, *modules])
    os.environ["MPLBACKEND"] = "agg"
    began, notes = time.perf_counter(), []
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    with tempfile.TemporaryDirectory() as folder, Provider() as provider:
        provider.requests = collections.deque(maxlen=1)
        bench = Bench(Path(options.keep or folder).resolve(), provider.env)
        for row, shape in chosen:
            cells = bench.cells(row, shape, options)
            notes.append(cells[-1])
            print("|", " | ".join([f"`{row.code}`", shape, *cells]), "|", flush=True)
    failed = sum(note.startswith("FAILED") for note in notes)
    missed = sum(map(bool, notes)) - failed
    print(f"\n{len(notes)} rows in {time.perf_counter() - began:.0f} s: {missed} miss a goal and {failed} failed.")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()

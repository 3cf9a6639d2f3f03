"""One measurement, in a process that makes no other. Memory is read from /proc, so this needs Linux."""

import gc
import io
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import evalkit as ek
from benchmarks.everything.calls import BEFORE, GIVEN
from benchmarks.everything.projects import enter

# A child's ru_maxrss starts at its parent's, so a command reports its own peak as it exits.
COMMAND = """import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
from evalkit.cli.main import main
main()"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def clocks():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def since(start):
    return [now - then for now, then in zip(clocks(), start, strict=True)]


def peak(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def prepared(code, names):
    """Compile an expression, and make in `names` whatever it is given."""
    compiled = compile(code, "<row>", "eval")
    for name in re.findall(r"(?<![\w.'])\w+(?![\w'=])", code):
        if name in GIVEN and name not in names:
            names[name] = eval(prepared(GIVEN[name], names), names)
    return compiled


def display(result):
    """What Jupyter asks of a cell's value."""
    if hasattr(result, "figure"):
        result.figure.savefig(io.BytesIO(), format="png")
    elif hasattr(result, "_repr_mimebundle_"):
        result._repr_mimebundle_()
    elif hasattr(result, "_repr_html_"):
        result._repr_html_(), repr(result)


def call(code, folder):
    """The memory is what the call adds to the process at its peak."""
    enter(folder)
    names = {"ek": ek}
    compiled = prepared(code, names)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = peak(Path("/proc/self/status").read_text()), clocks()
    display(eval(compiled, names))
    return Cost(*since(start), peak(Path("/proc/self/status").read_text()) - before)


def command(line, folder):
    """The memory is the whole process's."""
    enter(folder)
    prepared(BEFORE.get(line, "None"), {})
    start = clocks()
    done = subprocess.run([sys.executable, "-c", COMMAND, *shlex.split(line)[1:]], capture_output=True, text=True)
    spent = since(start)
    if done.returncode not in (0, 1, 3) or "Traceback" in done.stderr:  # 1 and 3 are the gate's verdicts
        raise RuntimeError(f"exit {done.returncode}: {done.stderr.partition('Name:')[0]}")
    return Cost(*spent, peak(done.stderr))


def measure(row, folder, warm_up=None):
    """`warm_up` is a tiny project. A call there pays for imports, and leaves nothing of `folder` in any cache."""
    gc.freeze()  # or the collector makes this process copy every page that it shares with its parent

    def once(function, project):
        if row.effect == "reads":
            return function(row.code, project)
        with tempfile.TemporaryDirectory(dir=project.parent) as copy:
            subprocess.run(["cp", "-a", f"{project}/.", copy], check=True)
            return function(row.code, copy)

    if row.is_command:
        return once(command, folder)
    if warm_up:
        once(call, warm_up)
    return once(call, folder)


def quietly(environment, function, *arguments):
    """Run a function with no output, and with none of the user's stores, keys or servers in reach."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
    os.environ.clear()
    os.environ.update(kept | environment)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        return function(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"

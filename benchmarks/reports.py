"""How long reports take to write and to open, and how long `evalkit view` takes on a large store.

The answers are simulated. Opening and searching are timed in Chromium, which must be on PATH.
"""

import argparse
import random
import shutil
import tempfile
import time
from pathlib import Path

from history import fill, real_run
from playwright.sync_api import sync_playwright

import evalkit as ek

WORDS = [f"word{number}" for number in range(2_000)]
SEARCH = """() => {
  const start = performance.now(), box = document.querySelector("input");
  box.value = "item 77";
  box.dispatchEvent(new Event("input", { bubbles: true }));
  document.body.offsetHeight;
  return (performance.now() - start) / 1000;
}"""


def comparison(store, cases, words):
    """Two runs whose every answer differs in a few words."""
    runs = []
    for version in ("a", "b"):
        chance, rows = random.Random(version), []
        for number in range(cases):
            answer = random.Random(number).choices(WORDS, k=words)
            answer[::20] = chance.choices(WORDS, k=len(answer[::20]))
            case = {"id": f"case-{number}", "input": f"What is item {number} for?", "category": f"topic-{number % 8}"}
            rows.append(case | {"output": " ".join(answer), "correct": int(chance.random() < 0.9)})
        runs.append(ek.ingest(rows, name=version, scores=["correct"], store=store, progress=False))
    return ek.compare(*runs)


def timed(name, call, *arguments, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    path = call(*arguments, **options)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    files = path.parent.iterdir() if path.name == "index.html" else [path]
    print(f"{name:48}{wall:8.2f}{cpu:8.2f}{sum(file.stat().st_size for file in files) / 1e6:8.1f}")


def in_chromium(path):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=shutil.which("chromium")) as app:
        page, start = app.new_page(), time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("summary")
        print(f"{'  opened in Chromium':48}{time.perf_counter() - start:8.2f}")
        print(f"{'  first search':48}{page.evaluate(SEARCH):8.2f}\n{'  next search':48}{page.evaluate(SEARCH):8.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="in the store that is viewed")
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        ek.report(comparison(folder / "warm", 16, 5), folder / "r.html")  # the first call also imports libraries
        print(f"{'':48}{'wall s':>8}{'CPU s':>8}{'MB':>8}")
        for cases, words in ((1_000, 500), (50_000, 50)):
            diff = comparison(folder / str(cases), cases, words)
            for suffix in ("md", "json", "xlsx", "html"):
                timed(f"{cases:,} cases of {words} words, .{suffix}", ek.report, diff, folder / f"r.{suffix}")
            in_chromium(folder / "r.html")
        store = fill(folder, runs)
        timed(f"view of {runs:,} runs of 500 cases, first time", ek.view, store=store, open=False)
        timed("  with nothing new", ek.view, store=store, open=False)
        real_run(store, 8)
        timed("  with one new run", ek.view, store=store, open=False)


if __name__ == "__main__":
    main()

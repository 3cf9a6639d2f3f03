"""How quickly the widgets open on 50,000 simulated cases and show the next item, in JupyterLab in Chromium.

python -m benchmarks.widgets
"""

import random
import statistics
import tempfile
from pathlib import Path

import evalkit as ek
from tests.support.jupyter import jupyter_lab

CASES, PRESSES, OPENINGS = 50_000, 200, 3
WIDGETS = {
    "label": ("ek.label(new, 'correct', annotator='{}')", "p"),
    "Comparison.browse": ("diff.browse(annotator='{}')", "1"),
    "Run.browse": ("new.browse(annotator='{}')", "f"),
}
# A task that is queued from an animation frame runs just after that frame has been painted.
WATCH = """() => {
    const painted = (then) => requestAnimationFrame(() => {
        scheduler.postTask(() => then(performance.now()), { priority: "user-blocking" });
    });
    jupyterapp.commands.commandExecuted.connect(() => { window.began ??= performance.now(); });
    new MutationObserver(() => {
        if (window.opened === null && document.querySelector(".ekw-side")) {
            window.opened = 0;
            painted((now) => { window.opened = now - began; });
        }
    }).observe(document.body, { childList: true, subtree: true });
    addEventListener("keydown", (event) => painted((now) => {
        presses.push(document.querySelector(".ekw-side") ? now - event.timeStamp : Infinity);
    }), true);
}"""


def make_runs(store):
    chance, words = random.Random(0), [f"word{n}" for n in range(2000)]
    texts = [chance.choices(words, k=120) for _ in range(CASES)]
    for name in ("old", "new"):
        rows = [
            {
                "id": f"c{n}",
                "input": " ".join(text[:15]),
                "output": " ".join(text[:50] + chance.choices(words, k=10) + text[50:]),
                "correct": chance.random() < 0.8,
            }
            for n, text in enumerate(texts)
        ]
        ek.ingest(rows, name=name, scores=["correct"], store=store, progress=False)


def main():
    with tempfile.TemporaryDirectory() as folder:
        make_runs(Path(folder) / "store")
        with jupyter_lab(Path(folder)) as lab:
            page = lab.open("import evalkit as ek; new = ek.get('new'); diff = ek.compare('old', new)")
            page.evaluate(WATCH)
            print(f"{CASES:,} cases; {PRESSES} labels, ten a second; times in ms, from the command or key to the paint")
            print(f"{'widget':<20}{'first open':>12}{'open again':>12}{'next: median':>14}{'95%':>7}{'worst':>7}")
            for name, (code, key) in WIDGETS.items():
                opened = []
                for attempt in range(OPENINGS):
                    lab.clear()
                    page.evaluate("window.began = window.opened = null; window.presses = []")
                    lab.run(code.format(f"{name} {attempt}"))
                    opened.append(page.wait_for_function("window.opened").json_value())
                page.locator(".ekw").focus()
                for _ in range(PRESSES):
                    page.keyboard.press(key)
                    page.wait_for_timeout(100)
                page.get_by_text(f"{PRESSES} of").wait_for()
                times = sorted(page.evaluate("presses"))
                row = f"{name:<20}{opened[0]:>12.0f}{statistics.median(opened[1:]):>12.0f}"
                print(f"{row}{statistics.median(times):>14.1f}{times[int(0.95 * len(times))]:>7.1f}{times[-1]:>7.1f}")


if __name__ == "__main__":
    main()

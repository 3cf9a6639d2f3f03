"""The progress bar: done, failed, spend and time left, for whoever is watching."""

from __future__ import annotations

import sys
from time import monotonic
from typing import Any


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class Progress:
    """Make it on the caller's thread, so that it shows in the caller's cell. `show=None` stays out of logs."""

    def __init__(self, title: str, total: int, show: bool | None = None) -> None:
        self.done = self.failed = 0
        self.cost_usd = 0.0
        self._next_draw = 0.0
        self._bar: Any = None
        if total and (show or (show is None and (in_notebook() or sys.stderr.isatty()))):
            from tqdm.auto import tqdm

            layout = "{desc} {bar} {n_fmt}/{total_fmt}{postfix}, {remaining} left"
            self._bar = tqdm(total=total, desc=title, bar_format=layout, leave=False, smoothing=0.05, miniters=1)

    def advance(self, failed: bool = False) -> None:
        self.done += 1
        self.failed += failed
        if self._bar is not None and (monotonic() > self._next_draw or self.done == self._bar.total):
            self._next_draw = monotonic() + 0.1
            notes = {f"{self.failed} failed": self.failed, f"${self.cost_usd:.4f}": self.cost_usd}
            self._bar.set_postfix_str(", ".join(note for note, amount in notes.items() if amount), refresh=False)
            self._bar.update(self.done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

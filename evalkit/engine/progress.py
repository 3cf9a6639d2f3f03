"""The progress bar: done, failed, spend and time left, for whoever is watching."""

from __future__ import annotations

import asyncio
import sys
from contextlib import suppress
from time import monotonic
from typing import Any

DRAW_EVERY_S = 0.1


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class Progress:
    """Make it on the caller's thread, so that it shows in the caller's cell. `show=None` stays out of logs."""

    def __init__(self, title: str, total: int, show: bool | None = None) -> None:
        self.done = self.failed = 0
        self.cost_usd = 0.0
        self._next_draw, self._draw_due = 0.0, False
        self._bar: Any = None
        if total and (show or (show is None and (in_notebook() or sys.stderr.isatty()))):
            from tqdm.auto import tqdm

            layout = "{desc} {bar} {n_fmt}/{total_fmt}{postfix}, {remaining} left"
            self._bar = tqdm(
                total=total, desc=title, bar_format=layout, leave=False, smoothing=0.05, miniters=1, mininterval=0
            )

    def advance(self, failed: bool = False) -> None:
        self.done += 1
        self.failed += failed
        if self._bar is None:
            return
        if monotonic() > self._next_draw or self.done == self._bar.total:
            self._draw()
        elif not self._draw_due:
            # Without this, a burst of results and then a slow call would leave an old count on screen.
            with suppress(RuntimeError):  # no event loop
                asyncio.get_running_loop().call_later(DRAW_EVERY_S, self._draw)
                self._draw_due = True

    def _draw(self) -> None:
        self._next_draw, self._draw_due = monotonic() + DRAW_EVERY_S, False
        notes = {f"{self.failed} failed": self.failed, f"${self.cost_usd:.4f}": self.cost_usd}
        self._bar.set_postfix_str(", ".join(note for note, amount in notes.items() if amount), refresh=False)
        self._bar.update(self.done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

"""The panel that picks two runs, and shows their comparison and its browser."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets

from evalkit.errors import EvalkitError
from evalkit.store.results import RunInfo
from evalkit.views.blocks import Block, Text, percent, when
from evalkit.views.html import to_html
from evalkit.views.scoreboards import listing_blocks
from evalkit.views.widgets.deck import TableWithoutKernel


class Picker(TableWithoutKernel, ipywidgets.VBox):
    """`infos` are newest first. It starts with the newest run, against the one before it in its suite."""

    def __init__(self, infos: list[RunInfo], compare: Callable[[str, str], Any]) -> None:
        self._infos, self._compare = infos, compare
        self.comparison: Any = None
        self.browser: Any = None
        options = [
            (f"{i.name} · {percent(i.summary.get('pass_rate'))} · {i.suite} · {when(i.started_at)} · {i.id[:6]}", i.id)
            for i in infos
        ]
        before = next((info for info in infos[1:] if info.suite == infos[0].suite), infos[1])
        self.baseline, self.candidate = (
            ipywidgets.Dropdown(options=options, value=info.id, description=name, layout={"width": "46%"})
            for name, info in (("Baseline", before), ("Candidate", infos[0]))
        )
        self._summary = ipywidgets.HTML()
        hide = ipywidgets.HTML(f"<style>{self._hiding()}</style>")
        self._menus = ipywidgets.HBox([self.baseline, self.candidate, hide])
        super().__init__()
        for menu in (self.baseline, self.candidate):
            menu.observe(self._show, "value")
        self._show()

    def _say(self, html: str) -> None:
        self._summary.value = f'<div style="color: var(--jp-content-font-color1)">{html}</div>'

    def _show(self, _change: Any = None) -> None:
        self.children = [self._menus, self._summary]
        if self.browser:
            self.browser.close()
        self.comparison = self.browser = None
        self._say(to_html([Text("Comparing…", "muted")]))
        try:
            self.comparison = self._compare(self.baseline.value, self.candidate.value)
        except EvalkitError as error:
            return self._say(to_html([Text(str(error), "bad")]))
        self.browser = self.comparison.browse()
        self.children = [self._menus, self.browser, self._summary]
        return self._say(self.comparison._repr_html_())

    def _blocks(self) -> list[Block]:
        return self.comparison._blocks() if self.comparison else listing_blocks(self._infos[:10], len(self._infos))

"""The base of every result object: it shows itself in a notebook and in a terminal, from the same blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import orjson

from evalkit.records import to_json
from evalkit.views.blocks import Block
from evalkit.views.html import to_html
from evalkit.views.markdown import to_markdown
from evalkit.views.terminal import to_text


class Shown(ABC):
    @abstractmethod
    def _blocks(self) -> list[Block]: ...

    @abstractmethod
    def _summary(self) -> Any:
        """The figures behind the blocks, as dataclasses, dicts and lists."""

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return orjson.loads(to_json(self._summary()))

    def to_markdown(self) -> str:
        return to_markdown(self._blocks())

    def _repr_html_(self) -> str:
        return to_html(self._blocks())

    def __repr__(self) -> str:
        return to_text(self._blocks())

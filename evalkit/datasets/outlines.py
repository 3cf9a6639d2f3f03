"""Where the cases stand in the text of a JSON or YAML file, so that one can be added or cut and the rest left alone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from evalkit.datasets.documents import blank_leading_comments, yaml_events

Span = tuple[int, int]
_BETWEEN = re.compile(r"[\s,:]*")


@dataclass
class Outline:
    items: list[Span] = field(default_factory=list)
    values: dict[str | None, Span] = field(default_factory=dict)  # by top-level key; None for a file that is a list


def outline_json(text: str, key: str | None) -> Outline:
    """`key` holds the list of cases. The text must be valid."""
    text = blank_leading_comments(text)
    start = len(text) - len(text.lstrip())
    values: dict[str | None, Span] = {None: (start, len(text.rstrip()))}
    if key is not None:
        spans = _members(text, start)
        values = {json.loads(text[a:b], strict=False): value for (a, b), value in zip(spans, spans, strict=True)}
    return Outline(list(_members(text, values[key][0])), values)


def _members(text: str, opening: int) -> Iterator[Span]:
    decode, end = json.JSONDecoder(strict=False).raw_decode, opening + 1
    while (gap := _BETWEEN.match(text, end)) and text[gap.end()] not in "]}":
        end = decode(text, gap.end())[1]
        yield gap.end(), end


def outline_yaml(text: str, key: str | None) -> Outline:
    """A block ends with its last value, so that a comment below it is no part of it."""
    outline = Outline()
    starts: list[int] = []
    top_level = 0 if key is None else 1
    name, end = None, 0
    for event in yaml_events(blank_leading_comments(text)):
        kind = type(event).__name__
        if kind in ("MappingStartEvent", "SequenceStartEvent"):
            starts.append(event.start_mark.index)
        if kind not in ("ScalarEvent", "AliasEvent", "MappingEndEvent", "SequenceEndEvent"):
            continue
        start = starts.pop() if kind.endswith("EndEvent") else event.start_mark.index
        if event.end_mark.index > event.start_mark.index or kind == "ScalarEvent":
            end = event.end_mark.index
        if len(starts) == top_level + 1 and name == key:
            outline.items.append((start, start + len(text[start:end].rstrip())))
        elif len(starts) == top_level and top_level and name is None:
            name = event.value
        elif len(starts) == top_level:
            outline.values[name], name = (start, end), None
    return outline

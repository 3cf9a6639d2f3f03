"""Lays a value out for reading, as blocks of plain text, and marks how two values differ.

A block has a `kind` (prose or code), perhaps a `name` (a speaker, a passage's number or a field), and `parts`: its
text, cut so that every second part is a difference.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import orjson
from rapidfuzz.distance import Indel

from evalkit.datasets.documents import is_too_deep
from evalkit.records import as_text, is_conversation

Piece = dict[str, Any]
Span = tuple[int, int]
LONGEST = 100_000  # characters shown of one text
MOST_WORDS = 3_000  # past which texts are compared by sentence, as the time grows with the square
MOST_FIELDS = 1_000
ALIKE = 0.3  # the share of words in common below which marks would cover everything, and so say nothing
FEW_WORDS = 12  # answers this short are marked however they differ
_CJK = "\u3040-\u30ff\u3400-\u9fff"  # written with no spaces
_WORD = re.compile(rf"[{_CJK}]|[^\s.,;:!?()\[\]{{}}\"{_CJK}]+|\S")
_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|[。]|$)", re.MULTILINE)
_FENCE = re.compile(r"^ *```[^`\n]*\n(.*?)(?:\n *```[ \r]*$|\Z)", re.MULTILINE | re.DOTALL)


def _parsed(text: str) -> Any:
    if len(text) > LONGEST or text.lstrip()[:1] not in ("[", "{"):
        return text
    try:
        # orjson refuses what could not be sent to the browser; json keeps long integers whole.
        return text if is_too_deep(orjson.loads(text)) else json.loads(text)
    except ValueError:
        return text


def _json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def _cut(text: str) -> str:
    if len(text) <= LONGEST:
        return text
    gap = f"\n\n[… {len(text) - LONGEST:,} characters are not shown; the run's .outputs has them all …]\n\n"
    return text[: LONGEST // 2] + gap + text[-LONGEST // 2 :]


def _text(text: str, marks: Sequence[Span] = (), name: str | None = None) -> list[Piece]:
    regions, done = [], 0
    for fence in _FENCE.finditer(text):
        regions += [("prose", done, fence.start()), ("code", *fence.span(1))]
        done = fence.end()
    blocks: list[Piece] = []
    for kind, start, end in [*regions, ("prose", done, len(text))]:
        if region := text[start:end].strip("\n"):
            start = text.index(region, start)
            end = start + len(region)
            inside = [mark for mark in marks if mark[1] > start and mark[0] < end]
            edges = [start, *(min(max(edge, start), end) for mark in inside for edge in mark), end]
            parts = [text[a:b] for a, b in pairwise(edges)]
            blocks.append({"kind": kind, "name": name and "" if blocks else name, "parts": parts})
    return blocks


def laid_out(text: str | None, *, passages: bool = False) -> list[Piece]:
    value = _parsed(text or "")
    if isinstance(value, str):
        return _text(_cut(value))
    if is_conversation(value):
        return [block for message in value for block in _text(_said(message), name=str(message["role"]))]
    if passages and isinstance(value, list):
        return [block for n, item in enumerate(value, 1) for block in _text(as_text(item), name=str(n))]
    return [{"kind": "code", "parts": [_json(value)]}]


def _said(message: dict[str, Any]) -> str:
    content = message.get("content")
    rest = {key: value for key, value in message.items() if key != "role" and value is not None}
    if isinstance(content, str):
        del rest["content"]
    return (content if isinstance(content, str) else "") + (f"\n```\n{_json(rest)}\n```" if rest else "")


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            step = f".{key}" if key.isidentifier() else f"[{_json(key)}]"
            yield from _fields(item, (path + step).removeprefix("."))
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _fields(item, f"{path}[{index}]")
    else:
        yield path, _json(value, None)


def _marks(left: str, right: str) -> list[list[Span]] | None:
    """Where each text differs from the other. None when they have too little in common for that to help."""
    for pattern in (_WORD, _SENTENCE):
        tokens = [list(pattern.finditer(text)) for text in (left, right)]
        if max(map(len, tokens)) <= MOST_WORDS:
            break
    else:
        return None
    old, new = ([token[0] for token in side] for side in tokens)
    if max(len(old), len(new)) > FEW_WORDS and Indel.normalized_similarity(old, new) < ALIKE:
        return None
    marks: list[list[Span]] = [[], []]
    done = (0, 0)
    for same in Indel.editops(old, new).as_matching_blocks():  # the last is empty, and at the end of both
        for side, spans, start, end in zip(tokens, marks, done, (same.a, same.b), strict=True):
            if end > start:
                spans.append((side[start].start(), side[end - 1].end()))
        done = (same.a + same.size, same.b + same.size)
    return marks


def compared(left: str | None, right: str | None) -> tuple[list[Piece], list[Piece], str]:
    """Both outputs with their differences marked, and a remark where the marks alone would mislead."""
    if left is None or right is None or left == right:
        return laid_out(left), laid_out(right), "the same answer" if left == right and left is not None else ""
    values = _parsed(left), _parsed(right)
    if not any(isinstance(value, str) or is_conversation(value) for value in values):
        old, new = (dict(_fields(value)) for value in values)
        if len(paths := old | new) <= MOST_FIELDS:
            rows = [_field(path, old.get(path), new.get(path)) for path in paths]
            return [row[0] for row in rows], [row[1] for row in rows], "the same fields" if old == new else ""
    left, right = _cut(left), _cut(right)
    if (marks := _marks(left, right)) is None:
        return laid_out(left), laid_out(right), "rewritten, so no words are marked"
    return _text(left, marks[0]), _text(right, marks[1]), "" if any(marks) else "no word shown differs"


def _field(path: str, *values: str | None) -> list[Piece]:
    left, right = (value or "(absent)" for value in values)
    marks = _marks(left, right) if left[0] == right[0] == '"' and " " in left else None
    blocks = []
    for side, text in enumerate((left, right)):
        whole = [(0, len(text))] if left != right else []
        spans = marks[side] if marks and any(marks) else whole
        blocks.append(_text(text, spans, path)[0] | {"kind": "field"})
    return blocks

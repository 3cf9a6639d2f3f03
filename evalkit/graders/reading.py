"""Reads what models and case files hold: text in any form, JSON among prose, and values that were saved as text."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from evalkit.records import as_text, to_json

MISSING: Any = object()
TRUTHS = {"true": True, "yes": True, "sim": True, "false": False, "no": False, "não": False}

_LOOKALIKES = str.maketrans("‘’“”«»‐‑–−", '\'\'""""----', "\u00ad\u200b\u2060\ufeff")
_RAISED = re.compile(r"(?<=[0-9])(?=[²³¹⁰⁴-⁹¼-¾⅐-⅞])")
_STRING_OR_COMMA = re.compile(r'"(?:[^"\\]|\\.)*+"|,')
_NUMERAL = re.compile(r"[-+]?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+]?[0-9]{1,3})?")  # 007 is a code, not a number
_OPENING = re.compile(r"""(\[\s*)?\{\s*["'}]""")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{}]', re.DOTALL)
_FENCE = re.compile(r"```(?:json\w*)?(.*?)```", re.DOTALL | re.IGNORECASE)


def fold(text: str) -> str:
    """The text with letter case, Unicode form and spacing evened out. Accents, signs and punctuation stay."""
    if not text.isascii():
        # Without the space, 10² would become 102.
        text = unicodedata.normalize("NFKC", _RAISED.sub(" ", text)).translate(_LOOKALIKES)
    return " ".join(text.casefold().split())


def words_of(value: Any) -> str:
    """Any value as text to search. JSON loses its escapes, such as \\n and \\u00e9, and [80,443] holds two numbers."""
    if isinstance(value, str) and from_cell(value) is value:
        return value
    return _STRING_OR_COMMA.sub(lambda part: ", " if part[0] == "," else f'"{json.loads(part[0])}"', as_text(value))


def shown(value: Any, limit: int = 80) -> str:
    """A value for a reason, short, and with text in quotes so that "5" and 5 can be told apart."""
    text = as_text(value) if value is not None else "null"
    text = text if len(text) <= limit else text[:limit] + "…"
    return f'"{text}"' if isinstance(value, str) else text


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs) and any(members[key] != value for key, value in pairs):
        raise ValueError("one key has two values")
    return members


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_no_constant)


def parse(text: str, *, lenient: bool = False) -> Any:
    """The JSON value that the whole text spells, or MISSING. `lenient` allows line breaks within strings."""
    try:
        return json.loads(text, object_pairs_hook=_unique, strict=False) if lenient else _DECODER.decode(text)
    except (ValueError, RecursionError):
        return MISSING


def json_spans(text: str) -> Iterator[str]:
    """The outermost stretches that look like JSON objects. What is nested in a broken one is never offered alone."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth, end = 0, len(text)
        for token in _TOKEN.finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth == 0:
                end = token.end()
                break
        yield text[opening.start() : end]


def without_thinking(text: str) -> str:
    """What follows a reasoning model's thoughts, whose opening tag some servers leave out."""
    answer = text.rpartition("</think>")[2]
    return "" if answer.lstrip().startswith("<think>") else answer


def json_in(output: Any) -> Any:
    """The JSON that an output is, else that of its last fence, else its last object among prose, else MISSING."""
    if not isinstance(output, str):
        return output
    if (whole := parse(output)) is not MISSING:
        return whole
    text = without_thinking(output)
    for candidate in [text, *_FENCE.findall(text)[-1:], *list(json_spans(text))[-1:]]:
        if (value := parse(candidate)) is not MISSING:
            return value
    return MISSING


def from_cell(value: Any) -> Any:
    """The list or object that a spreadsheet's cell spells in JSON. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{") and (parsed := parse(value)) is not MISSING:
        return parsed
    return value


def as_stored(value: Any) -> Any:
    """A value as the store gives it back: a date is its text, and a set a list."""
    return value if value is None or isinstance(value, str | int | float | list | dict) else json.loads(to_json(value))


def as_list(value: Any) -> list[Any]:
    """The items of a list, or of a cell that spells one; a lone value as one item; and nothing as none."""
    value = from_cell(as_stored(value))
    return value if isinstance(value, list) else [] if value is None else [value]


def as_decimal(number: int | float) -> Decimal:
    """A number without its binary rounding, so that 0.1 + 0.2 is 0.3."""
    return Decimal(number if isinstance(number, int) else f"{number:.15g}")


def spells(text: str, value: Any) -> bool:
    """Whether text spells this number, bool or null, as a YAML or CSV file would. "1" does not spell true."""
    text = fold(text)
    if value is None:
        return text in ("null", "none")
    if isinstance(value, bool):
        return TRUTHS.get(text) is value
    if isinstance(value, int | float):
        return bool(_NUMERAL.fullmatch(text)) and Decimal(text) == as_decimal(value)
    return False


def same(expected: Any, actual: Any, normalize: bool = True) -> bool:
    """Whether two JSON values are alike. Expected text may stand for a number or a bool, but not the other way."""
    expected, actual = as_stored(expected), as_stored(actual)
    if isinstance(expected, str):
        if isinstance(actual, str):
            return expected == actual or (normalize and fold(expected) == fold(actual))
        if (parsed := from_cell(expected)) is expected:
            return spells(expected, actual)
        expected = parsed
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(same(v, actual[k], normalize) for k, v in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(
            same(e, a, normalize) for e, a in zip(expected, actual, strict=True)
        )
    if isinstance(expected, bool) or isinstance(actual, bool):
        return expected is actual
    if isinstance(expected, int | float) and isinstance(actual, int | float):
        return as_decimal(expected) == as_decimal(actual)
    return bool(expected == actual)

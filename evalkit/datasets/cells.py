"""Reads one cell as a verdict, a number, a date, a list or JSON. A `ValueError` says what the cell should hold."""

from __future__ import annotations

import ast
import contextlib
import json
import math
import re
import unicodedata
import warnings
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from evalkit.datasets.documents import is_too_deep
from evalkit.records import as_text

_YES = {"1", "1.0", "true", "yes", "y", "pass", "passed", "correct", "sim", "s", "verdadeiro", "aprovado", "correto"}
_NO = {"0", "0.0", "false", "no", "n", "fail", "failed", "incorrect", "nao", "falso", "reprovado", "incorreto"}
_VERDICTS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False) | {"não": False}
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}
_DAY_AND_MONTH = re.compile(r"(\d{1,2})[/.-](\d{1,2})[/.-]\d{2}")


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`Expected Output`, `expectedOutput` and `expected-output` are all `expected_output`. Accents go too."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", letters)).strip("_").lower()


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_missing(value: Any) -> bool:
    """For cells that hold no free text, where `NA` can only mean that there is no value."""
    return value is None or value != value or (isinstance(value, str) and value.strip().lower() in _MISSING)


def as_label(value: Any) -> str | None:
    """An id or a category. A whole number that a spreadsheet made a float is still that number."""
    if type(value) is not str:
        value = as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
    return value.strip() or None


def as_verdict(value: Any) -> bool | None:
    """True or False for yes/no, pass/fail, 1/0 and the like, in English or Portuguese. None for anything else."""
    return _VERDICTS.get(str(value).strip().lower())


def as_flag(value: Any) -> bool | None:
    verdict = as_verdict(value)
    if verdict is None and not is_missing(value):
        raise ValueError("Write true or false")
    return verdict


def as_number(value: Any, unit: str = "") -> float | None:
    """A finite number. `4,5` is 4.5, while `1,234` could be two numbers and is refused."""
    if is_missing(value):
        return None
    if isinstance(value, str) and unit:
        value = value.strip().removeprefix(unit).removesuffix(unit)
    if isinstance(value, str) and "," in value:
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", value.strip()):
            raise ValueError("Its comma may mark thousands or decimals: write it with a decimal point, or with no mark")
        value = value.replace(",", ".")
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        is_share = isinstance(value, str) and value.rstrip().endswith("%")
        if math.isfinite(number := float(value.rstrip()[:-1]) / 100 if is_share else float(value)):
            return number
    raise ValueError("Write a plain number, such as 4 or 0.75")


def as_time(value: Any) -> datetime | None:
    """A date or a time, in UTC unless it names its zone. One whose day and month could be swapped is refused."""
    if is_missing(value):
        return None
    text = str(value).strip()
    swappable = _DAY_AND_MONTH.match(text)
    if swappable and int(swappable[1]) != int(swappable[2]) and max(map(int, swappable.groups())) <= 12:
        raise ValueError("Its day and month could be either way round: write it as YYYY-MM-DD")
    try:
        if re.fullmatch(r"\d{10}(\d{3}|\.\d+)?", text):  # seconds or milliseconds since 1970
            return datetime.fromtimestamp(float(text) / (1000 if float(text) > 1e11 else 1), UTC)
        if re.fullmatch(r"[3-6]\d{4}(\.\d+)?", text):  # a spreadsheet's count of days
            return datetime(1899, 12, 30, tzinfo=UTC) + timedelta(seconds=round(float(text) * 86400))
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            from dateutil.parser import parse

            time = parse(text[:100], default=datetime(1, 1, 1))
        if time.year >= 1970:
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError("Write a date as YYYY-MM-DD")


def unpack(value: Any) -> Any:
    """The list or object that a cell spells in JSON, or as pandas writes one. Anything else comes back as it is."""
    if type(value) is not str or value.lstrip()[:1] not in ("[", "{") or value.rstrip()[-1] not in "]}":
        return value
    with contextlib.suppress(ValueError, RecursionError):
        return value if is_too_deep(parsed := json.loads(value)) else parsed
    if "'" in value and len(value) < 1_000_000:
        unreadable = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
        with contextlib.suppress(*unreadable), warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value


def as_terms(value: Any, *, split: bool = False) -> list[str]:
    """A list of texts. With `split`, a cell is cut at line ends, or else at `|`, `;` or a comma and a space."""
    value = unpack(value)
    if isinstance(value, dict):
        raise ValueError("Write a list of texts")
    if isinstance(value, str) and split:
        separator = next((mark for mark in ("\n", "|", ";", ", ") if mark in value), "\n")
        value = [term.strip() for term in value.split(separator)]
    return [as_text(term) for term in (value if isinstance(value, list | tuple) else [value]) if not is_blank(term)]


def as_tools(value: Any) -> list[dict[str, Any]]:
    """Tool calls as `{"name", "arguments"}`, from bare names or from OpenAI's, DeepEval's or Ragas's shape."""
    value = unpack(value)
    calls = []
    for call in as_terms(value, split=True) if isinstance(value, str) else value if type(value) is list else [value]:
        if isinstance(call, dict) and isinstance(call.get("function"), dict):
            call = call["function"]
        fields = {plain_name(str(k)): v for k, v in call.items()} if isinstance(call, dict) else {"name": call}
        if not isinstance(fields.get("name"), str):
            raise ValueError('Write tool names, or a list such as [{"name": "search", "arguments": {}}]')
        given = (fields.get(key) for key in ("arguments", "args", "input_parameters", "parameters", "input"))
        calls.append({"name": fields["name"], "arguments": unpack(next((a for a in given if a is not None), None))})
    return calls

"""The grader of an answer that is a number, however it is written."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

from evalkit.errors import InputError
from evalkit.graders.declaring import Grader, checked_amount, code_grader, is_number
from evalkit.graders.reading import as_decimal, as_list, fold, shown, words_of
from evalkit.records import Score

_NUMBER = re.compile(
    r"(?=[-\d.$€£ru])(?<![\w.])(?P<sign>-(?=\S))?(?:(?P<currency>r\$|us\$|[$€£]) ?)?"
    r"(?P<digits>[0-9]+(?:[.,][0-9]+)*|\.[0-9]+)"
    r"(?P<power>e[-+]?[0-9]{1,3})?(?:/(?P<under>[1-9][0-9]*))?"
)
_CITATION = re.compile(r"\[(?<![:=] .)(?<! is .)(?<! é .)[1-9]\]")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_REWRITES = [
    (re.compile(r"(\d)(?:[\u00a0\u2009\u202f]|\\,)(?=\d{3}\b)"), r"\1"),  # thin spaces between thousands
    (re.compile(r"\^(?<=[a-z}].)\{?\d\}?"), ""),  # the power of a unit, as in m^2
    (re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}"), r"\1/\2"),
    (re.compile(r"\{,\}"), ","),
]


def _numbers(value: Any, decimal: str) -> list[Decimal]:
    """The numbers that a value holds. `decimal` settles only what reads both ways, such as 1,234."""
    if isinstance(value, int | float):
        return [as_decimal(value)] if is_number(value) else []
    text = words_of(value)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    numbers = []
    for match in _NUMBER.finditer(fold(text)):
        digits, marks = match["digits"], re.findall(r"[.,]", match["digits"])
        point = "," if match["currency"] == "r$" else decimal
        if _GROUPED.fullmatch(digits) and (len(marks) > 1 or marks[0] != point):
            digits = digits.replace(marks[0], "")
        elif marks and marks.count(marks[-1]) > 1:
            continue  # a date or a version, such as 1.2.3
        elif marks:
            whole, _, fraction = digits.rpartition(marks[-1])
            digits = f"{re.sub('[.,]', '', whole)}.{fraction}"
        number = Decimal((match["sign"] or "") + digits + (match["power"] or ""))
        numbers.append(number / Decimal(match["under"]) if match["under"] else number)
    return numbers


def numeric(
    tolerance: float = 0, *, relative: float = 0, pick: str = "last", decimal: str = ".", name: str | None = None
) -> Grader:
    """Whether the output's number is within `tolerance`, or the share `relative`, of the expected one.

    Of several numbers in an output, `pick` takes the "last" or the "first". `decimal=","` reads 1.234 as thousands.
    """
    margin = as_decimal(checked_amount(tolerance, "tolerance"))
    share = as_decimal(checked_amount(relative, "relative"))
    if pick not in ("first", "last") or decimal not in (".", ","):
        raise InputError(
            f'numeric() takes pick="first" or "last" and decimal="." or ",", not {pick!r} and {decimal!r}.'
        )

    def grade(output: Any, expected: Any) -> Score:
        wanted = [found[0] for answer in as_list(expected) if len(found := _numbers(answer, decimal)) == 1]
        if not wanted:
            return Score.skipped(f"the expected answer, {shown(expected)}, is not one number")
        # In "It is $49 [1]" the last number cites a source, but in "It is [42]" it is the answer.
        uncited = _CITATION.sub(" ", output) if isinstance(output, str) else output
        numbers = _numbers(uncited, decimal) or _numbers(output, decimal)
        if not numbers:
            return Score(False, reason=f"no number in {shown(output)}")
        number = numbers[0 if pick == "first" else -1]
        close = any(abs(number - answer) <= max(margin, share * abs(answer)) for answer in wanted)
        among = f" (the {pick} of {len(numbers)} numbers)" if len(numbers) > 1 else ""
        return Score(close, reason=f"expected {' or '.join(map(str, wanted))}, got {number}{among}")

    return code_grader(grade, "numeric", name, tolerance=float(margin), relative=float(share), pick=pick, mark=decimal)

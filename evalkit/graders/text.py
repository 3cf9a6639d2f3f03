"""Graders that read an output as text."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

from evalkit.errors import InputError
from evalkit.graders.declaring import Grader, checked_amount, code_grader, is_number
from evalkit.graders.reading import as_decimal, as_list, fold, from_cell, json_in, same, shown, spells, words_of
from evalkit.records import Case, Score, as_text

_PAUSE = re.compile(r"(?<=[^\s.,;:!?])[.,;:!?。]++(?= |$)")
_WRAPPED = re.compile(r"""(["'`]|\*\*?)(.+)\1""")
_MARKUP = re.compile(r"\*\*|`")
_LETTER = r"[^\W\d_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\ud7af]"  # of a script that puts spaces between words
_IS_LETTER = re.compile(_LETTER)
_ENDING = re.compile(rf"(s|es|ed|ing|(?<=e)d)?(?!{_LETTER})")
_NUMBER_STARTS = re.compile(r"(?<!\d)(?<!\d[.,])(?<!\W-)(?<!^-)")
_NUMBER_ENDS = re.compile(r"([.,]00?)?(?![.,]?\d)")
_NUMBER = re.compile(
    r"(?<![\w.])(?P<sign>-(?:r?\$|[€£])? ?(?<![^$€£] ))?"
    r"(?P<digits>[0-9]+(?:[.,][0-9]+)*|\.[0-9]+)(?P<power>e[-+]?[0-9]{1,3})?(?:/(?P<under>[1-9][0-9]*))?"
)
_THIN_GROUPING = re.compile(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}\b)")


def _bare(text: str) -> str:
    text = _PAUSE.sub("", fold(text))
    wrapped = _WRAPPED.fullmatch(text)
    return _PAUSE.sub("", wrapped[2]) if wrapped else text


def _equals(answer: Any, output: Any, normalize: bool) -> bool:
    if not isinstance(output, str):
        return same(answer, output, normalize)
    if isinstance(answer, str):
        return answer == output or (normalize and _bare(answer) == _bare(output))
    if isinstance(answer, list | dict):
        return same(answer, json_in(output), normalize)
    return spells(_bare(output) if normalize else output, answer)


def exact(*, normalize: bool = True, name: str | None = None) -> Grader:
    """Whether the output is the expected answer, or one of a list of them.

    Letter case, Unicode form, spacing, enclosing quotes and the punctuation after a word are ignored, unless
    `normalize=False`. Signs, decimal points and accents always count.
    """

    def grade(output: Any, expected: Any) -> Score:
        answers = as_list(expected)
        whole = from_cell(expected)  # a list may also be the answer itself
        if any(_equals(answer, output, normalize) for answer in [*answers, whole]):
            return Score(True)
        if not answers:
            return Score.skipped("the case lists no expected answer")
        return Score(False, reason=f"expected {' or '.join(map(shown, answers[:5]))}, got {shown(output)}")

    return code_grader(grade, "exact", name, normalize=normalize)


def _stands_in(term: str, text: str) -> bool:
    """Whether the term stands in folded text as words and numbers of its own: "no" is not in "Norway", nor 7 in 17."""
    inflects = len(term) >= 3 and term[-3:].isalpha() and term[-1].islower()
    term = fold(term)
    start = text.find(term)
    while start >= 0:
        end = start + len(term)
        if term[0].isdigit():
            opens = bool(_NUMBER_STARTS.match(text, start))
        else:
            opens = not (start and _IS_LETTER.match(term) and _IS_LETTER.match(text, start - 1))
        if term[-1].isdigit():
            closes = bool(_NUMBER_ENDS.match(text, end))
        elif _IS_LETTER.match(term[-1]):
            closes = bool(_ENDING.match(text, end)) if inflects else not _IS_LETTER.match(text, end)
        else:
            closes = True
        if opens and closes:
            return True
        start = text.find(term, start + 1)
    return False


def _search(terms: Any, output: Any, whole_words: bool) -> tuple[list[str], list[str]]:
    """The terms that the output holds, and those that it lacks."""
    text = fold(words_of(output))
    texts = {text, _MARKUP.sub("", text)}
    found: list[str] = []
    lacking: list[str] = []
    for term in (as_text(term).strip() for term in as_list(terms)):
        if folded := fold(term):
            holds = any(_stands_in(term, text) if whole_words else folded in text for text in texts)
            (found if holds else lacking).append(term)
    return found, lacking


def contains(terms: Any = None, *, whole_words: bool = True, pass_at: float = 1, name: str | None = None) -> Grader:
    """The share of `terms`, else of the case's `expected_terms`, that the output holds, in any case or Unicode form.

    A term matches whole words and numbers, and a word also with the ending -s, -es, -ed or -ing. With
    `whole_words=False` it matches anywhere.
    """

    def grade(output: Any, case: Case) -> Score:
        found, lacking = _search(case.metadata.get("expected_terms") if terms is None else terms, output, whole_words)
        if not found and not lacking:
            return Score.skipped("the case has no expected_terms")
        reason = f"missing {', '.join(map(shown, lacking))}" if lacking else None
        return Score(len(found) / (len(found) + len(lacking)), reason=reason)

    return code_grader(grade, "contains", name, share=pass_at, terms=terms, whole_words=whole_words)


def contains_expected(*, name: str | None = None) -> Grader:
    """Whether the output holds the expected answer, or one of a list of them, among other words."""

    def grade(output: Any, expected: Any) -> Score:
        found, lacking = _search(expected, output, True)
        if not found and not lacking:
            return Score.skipped("the case lists no expected answer")
        return Score(bool(found), reason=None if found else f"missing {' or '.join(map(shown, lacking))}")

    return code_grader(grade, "contains_expected", name)


def excludes(terms: Any = None, *, whole_words: bool = True, name: str | None = None) -> Grader:
    """Whether the output is free of `terms`, else of the case's `must_not_contain`. Terms match as in `contains`."""

    def grade(output: Any, case: Case) -> Score:
        found, lacking = _search(case.metadata.get("must_not_contain") if terms is None else terms, output, whole_words)
        if not found and not lacking:
            return Score.skipped("the case has no must_not_contain")
        return Score(not found, reason=f"contains {', '.join(map(shown, found))}" if found else None)

    return code_grader(grade, "excludes", name, terms=terms, whole_words=whole_words)


def _compiled(pattern: Any, flags: int) -> re.Pattern[str]:
    try:
        if isinstance(pattern, re.Pattern):
            return re.compile(pattern.pattern, pattern.flags | flags)
        return re.compile(as_text(pattern), flags)
    except re.error as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}. Put \\ before a literal sign.") from None


def regex(pattern: str | re.Pattern[str] | None = None, *, flags: int = 0, name: str | None = None) -> Grader:
    """Whether `pattern`, else the case's `pattern`, matches anywhere in the output."""
    fixed = _compiled(pattern, flags) if pattern else None

    def grade(output: Any, case: Case) -> Score:
        if not fixed and case.metadata.get("pattern") in (None, ""):
            return Score.skipped("the case has no pattern")
        wanted = fixed or _compiled(case.metadata["pattern"], flags)
        match = wanted.search(as_text(output))
        return Score(bool(match), reason=f"matched {shown(match[0])}" if match else f"no match for {wanted.pattern}")

    return code_grader(
        grade, "regex", name, pattern=fixed and fixed.pattern, flags=int(fixed.flags if fixed else flags)
    )


def _numbers(value: Any, decimal: str) -> list[Decimal]:
    """The numbers that a value holds. `decimal` settles only what reads both ways, such as 1,234."""
    if isinstance(value, int | float):
        return [as_decimal(value)] if is_number(value) else []
    numbers = []
    for match in _NUMBER.finditer(fold(_THIN_GROUPING.sub("", words_of(value)))):
        digits, marks = match["digits"], re.findall(r"[.,]", match["digits"])
        grouped = re.fullmatch(r"[1-9]\d{0,2}(([.,])\d{3})(\2\d{3})*", digits)
        if grouped and (len(marks) > 1 or marks[0] != decimal):
            digits = digits.replace(marks[0], "")
        elif marks and marks.count(marks[-1]) > 1:
            continue  # a date or a version, such as 1.2.3
        elif marks:
            whole, _, fraction = digits.rpartition(marks[-1])
            digits = f"{re.sub('[.,]', '', whole)}.{fraction}"
        number = Decimal(("-" if match["sign"] else "") + digits + (match["power"] or ""))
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
        numbers = _numbers(output, decimal)
        if not numbers:
            return Score(False, reason=f"no number in {shown(output)}")
        number = numbers[0 if pick == "first" else -1]
        close = any(abs(number - answer) <= max(margin, share * abs(answer)) for answer in wanted)
        among = f" (the {pick} of {len(numbers)} numbers)" if len(numbers) > 1 else ""
        return Score(close, reason=f"expected {' or '.join(map(str, wanted))}, got {number}{among}")

    return code_grader(grade, "numeric", name, tolerance=float(margin), relative=float(share), pick=pick, mark=decimal)

"""Graders that read an output as text."""

from __future__ import annotations

import re
from typing import Any

from evalkit.errors import InputError
from evalkit.graders.declaring import Grader, code_grader
from evalkit.graders.reading import as_list, as_stored, fold, from_cell, json_in, same, shown, spells, words_of
from evalkit.graders.terms import search
from evalkit.records import Case, Score, as_text

_PAUSE = re.compile(r"(?<=[^\s.,;:!?])[.,;:!?。]++(?= |$)")
_WRAPPED = re.compile(r"""(```|["'`]|\*\*?) ?(.+?) ?\1""")
_DRESSED = re.compile(r"[(\[]?([^\W\d_]+)[)\]]|(-?\d+)\.00?")  # (B), B), [Yes] and 42.0


def _bare(text: str) -> str:
    text = _PAUSE.sub("", fold(text))
    if wrapped := _WRAPPED.fullmatch(text):
        text = _PAUSE.sub("", wrapped[2])
    same_as = _DRESSED.fullmatch(text)
    return same_as[1] or same_as[2] if same_as else text


def _equals(answer: Any, output: Any, normalize: bool) -> bool:
    answer = as_stored(answer)
    if not isinstance(output, str):
        return same(answer, output, normalize)
    if isinstance(answer, str):
        return answer == output or (normalize and _bare(answer) == _bare(output))
    if isinstance(answer, list | dict):
        return same(answer, json_in(output), normalize)
    return spells(_bare(output) if normalize else output, answer)


def exact(*, normalize: bool = True, name: str | None = None) -> Grader:
    """Whether the output is the expected answer, or one of a list of them.

    Letter case, Unicode form, spacing, enclosing quotes or brackets and the punctuation after a word are ignored,
    unless `normalize=False`. Signs, decimal points and accents always count.
    """

    def grade(output: Any, expected: Any) -> Score:
        answers = as_list(expected)
        whole = from_cell(expected)  # a list may also be the answer itself
        if any(_equals(answer, output, normalize) for answer in [*answers, whole]):
            return Score(True)
        if not answers:
            return Score.skipped("the case lists no expected answer")
        reason = f"expected {' or '.join(map(shown, answers[:5]))}, got {shown(output)}"
        is_sentence = isinstance(output, str) and " " in output and len(output) < 300
        if is_sentence and search(answers, output)[0]:
            reason += "; contains_expected accepts an answer among other words"
        return Score(False, reason=reason)

    return code_grader(grade, "exact", name, normalize=normalize)


def _missing(terms: list[str], output: Any, separator: str) -> str:
    text = fold(words_of(output))
    notes = [" (it is only part of a longer word or number)" if fold(term) in text else "" for term in terms]
    return "missing " + separator.join(shown(term) + note for term, note in zip(terms, notes, strict=True))


def contains(terms: Any = None, *, whole_words: bool = True, pass_at: float = 1, name: str | None = None) -> Grader:
    """The share of `terms`, else of the case's `expected_terms`, that the output holds, in any case or Unicode form.

    A term matches whole numbers and words, also as plurals and with the usual endings of English and Portuguese. With
    `whole_words=False` it matches anywhere.
    """

    def grade(output: Any, case: Case) -> Score:
        wanted = case.metadata.get("expected_terms") if terms is None else terms
        found, lacking = search(wanted, output, whole_words=whole_words)
        if not found and not lacking:
            cure = "; contains_expected looks for its expected answer" if case.expected is not None else ""
            return Score.skipped(f"the case has no expected_terms{cure}")
        reason = _missing(lacking, output, ", ") if lacking else None
        return Score(len(found) / (len(found) + len(lacking)), reason=reason)

    return code_grader(grade, "contains", name, share=pass_at, terms=terms, whole_words=whole_words)


def contains_expected(*, name: str | None = None) -> Grader:
    """Whether the output holds the expected answer, or one of a list of them, among other words."""

    def grade(output: Any, expected: Any) -> Score:
        found, lacking = search(expected, output)
        if not found and not lacking:
            return Score.skipped("the case lists no expected answer")
        return Score(bool(found), reason=None if found else _missing(lacking, output, " or "))

    return code_grader(grade, "contains_expected", name)


def excludes(terms: Any = None, *, whole_words: bool = True, name: str | None = None) -> Grader:
    """Whether the output is free of `terms`, else of the case's `must_not_contain`.

    Terms match as in `contains`, and also as part of a key or a long number.
    """

    def grade(output: Any, case: Case) -> Score:
        banned = case.metadata.get("must_not_contain") if terms is None else terms
        found, lacking = search(banned, output, whole_words=whole_words, in_codes=True)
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

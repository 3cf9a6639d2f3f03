"""Finds a term in an answer as a reader would: "policy" is in "policies", but "no" is not in "Norway", nor 7 in 17."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from evalkit.graders.reading import as_list, as_stored, fold, words_of
from evalkit.records import as_text

_LETTER = r"[^\W\d_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\ud7af]"  # of a script that puts spaces between words
# A word with any negation that clings to it, a number with its sign and decimals, or one other character.
_TOKEN = re.compile(rf"(?:non-)?{_LETTER}+(?:(?<=n)'t)?|(?:(?<![\w-])-)?\d+(?:[.,]\d+)*|\S")
_JOINERS = frozenset("*`_-")  # Markdown and hyphens, which count only for a term that has them
# Taken apart at its humps: connectTimeout, ValueError and PDFs, but not JavaScript or iPhone.
_IDENTIFIER = re.compile(r"\b(?:[a-z]{2,}+[A-Z]\w*|[A-Z]\w*(?:Error|Exception)\b|[A-Z]{2,}+s\b)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2}|s$)")
_CODE = re.compile(r"[\w.-]{8,}")
_ABBREVIATION = re.compile(r"[b-df-hj-np-tv-xz]+")  # with no vowel it has no forms: https is not more than one http
_LONG_WORD = 8  # from this length on, a word seldom begins an unrelated one, so any ending will do

# How a word may end, in English and Portuguese: its least length, its own end, and what may replace that.
_INFLECTIONS = [
    (3, "", "s"),
    (3, "(?<=[sxzh])|(?<=or)|(?<=..[ae]r)", "es"),
    (3, "(?<=[^aeiou])y", "ies ied"),
    (3, "(?<=[^eh])e|(?<=[dkwxy])|(?<=....)|(?<=...)e", "ed ing"),
    (3, "(?<=[aeiou])([bdglmnprt])", r"\1\1ed \1\1ing \1\1ation"),
    (3, "ão", "ões ães"),
    (3, "ês", "eses"),
    (4, "(?<=[aeou])l", "is"),
    (4, "el", "éis"),
    (4, "il", "is eis"),
    (4, "m", "ns"),
]
_DERIVATIONS = [
    (5, "(?<=[ai]d|iv|[ei]t|os|ic)o", "a as"),
    (6, "(?<=[^aeiou])", "e y ies ize ized ise ion ation able ment ments"),  # a stem, such as "apolog"
    (6, "ar|[ao]|(?<=[^aeiou])", "ar ado ada ados adas ando amos ou am amento amentos ação ações"),
    (6, "(?<=[^aeiou])", "o a os as"),
]


@functools.lru_cache(maxsize=16384)
def _forms(word: str, is_name: bool) -> set[str]:
    """The tokens that may stand for one of a term's. Nothing is derived from a name: Daniela is not Daniel."""
    if word[-1].isdigit():
        return {word + zeros for zeros in ("", ".0", ".00", ",0", ",00")}
    forms = {word}
    if not _ABBREVIATION.fullmatch(word):
        for size, end, replacements in _INFLECTIONS if is_name else _INFLECTIONS + _DERIVATIONS:
            if len(word) >= size and (found := re.search(f"(?:{end})$", word)):
                endings = found.expand(replacements) if found.lastindex else replacements
                forms.update(word[: found.start()] + ending for ending in endings.split())
    return forms


@functools.lru_cache(maxsize=256)
def _pattern(term: str) -> list[tuple[set[str], str | None]]:
    """For each token of a term: its forms, and the stem that may take any other ending."""
    names = {fold(word) for word in re.findall(r"\w+", term) if word.istitle()}
    pattern, after_number = [], False
    for token in _TOKEN.findall(fold(term)):
        forms = _forms(token, token in names)
        if after_number and len(token) > 3:
            forms = forms | {token.removesuffix("s")}  # "30 days" in "a 30-day window"
        is_stem = len(token) >= _LONG_WORD and token.isalpha() and token not in names
        pattern.append((forms, token if is_stem else None))
        after_number = token.isdigit()
    return pattern


@functools.lru_cache(maxsize=1)  # several graders read one output in turn
def _readings(text: str) -> list[list[str]]:
    """A text's tokens and, if it has identifiers, its tokens with those taken apart."""
    spaced = _IDENTIFIER.sub(lambda name: _HUMP.sub(" ", name[0]), text)
    return [_TOKEN.findall(fold(one)) for one in {text, spaced}]


def _stands_in(term: str, tokens: list[str]) -> bool:
    pattern = _pattern(term)
    ignored = _JOINERS.difference(fold(term))
    if not ignored.isdisjoint(tokens):
        tokens = [token for token in tokens if token not in ignored]
    starts: Sequence[int] = range(len(tokens) - len(pattern) + 1)
    for offset, (forms, stem) in enumerate(pattern):
        starts = [
            start
            for start in starts
            if (token := tokens[start + offset]) in forms
            or (stem and token.startswith(stem) and not token.endswith("less"))
        ]
        if not starts:
            break
    return bool(starts)


def _written(term: Any) -> str:
    # A table's column with a gap holds 1995 as 1995.0.
    return as_text(int(term) if isinstance(term, float) and term.is_integer() else as_stored(term)).strip()


def search(terms: Any, output: Any, *, whole_words: bool = True, in_codes: bool = False) -> tuple[list[str], list[str]]:
    """The terms that the output holds, and those that it lacks.

    `in_codes` also finds a term that is part of a key or a long number, as AKIA is of an AWS key.
    """
    written = words_of(output)
    text = fold(written)

    def holds(term: str) -> bool:
        if not whole_words:
            return fold(term) in text or fold(term) in re.sub(r"\*\*|`", "", text)
        if fold(term) == text or any(_stands_in(term, tokens) for tokens in _readings(written)):
            return True
        may_leak = in_codes and len(term) > 3 and fold(term) in text
        return may_leak and any(fold(term) in code and re.search(r"\d", code) for code in _CODE.findall(text))

    found: list[str] = []
    lacking: list[str] = []
    for term in map(_written, as_list(terms)):
        if fold(term):
            (found if holds(term) else lacking).append(term)
    return found, lacking

"""Masks e-mail addresses and phone, card and national id numbers, before production text joins a golden set."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Masked:
    """`hint` is enough to recognise the value, and too little to leak it through a log or a saved notebook."""

    field: str
    kind: str
    hint: str
    placeholder: str


def _digits(text: str) -> list[int]:
    return [int(character) for character in text if character.isdecimal()]


def _is_card(text: str) -> bool:
    digits = _digits(text)[::-1]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return luhn % 10 == 0 and digits[-1] in (2, 3, 4, 5, 6)


def _is_brazilian_id(text: str) -> bool:
    """Whether the last two digits are the check digits of a CPF (11 digits) or a CNPJ (14)."""
    digits = _digits(text)
    cycle = 10 if len(digits) == 11 else 8
    return all(
        sum(digit * (2 + place % cycle) for place, digit in enumerate(digits[:end][::-1])) * 10 % 11 % 10 == digits[end]
        for end in (-2, -1)
    )


def _is_phone(text: str) -> bool:
    return 7 <= len(_digits(text)) <= 15 and not re.fullmatch(r"(19|20)\d\d-(19|20)\d\d|\d+00-\d+00", text)


def _number(pattern: str) -> str:
    """Not where it is part of a longer number or of a code such as `ORD-1234-5678`. An extension may follow."""
    return rf"(?<![\w#])(?<![\w][.-])(?:{pattern})(?:(?=(?:x|ext)\.? ?\d)|(?!\w|[.,-]\d))"


_GAP = r"[ \xa0.\u2010-\u2013-]"
_ID_WORDS = r"(?i:\b(?:ssn|social security|cpf|cnpj|rg|nif|dni|cnh|passport|passaporte|national id)\b)[^\d\n\[]{0,20}?"
_PHONE_WORDS = r"(?i:\b(?:phone|tel|telefone|fone|celular|cell|mobile|whatsapp|call|ligue)\b)[^\d\n\[]{0,15}?"
# Where a pattern has a group, the group alone is masked.
_RULES: list[tuple[str, str, Callable[[str], bool]]] = [
    ("email", r"(?<![\w.+%-])\w[\w.+%'-]{0,127}(?:@|%40)[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,24}", bool),
    ("card", rf"(?<!\d)(?:\d{{4}}{_GAP}){{3}}\d{{4}}(?!\d)", _is_card),
    ("national_id", _number(r"\d{3}\.\d{3}\.\d{3}-\d\d|\d\d\.\d{3}\.\d{3}(?:/\d{4}-\d\d|-[\dXx])"), bool),
    ("national_id", _number(r"\d{3}[- ]\d\d[- ]\d{4}|[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]"), bool),
    ("national_id", _number(r"(?<!\+)(?:\d{9}-?\d\d|\d{14})"), _is_brazilian_id),
    ("national_id", _ID_WORDS + r"\b([A-Z]{0,2}\d[\d./-]{5,17}[\dA-Z])\b", bool),
    ("card", rf"(?<![\d+])(?:\d{{13,19}}|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}})(?!\d)", _is_card),
    ("card", _number(r"(?:\d{4}[ -]){3}\d{4}"), bool),  # a mistyped card number still gives most of it away
    ("phone", _number(rf"\+\d{{1,3}}(?:{_GAP}?\(\d{{1,4}}\))?(?:{_GAP}?\d){{6,12}}"), _is_phone),
    ("phone", _number(rf"(?:1{_GAP})?\(\d{{2,5}}\){_GAP}?(?:9 )?\d{{3,5}}{_GAP}?\d{{3,4}}"), _is_phone),
    ("phone", _number(rf"(?:1{_GAP})?\d{{2,4}}{_GAP}(?:9 )?\d{{3,5}}{_GAP}\d{{4}}|\d\d \d{{8,9}}"), _is_phone),
    (
        "phone",
        _number(rf"0\d(?:{_GAP}\d\d){{4}}|0\d{{3,4}} \d{{3}} ?\d{{3,4}}|\d{{4,5}}-\d{{4}}|\d{{10,11}}"),
        _is_phone,
    ),
    ("phone", _PHONE_WORDS + r"\b(?!\d{4}-\d\d-)(\d[\d -]{5,16}\d)\b", _is_phone),
]


class Masker:
    """Gives one value the same placeholder in every field, so that a reference can still speak of the input."""

    def __init__(self) -> None:
        self.found: list[Masked] = []
        self._placeholders: dict[str, dict[str, str]] = {}

    def mask(self, value: Any, field: str) -> Any:
        if isinstance(value, dict):
            return {self.mask(key, field): self.mask(item, field) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask(item, field) for item in value]
        if type(value) not in (str, int):
            return value
        text = str(value)
        for kind, pattern, is_real in _RULES:
            pieces, done = [], 0
            for match in re.finditer(pattern, text):
                start, end = match.span(match.lastindex or 0)
                if is_real(text[start:end]):
                    pieces += [text[done:start], self._placeholder(text[start:end], kind, field)]
                    done = end
            text = "".join(pieces) + text[done:]
        return value if text == str(value) else text

    def _placeholder(self, text: str, kind: str, field: str) -> str:
        given = self._placeholders.setdefault(kind, {})
        name = f"[{kind.upper()}_{len(given) + 1}]" if given else f"[{kind.upper()}]"
        placeholder = given.setdefault(re.sub(r"\W", "", text).lower(), name)
        self.found.append(Masked(field, kind, f"{text[:2]}…{text[-2:]}", placeholder))
        return placeholder

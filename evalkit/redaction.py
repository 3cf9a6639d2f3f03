"""Keeps keys out of everything that is stored or shown."""

from __future__ import annotations

import os
import re

SECRET_NAME = re.compile(r"(?i)(^|[_-])(api_?key|key|token|secret|password|passwd|credentials?|webhook(_url)?)$")
MASK = "[redacted]"
_SHORTEST = 8  # masking a placeholder key such as "none" would mangle ordinary text
_KEY_SHAPE = re.compile(r"\bsk-[\w*.-]{12,}|(?<=Bearer )[\w.~+/=-]{12,}|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)")
_known: tuple[str, ...] = ()


def remember(secret: str | None) -> None:
    """Mask this value from now on."""
    global _known
    if secret and len(secret) >= _SHORTEST and secret not in _known:
        _known = tuple(sorted((*_known, secret), key=len, reverse=True))


def remember_environment() -> None:
    """Mask the values of variables such as `OPENAI_API_KEY`, which the user's own code may echo."""
    for name, value in os.environ.items():
        # A plain word, as in POSTGRES_PASSWORD=postgres, also stands in honest answers.
        if SECRET_NAME.search(name) and not (value.isalpha() and len(value) < 16):
            remember(value)


def redact(text: str) -> str:
    """The text without any remembered key."""
    for secret in _known:
        if secret in text:
            text = text.replace(secret, MASK)
    return text


def redact_error(text: str) -> str:
    """An error message without remembered keys, and without anything shaped like one."""
    return _KEY_SHAPE.sub(MASK, redact(text))

"""Keeps keys, and the names of the author's folders, out of a report."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from evalkit.redaction import redact, redact_error, remember_environment

_ROOT = re.compile(
    r"""
    (?<![\w.:/~-])                          # not within a URL or a relative path
    (?P<top> /[\w.-]+ | [A-Z]:\\[\w.-]+ )   # /home or C:\Users
    ( [/\\][\w.-]+ (?=[/\\]) )?             # and the folder in it, if there is one
    (?=[/\\])
    """,
    re.VERBOSE,
)
_TOPS_ELSEWHERE = ("/home", "/Users", "/builds")  # folders of the machine that made a run, which this one may lack


def scrubber(paths: list[Any]) -> Callable[[Any], Any]:
    """A function that copies a value without keys, and with any path near one of these cut to its last name."""
    remember_environment()
    roots = _roots([*paths, Path.home(), Path.cwd(), sys.prefix])
    folders = _folders_under(roots)

    def scrub_text(text: str) -> str:
        # Looking for a literal first is many times quicker than either pattern.
        text = redact_error(text) if "sk-" in text or "Bearer " in text or "://" in text else redact(text)
        if ("/" in text or "\\" in text) and any(root in text for root in roots):
            return folders.sub("…", text)
        return text

    def scrub(value: Any) -> Any:
        if isinstance(value, str):
            return scrub_text(value)
        if isinstance(value, dict):
            return {scrub(key): scrub(item) for key, item in value.items()}
        if isinstance(value, list):
            return [scrub(item) for item in value]
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{part.name: scrub(getattr(value, part.name)) for part in fields(value)})
        return value

    return scrub


def _roots(paths: list[Any]) -> set[str]:
    """The first two folders of each path that these name. A route in an error, such as /api/v1/chat, is no path."""
    roots = set()
    for found in _ROOT.finditer(" ".join(f"{path}{os.sep}" for path in paths)):
        top = found["top"]
        if top in _TOPS_ELSEWHERE or ":" in top or os.path.isdir(top):
            roots.add(found[0])
    return roots


def _folders_under(roots: set[str]) -> re.Pattern[str]:
    """Matches all but the last name of a path that begins with one of the roots."""
    start = r"(?:(?<![\w.-])|(?<=\\n))"  # of a word, or of a line within JSON
    any_root = "|".join(map(re.escape, sorted(roots, reverse=True)))  # the longer first
    folder = r"[/\\][^\s/\\\"'<>:,]+(?=[/\\])"
    return re.compile(rf"{start}(?:{any_root})(?![\w-])(?:{folder})*")

"""Reads JSON and YAML within stated limits. Every refusal names its place."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalkit.errors import InputError, suggest

MAX_BYTES = 512 * 2**20
MAX_DEPTH = 64
MAX_ALIASED = 50_000_000  # characters that YAML aliases may stand for, counting each value as at least ten

_LEADING_COMMENTS = re.compile(r"(?:[ \t]*+(?://.*+)?\n)*+")
_NUMBER = re.compile(r"[-+]?(?:\d{1,100}(\.\d{0,100})?|(\.\d{1,100}))([eE][-+]?\d{1,2})?", re.ASCII)
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_NULLS = {"", "~", "null", "Null", "NULL"}


@dataclass(frozen=True)
class Document:
    """A parsed file. `lines` holds, by `id()`, the line on which each of a YAML file's mappings and lists starts."""

    value: Any
    path: Path
    lines: dict[int, int] = field(default_factory=dict)

    def place(self, node: object) -> str:
        """Where a mapping or list of this document stands, for an error message."""
        return f"{self.path}, line {self.lines[id(node)]}" if id(node) in self.lines else str(self.path)


def check_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name one file in it.")
    if not path.exists():
        siblings = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggest(path.name, siblings) or f" Check the path: the working folder is {Path.cwd()}."
        raise InputError(f"{path}: no such file.{hint}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB. Split it into several files.")


def check_unpacked(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} unpacks to over the limit of {MAX_BYTES >> 20} MB. Split it into several files.")


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with every line end as `\\n`."""
    try:
        check_file(path)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{path}, line {line}: the file is not UTF-8 text. Save it as UTF-8 (in Excel, as "CSV UTF-8").'
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_document(path: Path, *, as_written: bool = False) -> Document:
    """A JSON file, or any other as YAML 1.2, in which `no` and `18:30` are text. `//` lines may come first.

    With `as_written`, a YAML scalar becomes a number or a bool only if that prints the same, so `2.10` stays text.
    """
    return parse_document(read_text(path), path, as_written=as_written)


def parse_document(text: str, path: Path, *, as_written: bool = False) -> Document:
    text = blank_leading_comments(text)
    if path.suffix.lower() == ".json":
        return Document(parse_json(text, path), path)
    import yaml

    try:
        return _build_yaml(text, path, as_written)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # the parser's own limit, which it may meet while looking ahead
            raise _too_deep(path, line) from None
        raise InputError(
            f"{path}, line {line}: not valid YAML ({error.problem}). Indent with spaces, "
            "and put quotes around text that holds ': ' or starts with a symbol."
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(f"{path}, line {line}: YAML allows no control characters. Delete it.") from None


def blank_leading_comments(text: str) -> str:
    """Spaces take the comments' place, so that lines and offsets stay true."""
    return _LEADING_COMMENTS.sub(lambda found: re.sub(".", " ", found[0]), text, count=1)


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """JSON, in which a bare `NaN`, as Python writes it, is a missing value."""
    try:
        value = json.loads(text, parse_constant=lambda _: None, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}, column {error.colno}). "
            "Look for a missing or extra quote, comma or bracket."
        ) from None
    except RecursionError:
        raise _too_deep(path, first_line) from None
    except ValueError:
        raise InputError(f"{path}, line {first_line}: a number has too many digits. Put it in quotes.") from None
    if is_too_deep(value):
        raise _too_deep(path, first_line)
    return value


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        groups = (node.values() if type(node) is dict else node for node in level if type(node) in (dict, list))
        if not (level := [child for group in groups for child in group]):
            return False
    return True


def _too_deep(path: Path, line: int) -> InputError:
    return InputError(f"{path}, line {line}: values are nested deeper than the limit of {MAX_DEPTH}. Flatten them.")


def yaml_events(text: str) -> Any:
    import yaml

    return yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))


@dataclass(slots=True)
class _Node:
    """A YAML value with the size and height that it has once its aliases are written out."""

    value: Any
    line: int
    anchor: str | None = None
    size: int = 10
    height: int = 0
    key: str | None = None  # of a mapping that awaits a value
    merged: Any = ()


def _build_yaml(text: str, path: Path, as_written: bool) -> Document:
    """Built from the parser's events, so that a limit is met before the work is done, and no tag runs code."""
    documents = _Node([], 1)
    stack, aliased = [documents], 0
    anchors: dict[str, _Node] = {}
    lines: dict[int, int] = {}
    for event in yaml_events(text):
        kind, line, parent = type(event).__name__, event.start_mark.line + 1, stack[-1]
        if kind == "ScalarEvent":
            is_key = type(parent.value) is dict and parent.key is None
            is_text = is_key or event.style or event.tag == "tag:yaml.org,2002:str"
            value = event.value if is_text else _scalar(event.value, as_written)
            node = _Node(value, line, event.anchor, 10 + len(event.value))
        elif kind in ("MappingStartEvent", "SequenceStartEvent"):
            if len(stack) > MAX_DEPTH:
                raise _too_deep(path, line)
            stack.append(_Node({} if kind == "MappingStartEvent" else [], line, event.anchor))
            lines[id(stack[-1].value)] = line
            continue
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            node = stack.pop()
            for other in node.merged:
                node.value.update({key: value for key, value in other.items() if key not in node.value})
        elif kind == "AliasEvent":
            if event.anchor not in anchors:
                raise InputError(
                    f"{path}, line {line}: *{event.anchor} has no anchor above it. If it is text, quote it."
                )
            node = anchors[event.anchor]
            aliased += node.size
            if aliased > MAX_ALIASED:
                raise InputError(
                    f"{path}, line {line}: aliases expand past the limit of {MAX_ALIASED:,} characters. Use fewer."
                )
            if len(stack) + node.height > MAX_DEPTH + 1:
                raise _too_deep(path, line)
        else:
            continue
        if node.anchor:
            anchors[node.anchor] = node
        _attach(stack[-1], node, path)
    found = [value for value in documents.value if value is not None]
    return Document(found[0] if len(found) == 1 else found or None, path, lines)


def _attach(parent: _Node, node: _Node, path: Path) -> None:
    parent.size += node.size
    parent.height = max(parent.height, node.height + 1)
    if type(parent.value) is list:
        parent.value.append(node.value)
    elif parent.key is None:
        if type(node.value) is not str:
            raise InputError(
                f"{path}, line {node.line}: a key must be text. Put quotes around text that starts with {{."
            )
        if node.value in parent.value:
            raise InputError(
                f"{path}, line {node.line}: {node.value!r} stands twice in the entry on line {parent.line}. "
                "Delete one, or start a new entry with '- '."
            )
        parent.key = node.value
    else:
        others = node.value if type(node.value) is list else [node.value]
        if parent.key == "<<" and all(type(other) is dict for other in others):
            parent.merged = [*parent.merged, *others]
        else:
            parent.value[parent.key] = node.value
        parent.key = None


def _scalar(text: str, as_written: bool) -> Any:
    if text in _NULLS:
        return None
    value: Any = _BOOLEANS.get(text)
    if value is None:
        if not (number := _NUMBER.fullmatch(text)):
            return text
        value = float(text) if number.lastindex else int(text)
    return text if as_written and json.dumps(value) != text else value

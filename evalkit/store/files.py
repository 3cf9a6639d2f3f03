"""The two ways that bytes reach the disk: a whole file put in place, or a line added to a journal."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from evalkit.errors import StoreError
from evalkit.records import to_json


def write_failure(path: Path, error: OSError) -> StoreError:
    return StoreError(
        f"Cannot write {path}: {error.strerror or error}. What was saved before is intact. "
        "Free some space or choose a folder that you may write to, then try again."
    )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary path to write. Readers then see the old file or the whole new one, never a part."""
    temporary = path.with_name(f".{secrets.token_hex(6)}{path.suffix}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with open(temporary, "rb+") as written:
                os.fsync(written.fileno())
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise write_failure(path, error) from error


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def append_lines(descriptor: int, path: Path, records: list[Any]) -> None:
    """Hand records to the operating system, after which killing this process cannot lose them."""
    # The leading line end closes any part of a line that a full disk left behind.
    left = b"\n" + b"\n".join(map(to_json, records)) + b"\n"
    try:
        while left:
            left = left[os.write(descriptor, left) :]
    except OSError as error:
        raise write_failure(path, error) from error


def open_journal(path: Path) -> int:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0), 0o666)
    except OSError as error:
        raise write_failure(path, error) from error


def read_lines(path: Path) -> Iterator[Any]:
    """A journal's records. A line that a crash cut short was never reported as saved, and is passed over."""
    with open(path, "rb") as lines:
        for line in lines:
            if len(line) > 1:
                try:
                    yield orjson.loads(line)
                except orjson.JSONDecodeError:
                    continue

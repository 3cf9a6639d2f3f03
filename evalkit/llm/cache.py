"""Answers that were paid for once, in a SQLite file that any number of processes can share."""

from __future__ import annotations

import hashlib
import os
import sqlite3
import threading
import time
import warnings
from pathlib import Path
from typing import Any

from evalkit.errors import StoreError
from evalkit.llm.costs import Charge
from evalkit.llm.scope import Meter
from evalkit.records import to_json
from evalkit.redaction import redact

FILE = "calls.sqlite"
_lock = threading.Lock()
_open: dict[tuple[int, Path], tuple[sqlite3.Connection, str, int]] = {}


def key_of(*request: Any) -> bytes:
    return hashlib.blake2b(to_json(request), digest_size=16).digest()


def lookup(folder: Path, key: bytes) -> tuple[bytes, str | None, float | None] | None:
    """The stored answer, the model that gave it and what it cost."""
    return _execute(folder, "select answer, model, cost_usd from calls where key = ?", key)


def count_replay(meter: Meter, model: str | None, cost_usd: float | None) -> None:
    meter.replayed += 1
    meter.saved_usd += cost_usd or 0.0
    meter.model = model


def keep(folder: Path, key: bytes, answer: bytes, charge: Charge) -> None:
    model = charge.model and redact(charge.model)
    _execute(folder, "insert or replace into calls values (?, ?, ?, ?)", key, answer, model, charge.cost_usd)


def clear_cache(cache_dir: str | Path) -> int:
    """Forget every cached answer, and return how many there were."""
    folder = Path(cache_dir)
    if not (folder / FILE).exists():
        return 0
    with _lock:
        try:
            database = _connect(folder)
            count = database.execute("delete from calls").rowcount
            database.executescript("vacuum; pragma wal_checkpoint(truncate)")
            return count
        except sqlite3.OperationalError as error:
            raise StoreError(f"The cache in {folder} cannot be cleared: {error}. Delete that folder.") from None
        except sqlite3.DatabaseError:  # damaged, so nobody can be using it
            for file in folder.glob(f"{FILE}*"):
                file.unlink()
            return 0


def _execute(folder: Path, statement: str, *values: Any) -> Any:
    try:
        with _lock:
            return _connect(folder).execute(statement, values).fetchone()
    except (sqlite3.Error, OSError) as error:  # a cache's trouble must not cost an answer
        warnings.warn(f"The cache in {folder} is not being used: {error}. Clear it to start afresh.", stacklevel=1)
        return None


def _connect(folder: Path) -> sqlite3.Connection:
    owner = os.getpid(), folder
    if owner in _open:
        database, path, inode = _open[owner]
        try:
            if os.stat(path).st_ino == inode:
                return database
        except FileNotFoundError:  # the store was deleted under a running notebook
            pass
        _open.pop(owner)[0].close()
    folder.mkdir(parents=True, exist_ok=True)
    path = str(folder.absolute() / FILE)
    database = sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False)
    for tries_left in reversed(range(100)):
        try:
            database.executescript(
                "pragma journal_mode = wal; pragma synchronous = normal;"
                "create table if not exists calls (key blob primary key, answer blob, model text, cost_usd real)"
            )
            break
        except sqlite3.OperationalError as error:  # SQLite does not wait for another process that is creating the file
            if error.sqlite_errorname != "SQLITE_BUSY" or not tries_left:
                raise
            time.sleep(0.01)
    if len(_open) >= 8:
        _open.pop(next(iter(_open)))
    _open[owner] = database, path, os.stat(path).st_ino
    return database

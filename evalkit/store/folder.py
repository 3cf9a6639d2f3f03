"""The store: a folder of files that are never edited, so that any number of processes can share it.

format.json
index/<started>-<created>-<id>-<name hash>-<revision>.json    a run's header; writing it commits the revision
runs/<id>/cases.parquet, outputs-<revision>.parquet, scores-<revision>.parquet
runs/<id>/journal-<revision>.jsonl                            instead of the last two while the run goes on
logs/<kind>/<writer>.jsonl                                    labels, approvals and other appended records
cache/
"""

from __future__ import annotations

import os
import secrets
import threading
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from evalkit.errors import InputError, StoreError
from evalkit.records import digest, to_json
from evalkit.store.files import append_lines, open_journal, read_lines, replacing, write_failure, write_whole
from evalkit.store.ledger import Ledger
from evalkit.store.results import Results, RunInfo, now, pruned_away

if TYPE_CHECKING:
    import pyarrow as pa
    from filelock import BaseFileLock

FORMAT = 1
_WRITER = secrets.token_hex(6)
_appending = threading.Lock()


class Entry(NamedTuple):
    """What a header's file name says, which is enough to order runs and to find one without opening any."""

    started: str
    created: str
    id: str
    name_hash: str
    revision: str

    @classmethod
    def of(cls, info: RunInfo) -> Entry:
        started, created = (f"{at:%Y%m%d%H%M%S%f}" for at in (info.started_at, info.created_at))
        return cls(started, created, info.id, digest(info.name), f"{info.revision:04}")


def newest(names: Iterable[str]) -> list[Entry]:
    """Every run's newest revision among these headers, oldest run first."""
    parts = (name[:-5].split("-") for name in sorted(names) if name.endswith(".json"))
    return list({part[2]: Entry(*part) for part in parts if len(part) == len(Entry._fields)}.values())


def stamped(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    at = now().isoformat(timespec="microseconds")
    return [{"at": at, **record} for record in records]


def project_root(start: Path | None = None) -> Path:
    """The nearest folder upwards with evalkit.toml, .evalkit or .git; else the starting folder."""
    start = (start or Path.cwd()).resolve()
    marks = ("evalkit.toml", ".evalkit", ".git")
    return next((folder for folder in (start, *start.parents) if any((folder / m).exists() for m in marks)), start)


def open_store(store: Store | str | os.PathLike[str] | None = None) -> Store:
    if isinstance(store, Store):
        return store
    place = os.fspath(store or os.environ.get("EVALKIT_STORE") or _configured() or project_root() / ".evalkit")
    if "://" in (place := place.removeprefix("file://")):
        from evalkit.store.shared import SharedStore

        return SharedStore(place.strip())
    return Store(Path(place).expanduser().resolve())


def _configured() -> str | Path | None:
    """The `store` of evalkit.toml. A stray .evalkit folder on the way up does not hide it."""
    folders = (here := Path.cwd(), *here.parents)
    path = next((f for f in folders if (f / "evalkit.toml").is_file() or (f / ".git").exists()), here) / "evalkit.toml"
    try:
        place = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("store", "") if path.is_file() else ""
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML in UTF-8: {error}. Correct it, since it may name the store."
        ) from None
    if not isinstance(place, str) or "${" in (place := os.path.expandvars(place)):
        raise InputError(
            f'In {path}, store must be a folder or a URL in "quotes", and each ${{NAME}} in it must be set.'
        )
    return place if "://" in place or not place else path.parent / Path(place).expanduser()


class Store:
    """Opening one writes nothing: the folder is made by the first result."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.cache_dir = root / "cache"
        if root.is_file():
            raise InputError(f"The store {root} is a file. Give a folder.")
        if (root / "format.json").exists():
            found = _read_json(root / "format.json")["format"]
            if found > FORMAT:
                raise StoreError(f"{self} has store format {found}, and this evalkit reads {FORMAT}. Upgrade evalkit.")

    def __repr__(self) -> str:
        return str(self.root)

    def entries(self) -> list[Entry]:
        """Every run's newest revision, oldest run first."""
        try:
            return newest(os.listdir(self.root / "index"))
        except FileNotFoundError:
            return []

    def info(self, entry: Entry) -> RunInfo:
        try:
            info = RunInfo.from_dict(_read_json(self._header(entry)))
        except FileNotFoundError:
            return self.info(self._successor(entry))
        if info.status == "running" and not self._is_held(info.id):
            return replace(info, status="unfinished", stop_reason="its process ended")
        return info

    def infos(self) -> list[RunInfo]:
        return [self.info(entry) for entry in self.entries()]

    def table_path(self, info: RunInfo, table: str) -> Path | None:
        """Where a run's `outputs` or `scores` are, or None while they are still in its journal."""
        return self.root / "runs" / info.id / f"{table}-{info.revision}.parquet" if info.finished_at else None

    def table_paths(self, infos: list[RunInfo], table: str) -> list[Path]:
        """The files of those runs that have the table, ready to be read."""
        return [path for info in infos if (path := self.table_path(info, table))]

    def files(self, info: RunInfo) -> list[Path]:
        """A run's cases, and then its outputs and scores, or its journal."""
        folder = self.root / "runs" / info.id
        tables = [path for table in ("outputs", "scores") if (path := self.table_path(info, table))]
        cases = folder / (f"cases-{info.revision}.parquet" if info.pruned else "cases.parquet")
        return [cases, *(tables or [folder / f"journal-{info.revision}.jsonl"])]

    def read(self, info: RunInfo) -> Results:
        """One run, whole, from its own files alone."""
        first, *rest = self.files(info)
        try:
            cases = _read_table(first)
            left_out = orjson.loads(cases.schema.metadata[b"set"])
            if info.finished_at:
                outputs, scores = map(_read_table, rest)
                return Results(info, cases, outputs, scores, **left_out)
            ledger = Ledger(info.metrics.values())
            ledger.add(*read_lines(rest[0]))
            return ledger.assemble(info, cases, **left_out)
        except FileNotFoundError:
            return self.read(self.info(self._successor(Entry.of(info))))

    @contextmanager
    def writing(self, run_id: str) -> Iterator[None]:
        """Holds a run for this process. The system frees the lock when a process dies, which tells readers so."""
        import filelock

        self._create()
        lock = self._lock(run_id)
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            raise InputError(f"Run {run_id} is going on in another process. Wait for it, or stop it.") from None
        except OSError as error:
            raise write_failure(self.root, error) from error
        try:
            yield
        finally:
            lock.release()

    def save_cases(self, run_id: str, table: pa.Table, unsampled: list[str], retired: dict[str, str]) -> None:
        left_out = to_json({"unsampled": unsampled, "retired": retired})
        _write_table(self.root / "runs" / run_id / "cases.parquet", table.replace_schema_metadata({"set": left_out}))

    @contextmanager
    def journal(self, info: RunInfo, ledger: Ledger) -> Iterator[None]:
        """Marks the run as running, and sends all that the ledger holds and takes to the run's journal."""
        if info.pruned:
            raise pruned_away(info.outputs_id)
        path = self.files(info)[1]
        descriptor = open_journal(path)
        try:
            append_lines(descriptor, path, ledger.records())
            os.fsync(descriptor)  # it replaces a resumed run's tables
            self._commit(info)
            ledger.sink = lambda records: append_lines(descriptor, path, records)
            yield
        finally:
            ledger.sink = None
            os.close(descriptor)

    def save(self, results: Results) -> None:
        info = results.info
        if info.pruned:
            _write_table(self.files(info)[0], results.case_table)
        _write_table(self.table_path(info, "outputs"), results.outputs)
        _write_table(self.table_path(info, "scores"), results.scores)
        self._commit(info)

    def append(self, kind: str, records: list[dict[str, Any]]) -> None:
        """Add records to a log, each stamped with `at` unless it has one. They are on disk when this returns."""
        self._create()
        path = self.root / "logs" / kind / f"{_WRITER}-{os.getpid()}.jsonl"
        with _appending:
            descriptor = open_journal(path)
            try:
                append_lines(descriptor, path, stamped(records))
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def log(self, kind: str) -> list[dict[str, Any]]:
        """Every writer's records of one kind, oldest first."""
        records = (record for path in self._log_files(kind) for record in read_lines(path))
        return sorted(records, key=lambda record: record["at"])

    def _log_files(self, kind: str) -> list[Path]:
        return sorted((self.root / "logs" / kind).glob("*.jsonl"))

    def _create(self) -> None:
        if not (self.root / "format.json").exists():
            write_whole(self.root / "format.json", to_json({"format": FORMAT}))

    def _header(self, entry: Entry) -> str:
        return f"{self.root}/index/{'-'.join(entry)}.json"  # pathlib would cost more than reading the file

    def _commit(self, info: RunInfo) -> None:
        entry = Entry.of(info)
        write_whole(Path(self._header(entry)), to_json(info))
        for revision in range(info.revision):
            Path(self._header(entry._replace(revision=f"{revision:04}"))).unlink(missing_ok=True)
            for outdated in (self.root / "runs" / info.id).glob(f"*-{revision}.*"):
                outdated.unlink(missing_ok=True)
        if info.pruned:
            (self.root / "runs" / info.id / "cases.parquet").unlink(missing_ok=True)

    def _successor(self, entry: Entry) -> Entry:
        """The revision that replaced one whose files went away while they were being read."""
        for newer in self.entries():
            if newer.id == entry.id and newer.revision > entry.revision:
                return newer
        raise StoreError(f"Files of run {entry.id} are missing from {self}. Restore them, or run it again.")

    def _lock(self, run_id: str) -> BaseFileLock:
        import filelock

        return filelock.FileLock(self.root / "runs" / run_id / "lock", thread_local=False)

    def _is_held(self, run_id: str) -> bool:
        import filelock

        try:
            with self._lock(run_id).acquire(timeout=0):
                return False
        except filelock.Timeout:
            return True
        except OSError:  # a store that may only be read
            return False


def _damaged(path: object) -> StoreError:
    return StoreError(f"{path} is damaged. Restore it from a copy, or delete it to go on without it.")


def _read_json(path: Path | str) -> Any:
    with open(path, "rb", buffering=0) as file:
        try:
            return orjson.loads(file.read())
        except orjson.JSONDecodeError:
            raise _damaged(path) from None


def _read_table(path: Path | None) -> pa.Table:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            return file.read(use_threads=False)
    except pa.ArrowInvalid:
        raise _damaged(path) from None


def _write_table(path: Path | None, table: pa.Table) -> None:
    import pyarrow.parquet

    assert path is not None
    with replacing(path) as temporary:
        pyarrow.parquet.write_table(table, temporary, compression="zstd")

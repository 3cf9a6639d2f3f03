"""A store at an fsspec URL, used through a mirror on this machine so that every reader still gets local paths.

The URL has the folder's layout, and says which runs and records exist. Nothing there is appended to or renamed:

runs/<id>/journal-<revision>.<offset>.jsonl    a journal goes up in pieces
runs/<id>/beat                                 when the run's process was last alive, in place of a lock
cache/headers.json                             a copy of all headers, since one request for each is slow
outbox/<id>                                    in the mirror alone: this machine has not sent all of that run
"""

from __future__ import annotations

import os
import re
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson

from evalkit.errors import InputError, StoreError
from evalkit.records import digest, to_json
from evalkit.store.addresses import public, reaching
from evalkit.store.files import write_whole
from evalkit.store.folder import FORMAT, Entry, Store, newest, stamped
from evalkit.store.results import Results, RunInfo

BEAT_S, SILENT_S = 15.0, 120.0
LOG_BYTES = 1 << 16  # a log's file is sent whole with each record, so a longer one is left for a new one
BATCH = 64  # files fetched at once
HEADERS = "cache/headers.json"
_REVISION = re.compile(r"-(\d+)\.[^/]*$")


class SharedStore(Store):
    def __init__(self, url: str) -> None:
        self._url, self._sending = url, threading.Lock()
        self._index: dict[str, int] = {}
        self._logs: dict[tuple[str, int], tuple[str, bytes]] = {}
        with self._reaching():
            import fsspec

            self._fs, self._base = fsspec.url_to_fs(url, use_listings_cache=False)
        if re.match(r"[^/]*:.*@", self._base):
            raise InputError(f"{self} takes no credentials in its URL. Put them in the environment, as for its tools.")
        place = [url.rstrip("/"), {name: value for name, value in os.environ.items() if "ENDPOINT_URL" in name}]
        self.root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "evalkit", digest(place))
        self._made = bool(self._pull(self._list(""), "format.json"))
        super().__init__(self.root)

    def __repr__(self) -> str:
        return public(self._url)

    def entries(self) -> list[Entry]:
        for unsent in self.root.glob("outbox/[!.]*"):
            # Either it is still going on, or listing is about to say what is wrong.
            with suppress(TimeoutError, StoreError), self._lock(unsent.name).acquire(timeout=0):
                self._settle(unsent.name)
        self._index = self._list("index")
        return newest(name.removeprefix("index/") for name in self._index)

    def info(self, entry: Entry) -> RunInfo:
        self._pull(self._index, f"index/{'-'.join(entry)}.json")
        return super().info(entry)

    def infos(self) -> list[RunInfo]:
        entries = self.entries()
        if len(self._stale(self._index)) > BATCH:
            self._unpack_headers()
        fetched = self._stale(self._index)
        self._fetch(fetched)
        if len(fetched) > BATCH:
            headers = {name: path.read_text("utf-8") for name in self._index if (path := self.root / name).exists()}
            with suppress(StoreError):  # credentials that may only read
                self._put(HEADERS, to_json(headers))
        return list(map(super().info, entries))

    def _unpack_headers(self) -> None:
        """A header never changes under its name, so an old copy is merely incomplete. The listing says what exists."""
        with suppress(orjson.JSONDecodeError, OSError):  # whatever is then missing or cut short is fetched
            (self.root / "index").mkdir(parents=True, exist_ok=True)
            for name, text in orjson.loads(self._get([HEADERS]).get(HEADERS, b"{}")).items():
                if name in self._index:
                    # Not `write_whole`, which would wait for the disk thousands of times.
                    with suppress(FileExistsError), open(self.root / name, "xb") as file:
                        file.write(text.encode())

    def read(self, info: RunInfo) -> Results:
        if info.finished_at:
            self._fetch(path for path in self.files(info) if not path.exists())
        elif not (self.root / "outbox" / info.id).exists():
            self._fetch(self.files(info)[:1])
            if pieces := self._get(self._pieces(info.id, info.revision)):
                write_whole(self.files(info)[1], b"".join(pieces[name] for name in sorted(pieces)))
        return super().read(info)

    def table_paths(self, infos: list[RunInfo], table: str) -> list[Path]:
        paths = super().table_paths(infos, table)
        self._fetch(path for path in paths if not path.exists())
        return paths

    @contextmanager
    def writing(self, run_id: str) -> Iterator[None]:
        def keep_sending() -> None:
            while not ended.wait(BEAT_S):
                with suppress(StoreError):  # the journal is safe here, and the next beat tries again
                    self._beat(run_id)
                    self._send(run_id)

        with super().writing(run_id):
            if self._beats(run_id):
                raise InputError(f"Run {run_id} is going on, on another machine. Wait for it, or stop it.")
            self._beat(run_id)
            ended, sender = threading.Event(), threading.Thread(target=keep_sending, daemon=True)
            sender.start()
            try:
                yield
            finally:
                ended.set()
                sender.join()
                with suppress(StoreError):  # `_commit` has told of it
                    self._settle(run_id)

    def append(self, kind: str, records: list[dict[str, Any]]) -> None:
        """They are in the shared store when this returns."""
        self._create()
        with self._sending:
            # Taken out first: after a failure nobody knows what the file holds, so it is never written again.
            new = f"logs/{kind}/{time.time_ns()}-{secrets.token_hex(6)}.jsonl", b""
            name, content = self._logs.pop((kind, os.getpid()), new)
            content += b"".join(to_json(record) + b"\n" for record in stamped(records))
            self._put(name, content)
            if len(content) < LOG_BYTES:
                self._logs[kind, os.getpid()] = name, content

    def _log_files(self, kind: str) -> list[Path]:
        sizes = self._list(f"logs/{kind}")
        return self._pull(sizes, *sorted(name for name in sizes if name.endswith(".jsonl")))

    def _create(self) -> None:
        if not self._made:
            self._put("format.json", to_json({"format": FORMAT}))
            self._made = True

    def _commit(self, info: RunInfo) -> None:
        with self._sending:
            write_whole(self.root / "outbox" / info.id, b"")
            super()._commit(info)
        self._send(info.id, f"Run {info.id} is safe on this machine, whose next use of the store sends it.")
        if info.finished_at:
            (self.root / "outbox" / info.id).unlink()

    def _send(self, run_id: str, comfort: str = "") -> None:
        """A run's files, then the header that commits them; only then do the files of earlier revisions go."""
        with self._sending:
            if not (self.root / "outbox" / run_id).exists():
                return
            (entry,) = newest(path.name for path in self.root.glob(f"index/*-{run_id}-*"))
            header, revision, folder = Path(self._header(entry)), int(entry.revision), f"runs/{run_id}"
            there = self._list(folder, comfort)
            revisions = {file: int(found[1]) for file in there if (found := _REVISION.search(file))}
            paths, unsent = self.files(Store.info(self, entry)), {}
            for path in paths:
                if path.suffix == ".jsonl":
                    with open(path, "rb") as journal:
                        sent = journal.seek(sum(self._pieces(run_id, revision).values()))
                        if piece := journal.read():
                            unsent[f"{folder}/{path.stem}.{sent:012}.jsonl"] = piece
                elif path.name != "cases.parquet" or f"{folder}/{path.name}" not in there:
                    unsent[f"{folder}/{path.name}"] = path.read_bytes()
            unsent[f"index/{header.name}"] = header.read_bytes()
            overtaken = max(revisions.values(), default=0) > revision
            if overtaken or not all(self._put(name, content, comfort, "create") for name, content in unsent.items()):
                for path in (self.root / "outbox" / run_id, header, *paths):
                    path.unlink()
                raise StoreError(f"Another machine has resumed run {run_id}, and its results stand. Look at those.")
            outdated = [file for file in there if revisions.get(file, revision) < revision]
            if outdated and paths[0].name != "cases.parquet":
                outdated.append(f"{folder}/cases.parquet")
            earlier = {revisions[file] for file in outdated if file in revisions}
            self._remove([f"index/{'-'.join(entry._replace(revision=f'{n:04}'))}.json" for n in earlier] + outdated)

    def _settle(self, run_id: str) -> None:
        self._send(run_id)
        self._remove([f"runs/{run_id}/beat"])
        (self.root / "outbox" / run_id).unlink(missing_ok=True)

    def _is_held(self, run_id: str) -> bool:
        return super()._is_held(run_id) or self._beats(run_id)

    def _beat(self, run_id: str) -> None:
        self._put(f"runs/{run_id}/beat", str(time.time()).encode())

    def _beats(self, run_id: str) -> bool:
        return any(time.time() - float(at or 0) < SILENT_S for at in self._get([f"runs/{run_id}/beat"]).values())

    def _pieces(self, run_id: str, revision: int) -> dict[str, int]:
        return {name: size for name, size in self._list(f"runs/{run_id}").items() if f"/journal-{revision}." in name}

    def _reaching(self, comfort: str = "") -> AbstractContextManager[None]:
        install = "'evalkit-lab[s3]'" if self._url.startswith("s3") else "fsspec, and its package for this protocol"
        return reaching(self._url, install, f"Check the address, the network and your credentials. {comfort}".strip())

    def _list(self, folder: str, comfort: str = "") -> dict[str, int]:
        """The sizes of a folder's files, by their names within the store."""
        with self._reaching(comfort):
            try:
                found = self._fs.ls(f"{self._base}/{folder}".rstrip("/"), detail=True)
            except FileNotFoundError:
                with suppress(PermissionError):  # credentials may hold for one prefix alone
                    self._fs.info(self._fs._parent(self._base) if self._base[0] == "/" else self._base.split("/")[0])
                return {}  # only now: a missing bucket is no empty store
        files = (file for file in found if file["type"] == "file" and not file["name"].endswith("/"))
        return {f"{folder}/{file['name'].rpartition('/')[2]}".lstrip("/"): file["size"] for file in files}

    def _pull(self, sizes: dict[str, int], *names: str) -> list[Path]:
        """Brings up to date those of these files that a listing holds."""
        listed = {name: sizes[name] for name in names if name in sizes}
        self._fetch(self._stale(listed))
        return [self.root / name for name in listed]

    def _stale(self, sizes: dict[str, int]) -> list[Path]:
        paths = {self.root / name: size for name, size in sizes.items()}
        return [path for path, size in paths.items() if not path.exists() or path.stat().st_size != size]

    def _fetch(self, paths: Iterable[Path]) -> None:
        from tqdm.auto import tqdm

        names = [path.relative_to(self.root).as_posix() for path in paths]
        hidden = True if len(names) <= BATCH else None  # None: shown in a terminal or a notebook, and not in a log
        with tqdm(total=len(names), desc=f"fetching from {self}", unit=" files", leave=False, disable=hidden) as bar:
            for start in range(0, len(names), BATCH):
                for name, content in self._get(names[start : start + BATCH]).items():
                    write_whole(self.root / name, content)
                    bar.update()

    def _get(self, names: Iterable[str]) -> dict[str, bytes]:
        """What a newer revision has just removed is left out."""
        names = list(names)
        paths, whole = [f"{self._base}/{name}" for name in names], [None] * len(names)
        with self._reaching():
            found = dict(zip(names, self._fs.cat_ranges(paths, whole, whole, on_error="return"), strict=True))
            for content in found.values():
                if isinstance(content, Exception) and not isinstance(content, FileNotFoundError):
                    raise content
        return {name: content for name, content in found.items() if isinstance(content, bytes)}

    def _put(self, name: str, content: bytes, comfort: str = "", mode: str = "overwrite") -> bool:
        """False if the file was to be created, and holds something else."""
        with self._reaching(comfort):
            if not self._fs.async_impl:  # object stores have no folders
                self._fs.makedirs(self._fs._parent(f"{self._base}/{name}"), exist_ok=True)
            try:
                self._fs.pipe_file(f"{self._base}/{name}", content, mode=mode)
            except OSError:  # file systems differ in how they say that it exists
                if mode != "create" or not (found := self._get([name])):
                    raise
                return found[name] == content
        return True

    def _remove(self, names: list[str]) -> None:
        for name in names:
            with self._reaching(), suppress(FileNotFoundError):
                self._fs.rm_file(f"{self._base}/{name}")

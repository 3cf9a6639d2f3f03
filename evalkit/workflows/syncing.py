"""Carries a store between machines on a git branch of its own, without touching the checkout.

A store's files are written once, or only appended to by one writer. So two copies never conflict: of two files with
one name, the longer is the newer.
"""

from __future__ import annotations

import os
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalkit.errors import InputError, Outage, StoreError
from evalkit.redaction import redact_error, remember_environment
from evalkit.store.folder import Store, open_store
from evalkit.workflows.config import load_config
from evalkit.workflows.provenance import git

_ATTEMPTS = 10
_SHARED = re.compile(r"(?!cache/)(\w[\w.-]*/)*\w[\w.-]*(?<!lock)")


def open_folder(place: str | None) -> Store:
    """The store to sync. One on a server is refused before it is reached."""
    named = place or os.environ.get("EVALKIT_STORE") or os.path.expandvars(load_config().store or "")
    if "://" in named.removeprefix("file://"):
        raise InputError("The store is a URL, so it is shared already. Leave sync out, or name a folder with --store.")
    return open_store(place)


def pull(store: Store, remote: str, branch: str) -> int | None:
    """Add what the branch has to the store. Gives the number of files, or None if there is no such branch yet."""
    with _branch(store, remote, branch) as shared:
        if not (tip := shared.fetch()):
            return None
        ours, theirs = _sizes(store), shared.sizes(tip)
        # Headers come last, as a header tells readers that its run's tables are there.
        names = sorted(_newer(theirs, ours), key=lambda name: name.startswith("index/"))
        shared.git("read-tree", tip)
        shared.git("--work-tree", str(shared.scratch), "checkout-index", "--stdin", lines=names)
        for name in names:
            (store.root / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(shared.scratch / name, store.root / name)
        return len(names)


def push(store: Store, remote: str, branch: str) -> int:
    """Add what the store has to the branch, on top of whatever another job added meanwhile."""
    with _branch(store, remote, branch) as shared:
        tip = shared.fetch()
        for attempt in range(_ATTEMPTS):
            if not (names := _newer(_sizes(store), shared.sizes(tip) if tip else {})):
                return 0
            try:
                shared.git("push", "--quiet", "--", remote, f"{shared.commit(tip, names)}:refs/heads/{branch}")
                return len(names)
            except Outage as error:
                time.sleep(random.uniform(0.2, 0.5 + attempt))
                tried, tip = tip, shared.fetch()
                if tip == tried:  # nobody came first, so the push was refused
                    raise StoreError(f"{error} Pushing also needs the right to write to that branch.") from None
    raise Outage(f"Other jobs kept changing the branch {branch}. Push again.")


def _sizes(store: Store) -> dict[str, int]:
    paths = {path.relative_to(store.root).as_posix(): path for path in store.root.rglob("*")}
    return {name: path.stat().st_size for name, path in paths.items() if _SHARED.fullmatch(name) and path.is_file()}


def _newer(these: dict[str, int], those: dict[str, int]) -> list[str]:
    return [name for name, size in these.items() if size > those.get(name, -1)]


@contextmanager
def _branch(store: Store, remote: str, name: str) -> Iterator[_Branch]:
    if not (repository := git("rev-parse", "--absolute-git-dir")):
        raise InputError(f"{Path.cwd()} is not in a git repository. Sync from a clone of the project.")
    remember_environment()
    store.root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix=".tmp", dir=store.root) as scratch:
        yield _Branch(store, repository.strip(), Path(scratch), remote, name)


class _Branch:
    def __init__(self, store: Store, repository: str, scratch: Path, remote: str, name: str) -> None:
        self.store, self.repository, self.scratch, self.remote, self.name = store, repository, scratch, remote, name

    def git(self, *arguments: str, lines: list[str] | None = None) -> str:
        local = "--work-tree" in arguments
        settings = {"GIT_INDEX_FILE": str(self.scratch / ".index"), "GIT_DIR": self.repository}
        options = ["-c", "core.autocrlf=false", "-c", "core.sparseCheckout=false"]
        done = subprocess.run(
            ["git", *options, *arguments],
            input="".join(f"{line}\n" for line in lines or ()).encode(),
            cwd=arguments[1] if local else None,
            env=os.environ | ({} if arguments[0] in ("ls-remote", "fetch", "push") else settings),
            capture_output=True,
        )
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            problem = f"The store's branch {self.name} at {self.remote} cannot be used. Git says: {said}"
            raise Outage(redact_error(f"{problem}\nCheck the remote, the network and the credentials."))
        return done.stdout.decode(errors="replace").strip()

    def fetch(self) -> str | None:
        """The branch's newest commit. None only if the remote answered, and has no such branch."""
        wanted = f"refs/heads/{self.name}"
        listed = self.git("ls-remote", "--", self.remote, wanted).splitlines()
        if not (tip := next((line.split()[0] for line in listed if line.split()[1] == wanted), None)):
            return None
        # The reference only lets the next fetch skip what this one brought.
        self.git("fetch", "--quiet", "--no-tags", "--", self.remote, f"+{wanted}:refs/evalkit/{self.name}")
        return tip

    def sizes(self, commit: str) -> dict[str, int]:
        rows = [line.split(maxsplit=4) for line in self.git("ls-tree", "-r", "-l", "--full-tree", commit).splitlines()]
        found = {name: int(size) for mode, _, _, size, name in rows if mode[:3] == "100" and _SHARED.fullmatch(name)}
        if "format.json" not in found:
            raise InputError(f"The branch {self.name} does not hold a store. Name another with --branch.")
        return found

    def commit(self, parent: str | None, names: list[str]) -> str:
        self.git("read-tree", parent or "--empty")
        self.git("--work-tree", str(self.store.root), "update-index", "--add", "--stdin", lines=names)
        nobody = [] if git("config", "user.email") else ["-c", "user.name=evalkit", "-c", "user.email=evalkit@invalid"]
        message = f"Add {len(names)} files to the store [skip ci]"
        after = ["-p", parent] if parent else []
        return self.git(*nobody, "commit-tree", self.git("write-tree"), *after, "-m", message)

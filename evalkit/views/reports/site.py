"""Keeps a folder of pages up to date, and touches no file that it did not write."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from evalkit.engine.progress import Progress
from evalkit.errors import InputError
from evalkit.store.files import write_whole


class Page(NamedTuple):
    """`stamp` is a digest of all that the page shows. A page without one is written every time."""

    stamp: str | None
    make: Callable[[], bytes]


def write_site(folder: Path, pages: dict[str, Page]) -> None:
    own = {path.name: stamp for path in folder.glob("*.html") if (stamp := _stamp(path))}
    for name in pages:
        if name not in own and os.path.lexists(folder / name):
            raise InputError(f"{folder / name} was not written by evalkit view. Move it, or name another folder.")
    due = {name: page for name, page in pages.items() if page.stamp is None or page.stamp != own.get(name)}
    with closing(Progress("writing pages", len(due))) as progress:
        for name, page in due.items():
            write_whole(folder / name, f"<!-- evalkit view {name} {page.stamp} -->\n".encode() + page.make())
            progress.advance()
    for name in own.keys() - pages.keys():
        (folder / name).unlink(missing_ok=True)


def _stamp(path: Path) -> str | None:
    """A page's first line has its stamp, and the name that it was written under: a copy is not the site's own."""
    if not path.is_file() or path.is_symlink():
        return None
    with path.open(encoding="utf-8", errors="replace") as page:
        before, _, stamp = page.readline(200).removesuffix(" -->\n").rpartition(" ")
    return stamp if before == f"<!-- evalkit view {path.name}" else None

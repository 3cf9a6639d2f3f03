"""Keeps a folder of pages up to date, and touches no file that it did not write."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from evalkit.engine.progress import Progress
from evalkit.errors import InputError
from evalkit.store.files import write_whole

Pages = dict[str, tuple[str | None, Callable[[], bytes]]]  # by name: a stamp of all that it shows, and its maker


def _stamp(path: Path) -> str | None:
    """A page's first line has its stamp, and the name that it was written under: a copy is not the site's own."""
    if not path.is_file() or path.is_symlink():
        return None
    with path.open(encoding="utf-8", errors="replace") as page:
        before, _, stamp = page.readline(200).removesuffix(" -->\n").rpartition(" ")
    return stamp if before == f"<!-- evalkit view {path.name}" else None


def write_site(folder: Path, pages: Pages) -> None:
    own = {path.name: stamp for path in folder.glob("*.html") if (stamp := _stamp(path))}
    if taken := next((name for name in pages if name not in own and os.path.lexists(folder / name)), None):
        raise InputError(f"{folder / taken} was not written by evalkit view. Move it, or name another folder.")
    due = {name: page for name, page in pages.items() if not page[0] or page[0] != own.get(name)}
    with closing(Progress("writing pages", len(due))) as progress:
        for name, (stamp, make) in due.items():
            write_whole(folder / name, f"<!-- evalkit view {name} {stamp} -->\n".encode() + make())
            progress.advance()
    for name in own.keys() - pages.keys():
        (folder / name).unlink(missing_ok=True)

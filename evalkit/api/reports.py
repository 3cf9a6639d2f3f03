"""`report`."""

import os
from pathlib import Path
from typing import Any

from evalkit.api.comparisons import both
from evalkit.api.documents import about, about_run, stored_diff
from evalkit.api.runs import RunLike, StoreLike, get
from evalkit.errors import InputError
from evalkit.store.files import write_whole
from evalkit.views.reports.formats import SUFFIXES, render
from evalkit.views.shown import Shown


def report(what: Any, path: str | Path, *, baseline: RunLike | None = None, store: StoreLike = None) -> Path:
    """Write a .html, .md, .xlsx or .json on a run (against `baseline`, if any), comparison, calibration or history."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"A report cannot be written to {path}. End the name in one of {', '.join(SUFFIXES)}.")
    if baseline is None:
        document = about(what if isinstance(what, Shown) else get(what, store=store))
    else:
        old, new = both(baseline, what, store)
        document = about_run(new, stored_diff(old, new))
    _spare([what, baseline, document.figures.get("run", {}).get("dataset_path")], path)
    write_whole(path, render(document, suffix))
    return path


def _spare(sources: list[Any], path: Path) -> None:
    files = {Path(source).resolve() for source in sources if isinstance(source, str | os.PathLike)}
    if path.resolve() in files:
        raise InputError(f"{path} holds the cases or the run that this report is about. Give the report another name.")

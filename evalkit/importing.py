"""Finds a user's function by the name that a command line or evalkit.toml gives."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evalkit.errors import InputError, suggest
from evalkit.records import digest
from evalkit.redaction import redact_error


def import_function(text: str, root: Path | None = None) -> Callable[..., Any]:
    """The function that `package.module:function` or `path/file.py:function` names, seen from `root`."""
    place, _, name = text.rpartition(":")
    if not place or not name:
        raise InputError(f"{text!r} does not name a function. Write module:function, such as app:answer.")
    folder = (root or Path.cwd()).resolve()
    path = folder / place if place.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"There is no file {place} in {folder}. Check the path in {text!r}.")
    for entry in map(str, [folder, *([path.parent] if path else [])]):
        if entry not in sys.path:
            sys.path.insert(0, entry)
    try:
        found: Any = _import_file(path) if path else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        problem = redact_error(f"{type(error).__name__}: {error}")
        raise InputError(f"Importing {place} from {folder} failed: {problem}. Check {text!r} and that code.") from error
    for part in name.split("."):
        if not hasattr(found, part):
            raise InputError(f"{place} has no {name!r}.{suggest(part, dir(found))}")
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{text} is a {type(found).__name__}, not a function.")
    return found


def _import_file(path: Path) -> Any:
    # Under its own name where that is free, so that other processes can import it too.
    taken = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if taken and taken.origin and Path(taken.origin).resolve() == path.resolve():
        return importlib.import_module(path.stem)
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{digest(str(path))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

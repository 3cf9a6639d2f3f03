"""Where the example project and the notebooks are: inside an installed wheel, or beside the package in a checkout."""

from __future__ import annotations

from pathlib import Path


def bundled(folder: str) -> Path:
    package = Path(__file__).parent.parent
    return package / "bundled" / folder if (package / "bundled").is_dir() else package.parent / folder

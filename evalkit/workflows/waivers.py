"""Waivers: accepted regressions, as files that are committed and reviewed with the change that needs them.

Each is a file of its own, so that two pull requests never conflict. It names a case, and the run that gave the
baseline that case, so it lapses when the baseline moves on.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path

from evalkit.errors import InputError
from evalkit.records import digest
from evalkit.redaction import redact_error
from evalkit.store.files import write_whole
from evalkit.store.results import RunInfo, now
from evalkit.workflows.baselines import source_of
from evalkit.workflows.config import load_config

FOLDER = "evalkit-waivers"


@dataclass(frozen=True)
class Waiver:
    case: str
    baseline: str
    reason: str
    by: str
    date: str

    @property
    def path(self) -> Path:
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", self.case)[:40].strip("-") or "case"
        return load_config().root / FOLDER / f"{readable}-{digest([self.case, self.baseline])[:8]}.json"

    def __str__(self) -> str:
        return f"Accepted by {self.by} on {self.date}: {self.reason}"


def write_waiver(case_id: str, baseline_id: str, reason: str, by: str) -> Waiver:
    waiver = Waiver(case_id, baseline_id, redact_error(reason.strip()), by, f"{now():%Y-%m-%d}")
    write_whole(waiver.path, f"{json.dumps(vars(waiver), indent=2, ensure_ascii=False)}\n".encode(errors="replace"))
    return waiver


def read_waivers(baseline: RunInfo) -> tuple[dict[str, str], set[str]]:
    """Why each case is waived against this baseline, and the cases whose waivers are for another."""
    waivers = [_read(path) for path in sorted((load_config().root / FOLDER).glob("*.json"))]
    standing = {w.case: str(w) for w in waivers if w.baseline == source_of(baseline, w.case)}
    return standing, {waiver.case for waiver in waivers} - standing.keys()


def _read(path: Path) -> Waiver:
    try:
        waiver = Waiver(**json.loads(path.read_bytes()))
        if all(value.strip() for value in vars(waiver).values()):
            return waiver
    except (ValueError, TypeError, AttributeError):
        pass
    raise InputError(
        f"{path} is not a waiver: JSON with the texts case, baseline, reason, by and date. "
        "Delete it, and write it again with `evalkit cases accept`."
    )

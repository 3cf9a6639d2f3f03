"""A set's frozen versions and retired cases. They stand in a file beside it, since most formats have no header."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from evalkit.datasets.dataset import Dataset, content
from evalkit.datasets.documents import read_document
from evalkit.datasets.names import listed
from evalkit.errors import InputError
from evalkit.records import digest


@dataclass(frozen=True)
class Stamp:
    """One frozen version. `cases` holds a short hash of each field of each case, as `field=hash` between tabs."""

    version: str
    date: str
    fingerprint: str
    cases: dict[str, str] = field(repr=False)


@dataclass(frozen=True)
class Retirement:
    reason: str
    date: str
    case: dict[str, Any]


@dataclass
class Versions:
    path: Path
    frozen: list[Stamp] = field(default_factory=list)
    retired: dict[str, Retirement] = field(default_factory=dict)
    dated: Any = None  # the set's date before its first stamp, since freezing again reviews no case

    def named(self, version: str | None) -> Stamp:
        """That version, or the newest for None."""
        if not self.frozen:
            raise InputError(f"The set has no frozen version in {self.path}. Freeze it first, or name a second file.")
        for stamp in reversed(self.frozen):
            if version is None or stamp.version == str(version):
                return stamp
        raise InputError(f"The set has no version {version!r}. It has {listed(s.version for s in self.frozen)}.")

    def claimed(self, dataset: Dataset) -> Stamp | None:
        """The frozen version that the set passes for: the one it declares, else one with its cases, else the newest."""
        if dataset.declared_version:
            return next((stamp for stamp in self.frozen if stamp.version == dataset.declared_version), None)
        alike = [stamp for stamp in self.frozen if stamp.fingerprint == dataset.fingerprint]
        return (alike or self.frozen)[-1] if self.frozen else None

    def to_bytes(self) -> bytes:
        retired = {case_id: asdict(retirement) for case_id, retirement in self.retired.items()}
        whole = {"dated": self.dated, "retired": retired, "frozen": [vars(stamp) for stamp in self.frozen]}
        return f"{json.dumps(whole, indent=2, ensure_ascii=False, default=str)}\n".encode(errors="backslashreplace")


def read_versions(case_file: Path) -> Versions:
    path = case_file.with_name(f"{case_file.name}.versions.json")
    if not path.exists():
        return Versions(path)
    saved = read_document(path).value
    try:
        retired = {case_id: Retirement(**fields) for case_id, fields in saved["retired"].items()}
        return Versions(path, [Stamp(**fields) for fields in saved["frozen"]], retired, saved.get("dated"))
    except (TypeError, KeyError, AttributeError):
        raise InputError(f"{path} is not as evalkit wrote it. Restore it from version control.") from None


def apply_versions(dataset: Dataset) -> Dataset:
    """Gives a set its retired cases and its frozen version. An edited set never goes by the frozen version's name."""
    if dataset.path is None:
        return dataset
    versions = read_versions(dataset.path)
    dataset.dated = versions.dated or dataset.dated
    present = set(dataset.all_ids) if versions.retired else ()
    dataset.retired = {case_id: r.reason for case_id, r in versions.retired.items() if case_id not in present}
    if stamp := versions.claimed(dataset):
        dataset.declared_version = stamp.version
        if stamp.fingerprint != dataset.fingerprint:
            dataset.declared_version += f"+{dataset.fingerprint[:8]}"
            dataset.edited = (
                f"{dataset.path} was edited after version {stamp.version} was frozen on {stamp.date}. "
                "See how with `evalkit cases diff`, then freeze a new version or undo the edit."
            )
            dataset.notices.append(dataset.edited)
    return dataset


def stamp_of(dataset: Dataset, version: str | None = None) -> Stamp:
    hashes = {
        case.id: "\t".join(sorted(f"{name}={digest(value)[:8]}" for name, value in content(case).items()))
        for case in dataset
    }
    return Stamp(version or dataset.version, date.today().isoformat(), dataset.fingerprint, hashes)


@dataclass(frozen=True)
class Changes:
    """`changed` names each case's edited fields. `retired` cases have a reason for going; `removed` ones have none."""

    old: str
    new: str
    added: list[str]
    removed: list[str]
    retired: dict[str, str]
    changed: dict[str, list[str]]
    unchanged: int


def changes_between(old: Stamp, new: Stamp, reasons: dict[str, str]) -> Changes:
    gone = [case_id for case_id in old.cases if case_id not in new.cases]
    changed = {}
    for case_id, hashes in new.cases.items():
        if old.cases.get(case_id, hashes) != hashes:
            differing = set(hashes.split("\t")) ^ set(old.cases[case_id].split("\t"))
            changed[case_id] = sorted({pair.rpartition("=")[0] for pair in differing})
    return Changes(
        old.version,
        new.version,
        added=[case_id for case_id in new.cases if case_id not in old.cases],
        removed=[case_id for case_id in gone if case_id not in reasons],
        retired={case_id: reasons[case_id] for case_id in gone if case_id in reasons},
        changed=changed,
        unchanged=len(old.cases) - len(gone) - len(changed),
    )

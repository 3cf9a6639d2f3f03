"""Changes to a golden set's file: adding, retiring and freezing. Each is read back before it replaces the file."""

from __future__ import annotations

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import orjson

from evalkit.datasets.cells import as_label, is_blank, plain_name, unpack
from evalkit.datasets.dataset import Dataset, hashed_id
from evalkit.datasets.loading import dataset_from, roles_of, set_fields
from evalkit.datasets.masking import Masked, Masker
from evalkit.datasets.names import CASE_NAMES, IN_PORTUGUESE, SET_NAMES, assign_roles
from evalkit.datasets.promptfoo import are_tests, is_config
from evalkit.datasets.splicing import Edit, edited
from evalkit.datasets.tables import Table, parse_table, read_table
from evalkit.datasets.versions import Retirement, Stamp, read_versions, stamp_of
from evalkit.errors import InputError, suggest
from evalkit.records import Case, as_text, digest, to_json
from evalkit.redaction import redact_error, remember_environment

Columns = Mapping[str, str] | None


@dataclass(frozen=True)
class Addition:
    path: Path
    case: Case
    masked: list[Masked]
    total: int


def add(path: Path, given: dict[str, Any], *, mask: bool, columns: Columns) -> Addition:
    """Append a case, given by field, under the file's own names. A missing text file is started."""
    remember_environment()
    masker = Masker()
    fields = {role: _storable(value) for role, value in given.items() if not is_blank(value)}
    if "input" not in fields:
        raise InputError("A case needs an input. Give the text that the application received.")
    if mask:
        fields = {role: value if role == "id" else masker.mask(value, role) for role, value in fields.items()}
    fields.setdefault("added", date.today().isoformat())
    with _locked(path):
        table = _read(path, columns) if path.exists() else parse_table("", path)
        before = dataset_from(table, columns) if table.rows else Dataset([])
        for role in ("input", "expected"):
            if role in fields and any(isinstance(getattr(case, role), dict | list) for case in before):
                fields[role] = unpack(fields[role])  # as typed on a command line
        for case in before:
            if case.id == as_label(fields.get("id")):
                raise InputError(f"{path} already has a case {case.id!r}. Choose another id.")
            if (case.input, case.context) == (fields["input"], fields.get("context")):
                where = f"as case {case.id!r} ({table.place(before.all_ids.index(case.id))})"
                raise InputError(f"The set already has this input, {where}. Edit that case instead.")
        edit = Edit(add=_row(table, fields, columns), header=_recount(table, +1))
        after = _apply(table, path, edit, columns)
    return Addition(path, after[-1], masker.found, len(after))


def _storable(value: Any) -> Any:
    """Plain JSON, with no key and one kind of line end, as reading the file would give it."""
    if isinstance(value, str):
        return redact_error(re.sub(r"\r\n?", "\n", value.encode(errors="replace").decode()))
    value = orjson.loads(to_json(value))
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    return [_storable(item) for item in value] if isinstance(value, list) else value


def _row(table: Table, fields: dict[str, Any], columns: Columns) -> dict[str, Any]:
    if table.rows:
        roles = roles_of(table, CASE_NAMES, columns)
    else:
        roles = assign_roles([tuple(table.columns)], CASE_NAMES, columns if table.columns else None)
    names = {role: column for column, role in reversed(roles.items())}
    if "id" not in fields and ("id" in names or not names):
        ids = [row.get(names.get("id", "")) for row in table.rows]
        is_numeric = ids and all(type(value) is int for value in ids)
        # Not the next number: that may be a retired case's, or be taken on another branch.
        short = hashed_id(fields["input"], fields.get("context"))[:8]
        fields = {"id": int(short, 16) if is_numeric else f"case_{short}"} | fields
    spoken = IN_PORTUGUESE if plain_name(names.get("input", "")) in ("entrada", "pergunta", "consulta") else {}
    row = {names.get(role) or spoken.get(role, role): value for role, value in fields.items()}
    return {column: row[column] for column in roles if column in row} | row


def retire(path: Path, name: str, reason: str, *, columns: Columns, deleted: bool = False) -> tuple[str, Retirement]:
    """Cut a case from the file and keep it, with the reason, among the retired. One already deleted gets its reason."""
    if is_blank(reason):
        raise InputError("Give a reason: the gate shows it in place of the missing case.")
    with _locked(path):
        table, versions = _read(path, columns), read_versions(path)
        cases = dataset_from(table, columns)
        index = next((i for i, case in enumerate(cases) if name in (case.id, cases.named(case.id))), None)
        if index is None:
            was_there = name in versions.retired or any(name in stamp.cases for stamp in versions.frozen)
            if not (deleted or was_there or re.fullmatch("[0-9a-f]{12}", name)):  # a hash is copied, never mistyped
                hint = suggest(name, cases.all_ids)
                raise InputError(
                    f"{path} has no case {name!r}.{hint} If it is gone already, add --deleted (deleted=True)."
                )
            case_id, row = name, versions.retired[name].case if name in versions.retired else {}
        elif len(cases) == 1:
            raise InputError(f"{name!r} is the only case in {path}. Add another first.")
        else:
            case_id, row = cases[index].id, table.rows[index]
        versions.retired[case_id] = Retirement(reason, date.today().isoformat(), row)
        # The reason is saved first. While the case is still in the file, it counts for nothing.
        _replace(versions.path, versions.to_bytes())
        if index is not None:
            _apply(table, path, Edit(cut=index, header=_recount(table, -1)), columns)
    return case_id, versions.retired[case_id]


def freeze(path: Path, version: str | None, *, columns: Columns) -> Stamp:
    """Stamp the cases as they are. Freezing an unchanged set again changes nothing."""
    with _locked(path):
        table, versions = _read(path, columns), read_versions(path)
        cases = dataset_from(table, columns)
        stamps = {stamp.version: stamp for stamp in versions.frozen}
        if version is None:
            claimed = versions.claimed(cases)
            version = claimed.version if claimed else cases.declared_version or "1"
            while version in stamps and stamps[version].fingerprint != cases.fingerprint:
                version = _following(version)
        stamp = stamps.get(version) or stamp_of(cases, version)
        if stamp.fingerprint != cases.fingerprint:
            raise InputError(
                f"Version {version} of {path} was frozen on {stamp.date} with other cases. Name a new one."
            )
        header = {_header_key(table, "version"): version} if cases.declared_version not in (None, version) else {}
        if version not in stamps and set_fields(table).get("frozen"):
            header[_header_key(table, "frozen")] = stamp.date
        if header:
            _apply(table, path, Edit(header=header), columns)
        if version not in stamps:
            versions.frozen.append(stamp)
            versions.dated = versions.dated or cases.dated
            _replace(versions.path, versions.to_bytes())
    return stamp


def _following(version: str) -> str:
    """2.10 is followed by 2.11, and `golden` by `golden.2`."""
    raised, found = re.subn(r"\d+(?=\D*$)", lambda number: str(int(number[0]) + 1).zfill(len(number[0])), version)
    return raised if found else f"{version}.2"


def _header_key(table: Table, role: str) -> str:
    return next(key for key, its in assign_roles([tuple(table.header)], SET_NAMES).items() if its == role)


def _recount(table: Table, change: int) -> dict[str, int]:
    """An announced count follows the edit, unless it was wrong before: then it is a warning worth keeping."""
    is_right = as_label(set_fields(table).get("count")) == str(len(table))
    return {_header_key(table, "count"): len(table) + change} if is_right else {}


def _read(path: Path, columns: Columns) -> Table:
    table = read_table(path, known=(columns or {}).values())
    if are_tests(table) or is_config(path):
        raise InputError(f"{path} is promptfoo's, and evalkit does not write in its files. Edit it by hand.")
    if table.format == "single":
        raise InputError(f"{path} holds no list of cases to change. Save it as a list, with an item for each case.")
    return table


def _apply(table: Table, path: Path, edit: Edit, columns: Columns) -> Dataset:
    refusal = f"{path} is laid out in a way that this edit would damage, and was left as it is. Edit it by hand."
    with _replacing(path, edited(table, path, edit)) as temporary:
        try:
            written = _read(temporary, columns)
            after = dataset_from(written, columns)
        except InputError as error:
            raise InputError(f"{refusal} ({str(error).replace(str(temporary), 'its copy')})") from None
        wanted = [row for index, row in enumerate(table.rows) if index != edit.cut]
        if edit.add:
            wanted.append(edit.add)
        if list(map(_filled, written.rows)) != list(map(_filled, wanted)):
            raise InputError(refusal)
    return after


def _filled(row: Any) -> dict[str, str]:
    return {name: as_text(value).strip() for name, value in row.items() if not is_blank(value)}


def _replace(path: Path, content: bytes) -> None:
    with _replacing(path, content):
        pass


@contextmanager
def _replacing(path: Path, content: bytes) -> Iterator[Path]:
    """Gives the new file to look at. Unless that raises, it takes the old one's place in one step."""
    target = path.resolve()
    temporary = target.with_name(f".{secrets.token_hex(6)}{path.suffix}")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield temporary
        os.replace(temporary, target)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Check its folder, and close any program that holds it."
        ) from None
    finally:
        temporary.unlink(missing_ok=True)


def _locked(path: Path) -> Any:
    """Two people who add at once both keep their case. The lock stays out of the user's repository."""
    from filelock import FileLock

    return FileLock(Path(gettempdir(), f"evalkit-{digest([str(Path.home()), str(path.resolve())])}.lock"))

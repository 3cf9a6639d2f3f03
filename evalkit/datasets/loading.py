"""Turns rows into cases."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evalkit.collector import collector_paused
from evalkit.datasets.cells import (
    as_flag,
    as_label,
    as_number,
    as_terms,
    as_tools,
    is_blank,
    is_missing,
    plain_name,
    unpack,
)
from evalkit.datasets.conversations import without_answers
from evalkit.datasets.dataset import Dataset, hashed_id
from evalkit.datasets.names import CASE_NAMES, SET_NAMES, Names, assign_roles, listed
from evalkit.datasets.promptfoo import Promptfoo, are_tests, dataset_of, is_config
from evalkit.datasets.tables import Table, read_table
from evalkit.datasets.versions import apply_versions
from evalkit.errors import InputError
from evalkit.records import Case, as_text, is_conversation

Reader = Callable[[Any], Any]


def load(source: Any, *, columns: Mapping[str, str] | None = None) -> Dataset:
    """The cases of a file, a DataFrame or a list. `columns` maps fields to columns with unusual names."""
    if isinstance(source, Dataset):
        return source
    with collector_paused():
        table = None if not columns and is_config(source) else read_table(source, known=(columns or {}).values())
        if table is None or (table.path and not columns and are_tests(table)):
            return dataset_of(Promptfoo(Path(source).expanduser()))
        return apply_versions(dataset_from(table, columns))


def dataset_from(table: Table, columns: Mapping[str, str] | None = None) -> Dataset:
    table = without_answers(table, columns, recorded=False)
    rows = read_fields(table, roles_of(table, CASE_NAMES, columns))
    cases = with_one_spelling([make_case(fields, table, index) for index, fields in enumerate(rows)])
    seen: dict[str, int] = {}
    for index, case in enumerate(cases):
        if seen.setdefault(case.id, index) != index:
            raise repeated_id(table, case, seen[case.id], index)
    about = set_fields(table)
    notices = list(table.notices)
    announced = as_label(about.get("count"))
    if announced and announced.isdecimal() and announced != str(len(cases)):
        notices.append(f"{table.label} announces {announced} cases and holds {len(cases)}.")
    name = as_label(about.get("id")) or (table.path.stem if table.path else None)
    version, dated = as_label(about.get("version")), about.get("created") or about.get("frozen")
    places = table.unit, table.numbers
    return Dataset(cases, name=name, version=version, path=table.path, notices=notices, dated=dated, places=places)


def with_one_spelling(cases: list[Case]) -> list[Case]:
    """`Billing` and `billing` are one category, spelled as most of its cases spell it."""
    counts = Counter(case.category for case in cases if case.category)
    usual = {name.casefold(): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    if len(usual) == len(counts):
        return cases
    return [replace(case, category=case.category and usual[case.category.casefold()]) for case in cases]


def set_fields(table: Table) -> dict[str, Any]:
    """What a file says about the whole set: its id, version, count and date."""
    return {role: table.header[key] for key, role in assign_roles([tuple(table.header)], SET_NAMES).items()}


def roles_of(table: Table, names: Names, columns: Mapping[str, str] | None) -> dict[str, str]:
    """Every column's field: its role, or else its own name."""
    if not table.rows:
        raise InputError(f"{table.label} holds no cases. Add at least one, with an input.")
    roles, found = assign_roles(table.shapes(), names, columns, table.label), table.names()
    if "id" not in roles.values() and "name" in found and "retrieval_context" in map(plain_name, map(str, found)):
        titles = [row["name"] for row in table.rows if not is_blank(row.get("name"))]
        if len(set(map(str, titles))) == len(titles):  # DeepEval's goldens have names, and no ids
            roles["name"] = "id"
    for role in ("input", "output"):
        if role in names and role not in roles.values():
            raise InputError(
                f"{table.label} has no {role} column among {listed(found)}. "
                f"Name one {role!r}, or say which it is: columns={{{role!r}: 'Your column'}}."
            )
    for column in found:
        if column not in roles:
            name = column if re.fullmatch(r"min_\S+", str(column)) else plain_name(str(column))
            # A column that lost its role to another must not overwrite the winner.
            roles[column] = name if name.startswith("min_") else f"{column}_" if column in names else str(column)
    return roles


def read_fields(table: Table, roles: dict[str, str], more: Mapping[str, Reader] = {}) -> list[dict[str, Any]]:
    """Each row by field, without its empty cells."""
    readers = _readers(table, roles) | dict(more)
    plan = {column: (role, readers.get(role)) for column, role in roles.items()}
    rows = []
    for index, row in enumerate(table.rows):
        fields = {}
        for column, value in row.items():
            role, read = plan[column]
            if value is None or (type(value) is str and (not value or value.isspace())):
                # An empty cell is a gap, while an input written as "" tests how the application takes that.
                is_meant = role == "input" and not table.flat and not all(map(is_blank, row.values()))
                if not is_meant:
                    continue
            try:
                fields[role] = read(value) if read else value
            except ValueError as error:
                raise InputError(f"{table.place(index)}: {column} is {as_text(value)[:60]!r}. {error}.") from None
        rows.append(fields)
    return rows


def _readers(table: Table, roles: dict[str, str]) -> dict[str, Reader]:
    terms = partial(as_terms, split=table.flat)
    readers: dict[str, Reader] = {role: _pass_mark for role in roles.values() if role.startswith("min_")}
    readers |= {"id": as_label, "category": as_label, "safety_check": as_flag, "expected_tools": as_tools}
    readers |= {"expected_terms": terms, "must_not_contain": terms, "schema": unpack, "rubric": unpack}
    readers["metadata"] = lambda value: _nested_fields(unpack(value), table)
    plain = {plain_name(str(column)): role for column, role in roles.items()}
    if table.flat or plain.get("gold_answers") == "expected":
        readers["expected"] = _reference
    if table.format == "delimited":
        readers["id"] = _id_in_text
    if table.flat:
        readers["input"] = _conversation
        is_deepeval = "retrieval_context" in plain and "actual_output" in plain
        readers["context"] = readers["retrieved"] = _joined_passages if is_deepeval else _passages
    return readers


def _id_in_text(cell: Any) -> str | None:
    """pandas writes the id 7 as `7.0` where its column has gaps."""
    label = as_label(cell)
    return label[:-2] if label and label.endswith(".0") and label[:-2].isdecimal() else label


def _pass_mark(value: Any) -> Any:
    """A field such as `min_plan: basic` is no pass mark, and stays as it is."""
    is_word = isinstance(value, str) and re.fullmatch(r"(?i)(?!inf)[^\W\d_]\D*", value) and not is_missing(value)
    return value if is_word else as_number(value)


def _conversation(value: Any) -> Any:
    messages = unpack(value)
    return messages if is_conversation(messages) else value


def _passages(value: Any) -> Any:
    """A list of texts, where a cell spells one. `[1, 2]` is more likely an answer than two answers, and stays text."""
    items = unpack(value)
    return items if type(items) is list and items and all(type(item) is str for item in items) else value


def _joined_passages(value: Any) -> Any:
    items = _passages(value)
    return items.split("|") if isinstance(items, str) else items


def _reference(value: Any) -> Any:
    unpacked = unpack(value)
    return unpacked if type(unpacked) is dict else _passages(value)


def _nested_fields(value: Any, table: Table) -> dict[str, Any]:
    """The fields under `metadata`, read like those beside it."""
    if not isinstance(value, dict):
        return {"metadata": value}
    if not value:
        return {}
    names = {role: spellings for role, spellings in CASE_NAMES.items() if role not in Case.__slots__}
    roles = {key: str(key) for key in value} | assign_roles([tuple(value)], names)
    readers = _readers(table, roles)
    given = ((roles[key], item) for key, item in value.items() if not is_blank(item))
    return {r: readers[r](item) if r in readers and r not in Case.__slots__ else item for r, item in given}


def make_case(fields: dict[str, Any], table: Table, index: int) -> Case:
    """Takes the first five fields out of `fields`, whose rest becomes the metadata."""
    take = fields.pop
    case_id, given, context = take("id", None), take("input", None), take("context", None)
    if given is None:
        raise InputError(f"{table.place(index)}: the case has no input. Fill it in, or delete what stands there.")
    expected, category = take("expected", None), take("category", None)
    if "metadata" in fields:
        fields = take("metadata") | fields
        category = category or as_label(fields.pop("category", None))
    return Case(case_id or hashed_id(given, context), given, expected, context, category, fields)


def repeated_id(table: Table, case: Case, first: int, second: int, cure: str = "") -> InputError:
    if case.id == hashed_id(case.input, case.context):
        cause = "have the same input and context, and no id. " + (cure or "Delete one, or give each an id.")
    else:
        cause = f"have the id {case.id!r}. " + (cure or "Give each case its own id.")
    return InputError(f"{table.place(first, second)}: both {cause}")

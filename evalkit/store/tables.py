"""The columns of the stored tables, and the way from rows to Arrow and back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import orjson

from evalkit.records import GRADING_FIELDS, UPKEEP_FIELDS, Case, Output, as_text, digest, to_json
from evalkit.redaction import redact, redact_error
from evalkit.store.results import pruned_away

if TYPE_CHECKING:
    import pyarrow as pa

Row = dict[str, Any]
Columns = dict[str, str]
PRUNED = "[pruned by evalkit]"  # stands for each text of a pruned run


def columns(text: str) -> Columns:
    """`name` is a text column, `name:type` any other."""
    return {name: kind or "large_string" for name, _, kind in (column.partition(":") for column in text.split())}


CASES = columns("case_id category safety:bool input_hash context_hash reference_hash metadata_hash case")
OUTPUTS = columns(
    "run_id case_id trial:int64 category input expected context output passed:bool status error error_kind "
    "latency_s:double cost_usd:double input_tokens:int64 output_tokens:int64 model cached:bool replayed:bool "
    "tool_calls metadata input_hash output_hash output_is_json:bool retrieved"
)
SCORES = columns(
    "run_id case_id trial:int64 category metric source value:double passed:bool reason status details grader "
    "model cost_usd:double saved_usd:double replayed:bool"
)


def to_table(rows: Iterable[Row], kinds: Columns) -> pa.Table:
    import pyarrow as pa

    parts: list[pa.Table] = []
    source = iter(rows)
    while (chunk := list(islice(source, 8192))) or not parts:
        arrays = [_array([row.get(name) for row in chunk], kind) for name, kind in kinds.items()]
        parts.append(pa.Table.from_arrays(arrays, names=list(kinds)))
    return pa.concat_tables(parts)


def with_columns(table: pa.Table, kinds: Columns, **values: list[Any]) -> pa.Table:
    """The table with other values in these columns."""
    for name, column in values.items():
        table = table.set_column(table.column_names.index(name), name, _array(column, kinds[name]))
    return table


def _array(values: list[Any], kind: str) -> pa.Array:
    """Built from its buffers, since `pa.array` imports pandas, which would double a short command's time."""
    import numpy as np
    import pyarrow as pa

    data: list[Any]
    if kind == "large_string":
        texts = [b"" if value is None else value.encode(errors="replace") for value in values]
        data = [np.cumsum([0, *map(len, texts)], dtype="int64"), b"".join(texts)]
    elif kind == "bool":
        data = [np.packbits(np.array(values, dtype=bool), bitorder="little")]
    elif kind == "time":
        data = [np.array([round(value.timestamp() * 1e6) if value else 0 for value in values], dtype="int64")]
    else:
        data = [np.array([0 if value is None else value for value in values], dtype=kind)]
    present = np.packbits(np.array([value is not None for value in values], dtype=bool), bitorder="little")
    arrow_type = pa.timestamp("us", tz="UTC") if kind == "time" else pa.type_for_alias(kind)
    return pa.Array.from_buffers(arrow_type, len(values), [pa.py_buffer(part) for part in (present, *data)])


def pick(table: pa.Table, *names: str) -> Iterator[tuple[Any, ...]]:
    """Just these columns of every row, as tuples."""
    return zip(*(table.column(name).to_pylist() for name in names), strict=True)


def _hash(value: Any) -> str | None:
    return None if value is None or value == {} else digest(value)


def case_row(case: Case) -> Row:
    grading = {k: v for k, v in case.metadata.items() if k in GRADING_FIELDS or k.startswith("min_")}
    others = {k: v for k, v in case.metadata.items() if k not in grading and k not in UPKEEP_FIELDS}
    return {
        "case_id": case.id,
        "category": case.category,
        "safety": case.is_safety,
        "input_hash": digest(case.input),
        "context_hash": _hash(case.context),
        "reference_hash": digest([case.expected, grading]),
        "metadata_hash": _hash(others),
        "case": to_json(case).decode(),
    }


def json_text(value: Any) -> str | None:
    return None if value is None else redact(to_json(value).decode())


def output_row(case_id: str, trial: int, output: Output, *, replayed: bool = False) -> Row:
    is_json = not isinstance(output.value, str)
    text = redact(to_json(output.value).decode() if is_json else as_text(output.value))
    return {
        "case_id": case_id,
        "trial": trial,
        "status": "ok",
        "output": text,
        "output_is_json": is_json,
        "output_hash": digest(orjson.loads(text) if is_json else text),
        "retrieved": json_text(output.context),
        "tool_calls": json_text(output.tool_calls),
        "latency_s": _number(output.latency_s, float),
        "cost_usd": _number(output.cost_usd, float),
        "input_tokens": _number(output.input_tokens, int),
        "output_tokens": _number(output.output_tokens, int),
        "model": None if output.model is None else str(output.model),
        "cached": bool(output.cached),
        "replayed": replayed,
    }


def failure_row(case_id: str, trial: int, kind: str, message: str, usage: Output | None = None) -> Row:
    """A target call with no answer. `kind` is crash, timeout, filtered, outage or access."""
    row = output_row(case_id, trial, usage or Output(""))
    blank = dict.fromkeys(("output", "output_hash"))
    return row | blank | {"status": "error", "error_kind": kind, "error": redact_error(message)}


def _number(value: Any, kind: type) -> Any:
    return None if value is None else kind(value)


def output_of(row: Row) -> Output:
    """The answer in an outputs row, with its JSON values restored."""
    if row["output"] == PRUNED:
        raise pruned_away(row["run_id"])
    retrieved, tool_calls = (row[name] and orjson.loads(row[name]) for name in ("retrieved", "tool_calls"))
    value = orjson.loads(row["output"]) if row["output_is_json"] and row["output"] else row["output"]
    return Output(
        value, retrieved, tool_calls, row["cached"], row["cost_usd"], row["model"], latency_s=row["latency_s"]
    )

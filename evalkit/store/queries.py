"""The views `runs`, `outputs`, `scores` and `labels`, in a DuckDB that lives only in memory."""

from __future__ import annotations

import re
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

from evalkit.errors import InputError
from evalkit.store.folder import Store
from evalkit.store.labels import read_labels
from evalkit.store.results import RunInfo
from evalkit.store.tables import OUTPUTS, SCORES, columns, to_table

if TYPE_CHECKING:
    import pyarrow as pa

VIEWS = ("runs", "outputs", "scores", "labels")
RUNS = columns(
    "run_id name suite status started_at:time n_cases:int64 repeats:int64 pass_rate:double cost_usd:double "
    "commit_sha branch dirty:bool dataset_version triggered_by profile target model origin_id finished_at:time "
    "pruned:bool"
)
LABELS = columns(
    "case_id output_hash metric annotator value:double label note tags labelled_at:time drawn kind suite run_id "
    "input_hash other_hash"
)


def run_row(info: RunInfo) -> dict[str, Any]:
    shown = {"run_id": info.id, "target": info.target_name or info.target.get("name")}
    fields = vars(info) | info.summary | shown | {"model": ", ".join(info.models) or None}
    return {name: fields.get(name) for name in RUNS}


def runs_table(infos: list[RunInfo]) -> pa.Table:
    return to_table(map(run_row, infos), RUNS)


def labels_table(store: Store) -> pa.Table:
    rows = (
        asdict(x) | {"labelled_at": datetime.fromisoformat(x.at), "tags": ", ".join(x.tags) or None}
        for x in read_labels(store)
    )
    return to_table(rows, LABELS)


def query(store: Store, text: str) -> pa.Table:
    """Answer any query. Only the views that it names are built, so asking about runs opens no scores."""
    import duckdb

    named = [view for view in VIEWS if re.search(rf"\b{view}\b", text, re.IGNORECASE)] or VIEWS
    for last_try in (False, False, True):
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            try:
                database.execute("set TimeZone = 'UTC'; set python_enable_replacements = false")
                infos = store.infos() if set(named) != {"labels"} else []
                for view in named:
                    _create_view(database, store, infos, view)
                answer = database.sql(text)
                return to_table([], {}) if answer is None else answer.to_arrow_table()
            except duckdb.Error as error:
                # A run that is resumed meanwhile replaces its files, so a missing one earns another try.
                if last_try or not isinstance(error, duckdb.IOException):
                    raise InputError(f"The query failed. {error}\nThe views are {', '.join(VIEWS)}.") from None
    raise AssertionError("the last try returns or raises")


def _create_view(database: Any, store: Store, infos: list[RunInfo], view: str) -> None:
    import pyarrow as pa

    if view in ("runs", "labels"):
        database.register(view, runs_table(infos) if view == "runs" else labels_table(store))
        return
    in_journals = [getattr(store.read(info), view) for info in infos if not info.finished_at]
    empty = to_table([], OUTPUTS if view == "outputs" else SCORES)
    relation = database.from_arrow(pa.concat_tables([empty, *in_journals]))
    if files := list(map(str, store.table_paths(infos, view))):
        relation = database.read_parquet(files, hive_partitioning=False).union(relation)
    relation.create_view(view)

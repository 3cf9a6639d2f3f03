"""The commands that only read the store: runs, show and sql."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from evalkit.cli.common import Everything, Json, StorePath, Suite, emit, print_json

MOST_ROWS = 200


def runs(
    suite: Suite = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 30,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """List the newest runs."""
    from evalkit.store.folder import open_store
    from evalkit.store.queries import run_row
    from evalkit.views.scoreboards import listing_blocks
    from evalkit.views.terminal import show

    infos = [info for info in reversed(open_store(store).infos()) if suite in (None, info.suite)]
    if as_json:
        print_json([run_row(info) for info in infos[:limit]])
    else:
        show(listing_blocks(infos[:limit], len(infos)))


def show(
    run: Annotated[str, typer.Argument(help="A name, id, id prefix, latest, baseline or exported file.")] = "latest",
    by: Annotated[str, typer.Option(help="The field of the cases to split by.")] = "category",
    everything: Everything = False,
    out: Annotated[str | None, typer.Option(help="Also export it: .tsv, .csv, .json, .parquet or .jsonl.")] = None,
    suite: Suite = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Show a run's scoreboard."""
    from evalkit.api.runs import Run, get

    found = get(run, suite=suite, store=store)
    if out:
        found.export(out)
    emit(Run(found.results, found.store, by=by, most_failed=sys.maxsize if everything else 5), as_json)


def sql(
    query: Annotated[str, typer.Argument(help="DuckDB's SQL, over runs, outputs, scores and labels.")],
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Query the store."""
    from evalkit.records import as_text
    from evalkit.store.folder import open_store
    from evalkit.store.queries import query as answer
    from evalkit.views.blocks import Table, clip
    from evalkit.views.terminal import show

    table = answer(open_store(store), query)
    if as_json:
        return print_json(table.to_pylist())
    columns = [column.to_pylist() for column in table.slice(0, MOST_ROWS).columns]
    cells = [
        [f"{v:.6g}" if isinstance(v, float) else clip(as_text(v).strip('"')) for v in column] for column in columns
    ]
    prose = [
        name for name, column in zip(table.column_names, cells, strict=True) if max(map(len, column), default=0) > 40
    ]
    more = f"These are the first {MOST_ROWS} of {table.num_rows:,} rows; --json prints all." * (
        table.num_rows > MOST_ROWS
    )
    return show([Table(table.column_names, list(zip(*cells, strict=True)), prose=prose, more=more)])

"""Copies of the store for dashboards: tables in PostgreSQL, and InfluxDB's line protocol."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evalkit.records import to_json
from evalkit.store.addresses import reaching
from evalkit.store.folder import Store
from evalkit.store.queries import RUNS, run_row
from evalkit.store.results import Results, RunInfo
from evalkit.store.tables import OUTPUTS, Row, columns, pick

_LEFT_OUT = ("context", "retrieved", "input_hash", "output_is_json")
_JSON = ("summary", "scores")
TABLES = {
    "eval_runs": RUNS | columns("revision:int64 summary:jsonb"),
    "eval_results": {name: kind for name, kind in OUTPUTS.items() if name not in _LEFT_OUT} | columns("scores:jsonb"),
}
_TYPES = {"large_string": "text", "int64": "bigint", "double": "double precision", "time": "timestamptz"}
_TAGS = ("branch", "profile", "run_id", "suite", "target", "triggered_by")


def to_postgres(store: Store, infos: list[RunInfo], url: str, watched: Callable[..., Iterable[RunInfo]]) -> int:
    """Gives the number of runs written. Each is one transaction, so a reader sees all of a run or none."""
    with reaching(url, "'evalkit-lab[postgres]'", "Check the address, the password and the right to create tables."):
        import psycopg

        with psycopg.connect(url, autocommit=True, connect_timeout=15, client_encoding="utf8") as database:
            database.execute("select pg_advisory_lock(hashtext('evalkit'))")  # two exports take turns
            if database.execute("select to_regclass('eval_results')").fetchall() == [(None,)]:
                database.execute(_schema())
            have: dict[str, int] = dict(database.execute("select run_id, revision from eval_runs").fetchall())
            # Pruning makes a revision too, but it must not take the text out of the database.
            due = [info for info in infos if info.id not in have or have[info.id] < info.revision - info.pruned]
            for info in watched(due):
                results = store.read(info)
                header = run_row(results.info) | {"revision": results.info.revision, "summary": results.info.summary}
                with database.transaction():
                    database.execute("delete from eval_runs where run_id = %s", [info.id])
                    for table, rows in (("eval_runs", [header]), ("eval_results", _result_rows(results))):
                        with database.cursor().copy(f"copy {table} ({', '.join(TABLES[table])}) from stdin") as copy:
                            for row in rows:
                                copy.write_row([_cell(name, row[name]) for name in TABLES[table]])
    return len(due)


def _schema() -> str:
    runs, results = (", ".join(f"{k} {_TYPES.get(v, v)}" for k, v in table.items()) for table in TABLES.values())
    return f"""
        create table eval_runs ({runs}, primary key (run_id));
        create table eval_results ({results}, foreign key (run_id) references eval_runs on delete cascade);
        create index on eval_results (run_id)"""


def _result_rows(results: Results) -> Iterator[Row]:
    scores: dict[tuple[str, int], Row] = {}
    kept = ("value", "passed", "status", "reason")
    for case_id, trial, metric, *score in pick(results.scores, "case_id", "trial", "metric", *kept):
        scores.setdefault((case_id, trial), {})[metric] = dict(zip(kept, score, strict=True))
    return (row | {"scores": scores.get((row["case_id"], row["trial"]), {})} for row in results.outputs.to_pylist())


def _cell(name: str, value: Any) -> Any:
    """PostgreSQL holds no NUL, in text or in JSON."""
    if name in _JSON:
        return re.sub(r"(\\\\)|\\u0000", lambda found: found[1] or "\ufffd", to_json(value).decode())
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value


def influx_lines(info: RunInfo) -> Iterator[str]:
    """A finished run's summary. A point with the same tags and time replaces the last, so loading twice is safe."""

    def line(measurement: str, fields: Row, **more: str | None) -> str:
        # The protocol cannot escape a line end, nor a backslash before a separator.
        texts = {k: re.sub(r"[\0-\x1f]|\\(?=[,= ]|$)", "_", v) for k, v in sorted((tags | more).items()) if v}
        named = "".join("," + name + "=" + re.sub(r"([,= ])", r"\\\1", text) for name, text in texts.items())
        numbers = ",".join(f"{name}={float(value)}" for name, value in fields.items() if isinstance(value, int | float))
        return f"{measurement}{named} {numbers} {round(info.started_at.timestamp() * 1e6)}000\n" if numbers else ""

    tags = {name: value for name, value in run_row(info).items() if name in _TAGS}
    yield line("eval_runs", info.summary)
    for metric, mean in info.summary["metrics"].items():
        yield line("eval_metrics", {"mean": mean}, metric=metric)
    for category, figures in info.summary["categories"].items():
        yield line("eval_categories", figures, category=category)
        for metric, mean in figures["metrics"].items():
            yield line("eval_category_metrics", {"mean": mean}, category=category, metric=metric)

"""A run as one file with a line for each case: readable by people, and whole enough to serve as a baseline.

The last two columns are for evalkit. `record` holds the case with every trial's output and scores, and `run` holds
the header, on the first line only. The columns before them are drawn from those, and are never read back.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

import orjson

from evalkit.errors import InputError
from evalkit.records import Case, as_text, to_json
from evalkit.store.files import replacing, write_whole
from evalkit.store.folder import FORMAT
from evalkit.store.ledger import Ledger
from evalkit.store.results import Results, RunInfo, pruned_away
from evalkit.store.tables import CASES, OUTPUTS, Row, case_row, output_of, to_table

SUFFIXES = (".tsv", ".csv", ".json", ".parquet")
_REPEATED = {"run_id", "case_id", "category", "input", "expected", "context", "metadata", "input_hash", "source"}
_LINE_ENDS = re.compile("[\x85\u2028\u2029]")  # JSON allows these raw, but some readers end a line at them


def as_cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula. An apostrophe in front keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in ("=", "+", "-", "@") else value


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in (*SUFFIXES, ".jsonl"):
        raise InputError(f"Cannot export to {path.name}. End the name in {', '.join(SUFFIXES)} or .jsonl.")


def export(results: Results, path: Path) -> None:
    check_suffix(path)
    if (source := results.info.dataset_path) and path.resolve() == Path(source).resolve():
        raise InputError(f"{path} is the file that this run read. Export to another name, so as not to lose it.")
    if results.info.pruned:
        raise pruned_away(results.info.id)
    suffix = path.suffix.lower()
    if suffix == ".jsonl":
        return write_whole(path, b"".join(to_json(row) + b"\n" for row in _azure_rows(results)))
    rows = list(_case_rows(results))
    if suffix == ".json":
        return write_whole(path, b"[\n" + b",\n".join(map(to_json, rows)) + b"\n]\n")
    for row in rows:
        row |= {name: row[name] and _one_line_json(row[name]) for name in ("record", "run")}
    if suffix == ".parquet":
        import pyarrow.parquet

        with replacing(path) as temporary:
            return pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), temporary, compression="zstd")
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
    writer.writerow(map(as_cell, rows[0]))
    for row in rows:
        writer.writerow(
            as_cell(" ".join(v.split()) if isinstance(v, str) and k not in ("record", "run") else v)
            for k, v in row.items()
        )
    return write_whole(path, text.getvalue().encode("utf-8-sig" if suffix == ".csv" else "utf-8"))


def _one_line_json(value: Any) -> str:
    return _LINE_ENDS.sub(lambda end: f"\\u{ord(end[0]):04x}", to_json(value).decode())


def _case_rows(results: Results) -> Iterator[Row]:
    outputs: dict[str, list[Row]] = {case_id: [] for case_id in results.cases}
    scores: dict[str, list[Row]] = {case_id: [] for case_id in results.cases}
    for table, groups in ((results.outputs, outputs), (results.scores, scores)):
        for row in table.to_pylist():
            groups[row["case_id"]].append({k: v for k, v in row.items() if v is not None and k not in _REPEATED})
    header: Row | None
    header = {"format": FORMAT, "info": results.info, "unsampled": results.unsampled, "retired": results.retired}
    for case in results.cases.values():
        first = next(iter(outputs[case.id]), {})
        row = {
            "case_id": case.id,
            "category": case.category,
            "passed": first.get("passed"),
            "passes": sum(trial.get("passed") is True for trial in outputs[case.id]),
            "trials": len(outputs[case.id]),
            "input": as_text(case.input),
            "expected": as_text(case.expected),
            "output": first.get("output"),
            "error": first.get("error"),
        }
        for metric in results.info.metrics:
            own = [score for score in scores[case.id] if score["metric"] == metric]
            values = [score["value"] for score in own if score["status"] == "ok"]
            column = f"{metric}_score" if metric in (*row, "record", "run") else metric
            row[column] = fmean(values) if values else None
            row[f"{column}_reason"] = own[0].get("reason") if own else None
        yield row | {"record": {"case": case, "outputs": outputs[case.id], "scores": scores[case.id]}, "run": header}
        header = None


def _azure_rows(results: Results) -> Iterator[Row]:
    """Azure AI Evaluation's data format, whose four fields are all text."""
    for row in results.outputs.to_pylist():
        if row["status"] == "ok":
            context = output_of(row).context or results.cases[row["case_id"]].context
            yield {
                "id": row["case_id"],
                **({"trial": row["trial"]} if results.info.repeats > 1 else {}),
                "query": row["input"],
                "response": row["output"],
                "context": "\n\n".join(map(as_text, context)) if isinstance(context, list) else as_text(context),
                "ground_truth": row["expected"] or "",
            }


def read_export(path: Path) -> Results:
    cure = "Export the run again with --out or Run.export. For outputs that were made elsewhere, use ingest."
    try:
        rows = [(_parsed(row["record"]), _parsed(row["run"])) for row in _read_rows(path)]
        header = next(run for _, run in rows if run)
        if header["format"] > FORMAT:
            raise InputError(f"{path} has format {header['format']}, and this evalkit reads {FORMAT}. Upgrade evalkit.")
        info = RunInfo.from_dict(header["info"])
        cases = [Case(**record["case"]) for record, _ in rows]
        ledger = Ledger(info.metrics.values())
        for case, (record, _) in zip(cases, rows, strict=True):
            blank = dict.fromkeys(OUTPUTS) | {"case_id": case.id}
            ledger.add(*(["output", blank | row] for row in record["outputs"]))
            for score in record["scores"]:
                ledger.scores.setdefault((case.id, score["trial"], score["grader"]), []).append(score)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, StopIteration, csv.Error):
        raise InputError(f"{path} is not a whole run as evalkit exports it, in UTF-8. {cure}") from None
    if len({case.id for case in cases}) != info.n_cases or len(cases) != info.n_cases:
        raise InputError(f"{path} holds {len(cases)} lines of cases, but its run had {info.n_cases} cases. {cure}")
    return ledger.assemble(info, to_table(map(case_row, cases), CASES), header["unsampled"], header["retired"])


def _parsed(cell: Any) -> Any:
    return orjson.loads(cell) if cell and isinstance(cell, str) else cell


def _read_rows(path: Path) -> list[Row]:
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet

        return pyarrow.parquet.ParquetFile(path).read().to_pylist()
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix.lower() == ".json":
        return orjson.loads(text)
    csv.field_size_limit(2**31 - 1)
    separator = max("\t,;", key=text.partition("\n")[0].count)  # a spreadsheet may have saved it with another
    header, *lines = csv.reader(io.StringIO(text), delimiter=separator)
    names = [name.strip().lower() for name in header]
    return [dict(zip_longest(names, line)) for line in lines if "".join(line).strip()]

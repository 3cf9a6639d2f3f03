"""Looking after a team's store: copying it to dashboards, and pruning it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from evalkit.analysis.findings import count
from evalkit.api.runs import StoreLike
from evalkit.engine.progress import Progress
from evalkit.errors import InputError, suggest
from evalkit.store import databases
from evalkit.store.addresses import public
from evalkit.store.files import write_whole
from evalkit.store.folder import Store, open_store
from evalkit.store.results import RunInfo
from evalkit.views.blocks import Block, Text
from evalkit.views.shown import Shown
from evalkit.workflows import pruning


@dataclass(repr=False)
class Done(Shown):
    """What a call did, in sentences. `to_dict()` gives the figures."""

    figures: dict[str, Any]
    sentences: list[str]

    def _blocks(self) -> list[Block]:
        return [Text(sentence) for sentence in self.sentences]

    def _summary(self) -> Any:
        return self.figures


def export(to: str | os.PathLike[str], *, suite: str | None = None, store: StoreLike = None) -> Done:
    """Bring a `postgresql://` database up to date, write InfluxDB's line protocol to a `.lp` file, or with a name
    that ends in `grafana.json`, write the dashboard for the database's tables."""
    to = os.fspath(to)
    if "://" not in to and to.endswith("grafana.json"):
        write_whole(Path(to), files("evalkit.store").joinpath("grafana.json").read_bytes())
        return Done({"to": to}, [f"Wrote {to}. Import it in Grafana, and choose your PostgreSQL data source."])
    is_database = to.startswith(("postgresql://", "postgres://"))
    if not is_database and ("://" in to or not to.endswith(".lp")):
        cure = "To export one run, use `evalkit show RUN --out FILE` (in Python, run.export)."
        raise InputError(f"Export to a postgresql:// URL, to a file that ends in .lp, or to grafana.json. {cure}")
    opened = _open(store, suite)
    infos = [info for info in opened.infos() if suite in (None, info.suite) and info.status != "running"]
    if is_database:
        to, written = public(to), databases.to_postgres(opened, infos, to, lambda due: _watched("exporting", due))
    else:
        infos = [info for info in infos if info.finished]
        write_whole(Path(to), "".join(line for info in infos for line in databases.influx_lines(info)).encode())
        written = len(infos)
    same = len(infos) - written
    had = f"; it already had {same:,}" if same else ""
    return Done({"to": to, "written": written, "unchanged": same}, [f"Wrote {count(written, 'run')} to {to}{had}."])


def prune(
    older_than: float, *, keep: int = 10, suite: str | None = None, dry_run: bool = False, store: StoreLike = None
) -> Done:
    """Delete the text of runs that started over `older_than` days ago. Their scores stay, and so does the trend.

    Left whole are each suite's newest `keep` runs, every run that a baseline ever drew on, and every labelled run.
    """
    for name, value in (("older_than", older_than), ("keep", keep)):
        if not (isinstance(value, int | float) and value >= 0):
            raise InputError(f"{name} must be a number, 0 or more, not {value!r}. For example: prune(90, keep=10).")
    opened = _open(store, suite)
    due, kept = pruning.choose(opened, older_than, keep, suite)
    freed = sum(pruning.prune_run(opened, info, dry_run) for info in _watched("pruning", due))
    size = f"{freed / 1e6:,.1f} MB" if freed >= 1e6 else f"{freed / 1e3:,.1f} kB"
    runs = f"{count(len(due), 'run')} older than {count(older_than, 'day')}"
    done = f"Pruned {runs} and freed {size}."
    if dry_run:
        done = f"Would prune {runs} and free {size}. Nothing was changed."
    ids = {reason: [info.id for info in infos] for reason, infos in kept.items()}
    figures = {"dry_run": dry_run, "pruned": [info.id for info in due], "freed_bytes": freed, "kept": ids}
    return Done(figures, [done, *(f"Left {count(len(ids[why]), 'old run')} whole: {why}." for why in ids)])


def _open(store: StoreLike, suite: str | None) -> Store:
    opened = open_store(store)
    if suite is not None and suite not in (suites := {info.suite for info in opened.infos()}):
        raise InputError(f"No run in {opened} has the suite {suite!r}.{suggest(suite, suites)}")
    return opened


def _watched(title: str, infos: list[RunInfo]) -> Iterator[RunInfo]:
    with closing(Progress(title, len(infos))) as bar:
        for info in infos:
            yield info
            bar.advance()

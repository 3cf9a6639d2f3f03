"""`Run`, and the calls that find runs in the store."""

from __future__ import annotations

import os
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalkit.analysis.calibration.standing import Standing, judge_standings
from evalkit.analysis.scoreboard import Scoreboard, scoreboard
from evalkit.api.verdicts import Verdict, gate_run
from evalkit.errors import InputError
from evalkit.store import exports, queries
from evalkit.store.folder import Store, open_store
from evalkit.store.results import Results, RunInfo
from evalkit.views.blocks import Block, Table
from evalkit.views.calibrations import standing_blocks
from evalkit.views.scoreboards import scoreboard_blocks
from evalkit.views.shown import Shown
from evalkit.workflows.grading import regrade_job
from evalkit.workflows.lookup import find
from evalkit.workflows.running import Options, named_graders

if TYPE_CHECKING:
    import pandas as pd

StoreLike = Store | str | os.PathLike[str] | None


class Run(Shown):
    """One version's outputs and scores on a golden set. It shows itself as a scoreboard."""

    def __init__(self, results: Results, store: Store, *, by: str = "category", most_failed: int = 5) -> None:
        self.results, self.store = results, store
        self._by, self._most_failed = by, most_failed

    @property
    def info(self) -> RunInfo:
        """All that was recorded about the run: commit, branch, trigger, set version, models, metrics."""
        return self.results.info

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def suite(self) -> str:
        return self.info.suite

    @property
    def status(self) -> str:
        return self.info.status

    @property
    def started_at(self) -> datetime:
        return self.info.started_at

    @property
    def pass_rate(self) -> float | None:
        """The share that passed, of the cases that have a verdict. None if no case has one."""
        return self.info.summary["pass_rate"] if self.info.summary else self._board.overall.rate.value

    @property
    def failed(self) -> list[str]:
        """The ids of the cases that failed a trial."""
        return list(self._board.failed)

    @property
    def outputs(self) -> pd.DataFrame:
        """One row for each case and trial, in the set's order."""
        return self.results.outputs.to_pandas()

    @property
    def scores(self) -> pd.DataFrame:
        """One row for each case, trial and metric."""
        return self.results.scores.to_pandas()

    @property
    def judges(self) -> list[Standing]:
        """How each model judge, and any other labelled metric, stands against people's labels as they are now."""
        return judge_standings(self.store, self.results, labelled_too=True)

    def by(self, field: str) -> Run:
        """The same run, with its scoreboard split by another field of the cases, such as `difficulty`."""
        run = Run(self.results, self.store, by=field)
        _ = run._board  # an unknown field fails here, and not later inside a display
        return run

    def summary(self, by: str | None = None) -> pd.DataFrame:
        """The scoreboard's figures: a row for each category, and a last one, `all`."""
        import pandas as pd

        board = self.by(by)._board if by else self._board
        rows = []
        for group in (*board.groups, board.overall):
            rate = group.rate
            row = {board.by: group.name, "cases": group.cases, "n": rate.n, "passed": rate.passed}
            row |= {"pass_rate": rate.value, "low": rate.low, "high": rate.high}
            for name, mean in group.means.items():
                column = f"{name}_mean" if name in row else name
                row |= {column: mean.value, f"{name}_n": mean.n, f"{name}_low": mean.low, f"{name}_high": mean.high}
            rows.append(row)
        return pd.DataFrame(rows).set_index(board.by)

    def grade(self, graders: Any, *, name: str | None = None, keep: bool = False, **options: Any) -> Run:
        """Grade the stored outputs again, as a new run. `keep=True` keeps the scores that these do not replace."""
        job = regrade_job(self.store, self.results, named_graders(graders), Options.of(options), name=name, keep=keep)
        return Run(job.run(), self.store)

    def gate(self, **rules: Any) -> Verdict:
        """The rules that need no baseline: safety cases, `floors`, outages and an unfinished run."""
        return gate_run(self.store, self.results, **rules)

    def approve(self, reason: str | None = None, *, by: str | None = None, undo: bool = False) -> Any:
        """Make this run the baseline of its suite and target, on record. `undo=True` takes that back."""
        from evalkit.api.approvals import approve

        return approve(self, reason, by=by, undo=undo)

    def flakiness(self, k: int | None = None) -> Any:
        """For a run with repeats: pass@k, pass^k, the flaky cases, and the smallest drop that the suite can detect."""
        from evalkit.api.approvals import flakiness

        return flakiness(self, k)

    def browse(self, **options: Any) -> Any:
        """A widget to read every output with its scores, failures first."""
        from evalkit.api.browsing import browse_run

        return browse_run(self, **options)

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write a .tsv, .csv, .json or .parquet that can serve as a baseline, or a .jsonl for Azure AI Evaluation."""
        exports.export(self.results, Path(path))
        return Path(path)

    @cached_property
    def _board(self) -> Scoreboard:
        return scoreboard(self.results, self._by)

    def _blocks(self) -> list[Block]:
        blocks = scoreboard_blocks(self.results, self._board, self._most_failed)
        after_figures = 1 + next(place for place, block in enumerate(blocks) if isinstance(block, Table))
        return [*blocks[:after_figures], *standing_blocks(self.judges), *blocks[after_figures:]]

    def _summary(self) -> dict[str, Any]:
        header = {name: value for name, value in vars(self.info).items() if name not in ("summary", "revision")}
        return {**header, "pass_rate": self.pass_rate, **vars(self._board), "judges": self.judges}


RunLike = Run | str | os.PathLike[str]


def get(run: RunLike, *, suite: str | None = None, store: StoreLike = None) -> Run:
    """A run by its name, id or id prefix, `"latest"`, `"baseline"` or an exported file."""
    if isinstance(run, Run):
        return run if store is None else Run(run.results, open_store(store))
    if not isinstance(run, str | os.PathLike):
        raise InputError(f"A run is wanted here, not a {type(run).__name__}. Give a Run, its name or id, or its file.")
    opened = open_store(store)
    return Run(find(opened, run, suite), opened)


def runs(suite: str | None = None, *, store: StoreLike = None) -> pd.DataFrame:
    """A row for each run in the store, newest first."""
    infos = [info for info in reversed(open_store(store).infos()) if suite in (None, info.suite)]
    return queries.runs_table(infos).to_pandas()


def sql(query: str, *, store: StoreLike = None) -> pd.DataFrame:
    """Any DuckDB query over the views `runs`, `outputs`, `scores` and `labels`."""
    return queries.query(open_store(store), query).to_pandas(date_as_object=False)


def clear_cache(*, store: StoreLike = None) -> None:
    """Forget every cached judge, embedding and target call."""
    from evalkit import llm

    llm.clear_cache(open_store(store).cache_dir)

"""`view`, and which pages a store's site has."""

import os
import webbrowser
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from evalkit import __version__
from evalkit.analysis.calibration.labelled import CHECKS
from evalkit.analysis.trends.series import Series, all_series
from evalkit.api.documents import about_history, about_run, history_of, stored_diff
from evalkit.api.runs import Run, StoreLike
from evalkit.errors import InputError
from evalkit.records import digest
from evalkit.store.folder import Store, open_store
from evalkit.store.results import RunInfo
from evalkit.views.reports.document import Document
from evalkit.views.reports.formats import render
from evalkit.views.reports.headlines import trend_verdict
from evalkit.views.reports.index import RunEntry, TrendEntry, index_page
from evalkit.views.reports.site import Page, write_site
from evalkit.workflows.baselines import approvals
from evalkit.workflows.config import load_config
from evalkit.workflows.pooling import reruns_log
from evalkit.workflows.running import check_positive
from evalkit.workflows.waivers import FOLDER as WAIVERS


def view(path: str | Path | None = None, *, limit: int = 200, open: bool = True, store: StoreLike = None) -> Path:
    """Write a static site of the newest `limit` runs, their trends and comparisons, and open it unless in CI."""
    check_positive("limit", limit, whole=True)
    opened = open_store(store)
    infos = opened.infos()
    if not infos:
        raise InputError(f"There is nothing to view: the store {opened} is empty. Make a run, or name another store.")
    folder = Path(path).expanduser() if path else opened.cache_dir / "site"
    write_site(folder, _Plan(opened, infos, limit).pages)
    index = folder / "index.html"
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    if open and not in_ci:
        webbrowser.open(index.resolve().as_uri())
    return index


class _Plan:
    """The `pages` of a site, by name. It goes by the runs' headers, and a page reads its runs only when it is made."""

    def __init__(self, store: Store, infos: list[RunInfo], limit: int) -> None:
        self.store, self.infos = store, infos
        self.pages: dict[str, Page] = {}
        self._by_id = {info.id: info for info in infos}
        self._runs = {info.id: RunEntry(f"run-{info.id}.html", info, {}) for info in reversed(infos[-limit:])}
        self._trends: list[TrendEntry] = []
        self._labels = digest([store.log("labels"), store.log(CHECKS)])
        self._gate = _gate_settings()
        # Neighbouring pages show the same runs: this one, the one before, and the baseline.
        self._read = lru_cache(maxsize=4)(lambda run_id: Run(store.read(self._by_id[run_id]), store))

        for series in all_series(infos):
            if series.attempts[-1].id in self._runs:
                self._add_series(series)
        for entry in self._runs.values():
            if entry.page not in self.pages:  # a further grading of some run's outputs is in no series
                self._add_run(entry.info)
        self.pages["index.html"] = Page(None, partial(index_page, self._trends, [*self._runs.values()], len(infos)))

    def _add_series(self, series: Series) -> None:
        standing = approvals(self.store, series.key.suite, series.attempts[-1].target_name)
        baselines = [self._by_id[approval.run_id] for approval in standing if approval.run_id in self._by_id]
        for run in series.attempts:
            if run.id in self._runs:
                self._add_run(run)
                self._add_comparison(run, series.runs, "the run before")
                self._add_comparison(run, baselines, "the baseline")
        if len(series.runs) > 1:
            self._add_trend(series, baselines)

    def _add_run(self, run: RunInfo) -> None:
        self._add(self._runs[run.id].page, partial(self._about_run, run), [run])

    def _add_comparison(self, run: RunInfo, others: list[RunInfo], words: str) -> None:
        """With the last of the `others` that came before the run, if any did."""
        old = next((other for other in reversed(others) if other.started_at < run.started_at), None)
        if old:
            name = f"diff-{old.id}-{run.id}.html"
            self._runs[run.id].comparisons[name] = words
            self._add(name, partial(self._about_run, run, old), [old, run], self._evidence(run))

    def _add_trend(self, series: Series, baselines: list[RunInfo]) -> None:
        history = history_of(self.store, series, self.infos)
        if history.timeline.metrics:
            name = f"trend-{digest(list(series.key))}.html"
            self._trends.append(TrendEntry(name, str(series.key), trend_verdict(history.timeline, history.alerts())))
            inputs = [baselines, list(history.timeline.drops), self._evidence(series.runs[-1])]
            self._add(name, partial(about_history, history), series.attempts, inputs)

    def _add(self, name: str, about: Callable[[], Document], shown: list[RunInfo], inputs: object = None) -> None:
        """The page is out of date once a run that it shows, a label, or one of its further `inputs` changes."""
        versions = [(info.id, info.revision, info.status) for info in shown]
        going_on = any(info.status == "running" for info in shown)
        stamp = None if going_on else digest([__version__, self._labels, versions, inputs])
        self.pages[name] = Page(stamp, lambda: render(about(), ".html", in_site=True))

    def _evidence(self, run: RunInfo) -> object:
        """What decides the gate's word on a run, beside its scores."""
        return [self._gate, len(self.store.log(reruns_log(run)))]

    def _about_run(self, info: RunInfo, baseline: RunInfo | None = None) -> Document:
        run = self._read(info.id)
        diff = stored_diff(self._read(baseline.id), run) if baseline else None
        return about_run(run, diff, trend=False)


def _gate_settings() -> str:
    config = load_config()
    waivers = [path.read_text("utf-8", "replace") for path in sorted((config.root / WAIVERS).glob("*.json"))]
    return digest([config.gate, waivers])

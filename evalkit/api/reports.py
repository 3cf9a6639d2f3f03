"""`report` and `view`. Both only read the store: neither calls a target or a model."""

import os
import webbrowser
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evalkit import __version__
from evalkit.analysis.calibration.labelled import CHECKS
from evalkit.analysis.differences import Diff
from evalkit.analysis.findings import count, gaps, run_findings
from evalkit.analysis.trends.series import SIMULATED, Series, all_series
from evalkit.analysis.trends.timeline import USAGE
from evalkit.api.calibration import Calibration
from evalkit.api.comparisons import Comparison, both
from evalkit.api.runs import Run, RunLike, StoreLike, get
from evalkit.api.trends import History
from evalkit.errors import InputError
from evalkit.records import digest
from evalkit.store.files import write_whole
from evalkit.store.folder import Store, open_store
from evalkit.store.results import RunInfo
from evalkit.views.blocks import Banner, Heading, Table, Text, percent
from evalkit.views.calibrations import MOST_CLASSES, standing_blocks
from evalkit.views.reports import content, formats, site
from evalkit.views.reports.content import Document, for_readers
from evalkit.views.scoreboards import scoreboard_blocks, usage_text as _usage
from evalkit.views.shown import Shown
from evalkit.views.trends.tables import TONES
from evalkit.workflows.baselines import approvals
from evalkit.workflows.comparing import check_baseline, fitted_baseline
from evalkit.workflows.config import load_config
from evalkit.workflows.histories import timeline_of
from evalkit.workflows.running import check_positive

INTERVALS = "Brackets hold 95% intervals: where the figure may lie on other cases like these."


def _diff(old: Run, new: Run) -> Diff:
    """Unlike `compare`, this never grades again, since that may call a judge."""
    check_baseline(baseline := fitted_baseline(new.store, old.results, new.info))
    return Diff(baseline, new.results)


def _history(store: Store, series: Series, infos: list[RunInfo]) -> History:
    return History(timeline_of(store, series, infos, config := load_config()), [], store, config, None, None)


def _add_trend(document: Document, history: History, metric: str | None = None) -> None:
    document.sections["Trend"], document.figures["history"] = for_readers(history._blocks()), history.to_dict()
    if history.timeline.trend(metric or history._metric, history._category).points:
        document.plots["Trend"] = 9.5, 3.6, partial(history.plot, metric)


def _about_run(run: Run, diff: Diff | None = None, *, trend: bool = True) -> Document:
    run = Run(diff.candidate, run.store) if diff else run  # graders given to `compare` may have graded it again
    runs = [Run(diff.baseline, run.store), run] if diff else [run]
    info, board, judges = run.info, run._board, run.judges
    verdict = content.comparison_verdict(diff) if diff else content.run_verdict(run.name, board)
    found = [f for f in (*run_findings(run.results), *(gaps(diff, {}) if diff else ())) if f.effect != "note"]
    verdict.tone = "warn" if found and verdict.tone != "bad" else verdict.tone
    doubts = [f.message.split(". ")[0].removesuffix(".").replace("The ruler", "The grading") + "." for f in found]
    doubts = doubts[:4] + [f"And {len(doubts) - 4:,} more like these."] * (len(doubts) > 4)
    unsure = [f"{judge.metric} ({judge.verdict})" for judge in judges if judge.verdict != "trusted"]
    doubts += [f"The judge is not known to agree with people on {', '.join(unsure)}."] * bool(unsure)
    title = Heading(" → ".join(one.name for one in runs), f"{info.suite} · {info.started_at:%Y-%m-%d}")
    caveats = [Text(doubt, "warn") for doubt in doubts + [SIMULATED] * (SIMULATED in info.notices)]
    document = Document([title, verdict, *caveats], parts := {}, {"run": run.to_dict()}, paths=[run.store.root])
    for one in runs:
        document.paths += [one.info.dataset_path, one.info.stop_reason, *(f.message for f in one._board.failures)]
        document.paths += [*one.info.target.get("files", ()), one.info.target.get("config", {}).get("command")]
    if diff:
        comparison = Comparison(diff, runs[0], run, most=0)
        parts["What changed"], document.figures["comparison"] = for_readers(comparison._blocks()), comparison.to_dict()
        if diff.categories[1:] and any(delta.n for delta in diff.metrics.values()):
            document.plots["What changed"] = 7.5, 1.3 + 0.3 * min(len(diff.categories), 30), comparison.plot
    figures = [b for b in scoreboard_blocks(run.results, board, 0) if b != Text(_usage(board.usage), "muted")]
    parts["Scoreboard"] = [*for_readers(figures), Text(f"These figures are of {run.name}. {INTERVALS}", "muted")]
    content.add_cases(document, run.results, diff)
    stored = run.store.infos() if trend else []
    for series in all_series(other for other in stored if other.started_at <= info.started_at):
        its_own = series.runs[2:] and any(other.outputs_id == info.outputs_id for other in series.runs)
        if its_own and (history := _history(run.store, series, stored)).timeline.metrics:
            _add_trend(document, history)
    parts["The judge"] = standing_blocks(judges)
    used = [[r.name, (said := _usage(r._board.usage)) + " No cost was recorded." * ("Cost" not in said)] for r in runs]
    parts["Cost and speed"] = [Table(["run", "what it took"], used, prose=["what it took"])]
    parts["What was run"] = content.what_was_run([one.info for one in runs])
    return document


def _trend_verdict(history: History) -> Banner:
    history.timeline.trend()  # refuses a history in which no run counts
    name, runs = " in ".join(filter(None, [history._category, history.series.suite])), history.timeline.runs
    span = f"This covers {count(len(runs), 'run')}, up to {runs[-1].started_at:%Y-%m-%d}."
    for alert in history.alerts():
        return Banner(f"{history.series.suite} has got worse: its {alert.message}", TONES[alert.level], span)
    return Banner(f"No decline has raised an alert for {name}.", "good", span)


def _about_history(history: History) -> Document:
    verdict, store, metric = _trend_verdict(history), history.store, next((a.metric for a in history.alerts()), None)
    decline = history.explain() if metric and metric not in USAGE else None
    newest = Run(store.read(history.timeline.runs[-1]), store)
    diff = Diff(store.read(decline.explanation.decline.good), newest.results) if decline else None
    document = _about_run(newest, diff, trend=False)
    document.lead[:2] = Heading(str(history.series), "quality over time"), verdict
    behind = for_readers(decline._blocks()) if decline else []
    document.sections = {"Trend": [], "Behind the decline": behind, **document.sections, "What changed": []}
    document.figures["decline"] = decline and decline.to_dict()
    _add_trend(document, history, metric)
    return document


def _about(what: Any, store: StoreLike) -> Document:
    if isinstance(what, Run) or not isinstance(what, Shown):
        return _about_run(get(what, store=store))
    if isinstance(what, Comparison | History):
        return _about_history(what) if isinstance(what, History) else _about_run(what.candidate, what.diff)
    blocks = what._blocks()
    lead: list[Any] = [next((b for b in blocks if type(b) is k), k(type(what).__name__)) for k in (Heading, Banner)]
    if not isinstance(what, Calibration):
        return Document(lead, {"Results": for_readers(blocks)}, {"results": what.to_dict()})
    document = _about_run(what.run, trend=False)
    state = {"trusted": "can be trusted", "not trusted": "cannot be trusted"}.get(what.verdict, "needs more labels")
    document.lead = [lead[0], replace(lead[1], text=f"The judge of {what.metric} {state}.")]
    (fuller := copy(what))._most = 50
    document.sections = {"The judge": [], **document.sections, "Failures": []}
    document.sections["The judge"] = for_readers(fuller._blocks())
    document.figures["calibration"] = what.to_dict()
    if what.n and len(what._judged.figures.classes) <= MOST_CLASSES:
        document.plots["The judge"] = 4.2, 3.4, what.plot
    return document


def report(what: Any, path: str | Path, *, baseline: RunLike | None = None, store: StoreLike = None) -> Path:
    """Write a .html, .md, .xlsx or .json on a run (against `baseline`, if any), comparison, calibration or history."""
    if (path := Path(path).expanduser()).suffix.lower() not in formats.SUFFIXES:
        raise InputError(f"A report cannot be written to {path}. End the name in one of {', '.join(formats.SUFFIXES)}.")
    pair = baseline and both(baseline, what, store)
    document = _about_run(pair[1], _diff(*pair)) if pair else _about(what, store)
    sources = (what, baseline, document.figures.get("run", {}).get("dataset_path"))
    if path.resolve() in (Path(source).resolve() for source in sources if isinstance(source, str | os.PathLike)):
        raise InputError(f"{path} holds the cases or the run that this report is about. Give the report another name.")
    write_whole(path, formats.render(document, path.suffix.lower()))
    return path


def view(path: str | Path | None = None, *, limit: int = 200, open: bool = True, store: StoreLike = None) -> Path:
    """Write a static site of the newest `limit` runs, their trends and comparisons, and open it unless in CI."""
    check_positive("limit", limit, whole=True)
    if not (infos := (opened := open_store(store)).infos()):
        raise InputError(f"There is nothing to view: the store {opened} is empty. Make a run, or name another store.")
    by_id, links = {info.id: info for info in infos}, {info.id: dict[str, str]() for info in infos[: -limit - 1 : -1]}
    labels, trends, pages = digest([opened.log("labels"), opened.log(CHECKS)]), {}, site.Pages()

    def about(pair: list[RunInfo]) -> Document:
        runs = [Run(opened.read(info), opened) for info in pair]
        return _about_run(runs[-1], _diff(*runs) if runs[1:] else None, trend=False)

    def add(name: str, shown: list[RunInfo], make: Any, *more: Any) -> None:
        stamp = digest([__version__, labels, [(info.id, info.revision, info.status) for info in shown], more])
        going_on = any(info.status == "running" for info in shown)
        pages[name] = None if going_on else stamp, lambda: formats.render(make(shown), ".html", in_site=True)

    for series in (series for series in all_series(infos) if series.attempts[-1].id in links):
        approved = [by_id.get(a.run_id) for a in approvals(opened, series.key.suite, series.attempts[-1].target_name)]
        for run in (run for run in series.attempts if run.id in links):
            for words, others in (("the run before", series.runs), ("the baseline", approved)):
                if old := next((o for o in reversed(others) if o and o.started_at < run.started_at), None):
                    links[run.id][name := f"diff-{old.id}-{run.id}.html"] = words
                    add(name, [old, run], about)
        if series.runs[1:] and (history := _history(opened, series, infos)).timeline.metrics:
            trends[name := f"trend-{digest(list(series.key))}.html"] = [str(series.key), _trend_verdict(history)]
            add(name, series.attempts, lambda _, h=history: _about_history(h), approved, list(history.timeline.drops))
    for run_id in links:
        add(f"run-{run_id}.html", [by_id[run_id]], about)
    index = formats.scrubber([])({"trends": trends, "runs": [[by_id[i], diffs] for i, diffs in links.items()]})
    pages["index.html"] = None, partial(formats.page, **index, total=len(infos), percent=percent, simulated=SIMULATED)
    site.write_site(folder := Path(path).expanduser() if path else opened.cache_dir / "site", pages)
    if open and os.environ.get("CI", "").lower() in ("", "0", "false"):
        webbrowser.open((folder / "index.html").resolve().as_uri())
    return folder / "index.html"

"""Gathers what a report says on each kind of result. It only reads the store, and never calls a target or a model."""

from copy import copy
from functools import partial

from evalkit.analysis.differences import Diff
from evalkit.analysis.findings import Finding, run_findings
from evalkit.analysis.trends.series import SIMULATED, Series, all_series
from evalkit.analysis.trends.timeline import USAGE
from evalkit.api.calibration import Calibration
from evalkit.api.comparisons import Comparison
from evalkit.api.runs import Run
from evalkit.api.trends import History
from evalkit.api.verdicts import gate_diff
from evalkit.errors import InputError
from evalkit.store.folder import Store
from evalkit.store.results import RunInfo
from evalkit.views.blocks import Banner, Block, Heading, Text
from evalkit.views.calibrations import MOST_CLASSES, standing_blocks
from evalkit.views.reports import cases, headlines, sections
from evalkit.views.reports.document import Document, Plot, for_readers
from evalkit.views.shown import Shown
from evalkit.workflows.comparing import check_baseline, fitted_baseline
from evalkit.workflows.config import load_config
from evalkit.workflows.histories import timeline_of

TREND_DAYS = 3  # the tries of one afternoon are no trend
MOST_DISAGREEMENTS = 50


def about(what: Shown) -> Document:
    if isinstance(what, Run):
        return about_run(what)
    if isinstance(what, Comparison):
        return about_run(what.candidate, what.diff)
    if isinstance(what, History):
        return about_history(what)
    if isinstance(what, Calibration):
        return _about_calibration(what)
    blocks = what._blocks()
    title, banner = _heading_and_banner(blocks, type(what).__name__)
    return Document(title, banner, sections={"Results": for_readers(blocks)}, figures={"results": what.to_dict()})


def stored_diff(old: Run, new: Run) -> Diff:
    """Unlike `compare`, this never grades again, since that may call a judge."""
    baseline = fitted_baseline(new.store, old.results, new.info)
    check_baseline(baseline)
    return Diff(baseline, new.results)


def history_of(store: Store, series: Series, infos: list[RunInfo]) -> History:
    config = load_config()
    return History(timeline_of(store, series, infos, config), [], store, config, None, None)


def about_run(run: Run, diff: Diff | None = None, *, trend: bool = True) -> Document:
    """A run on its own, or as the candidate of `diff`."""
    if diff and diff.candidate is not run.results:  # graders given to `compare` have graded it again
        run = Run(diff.candidate, run.store)
    runs = [Run(diff.baseline, run.store), run] if diff else [run]
    findings, judges = _findings(run, diff), run.judges

    document = _opening(runs, diff, findings)
    document.caveats += headlines.judge_doubts(judges)
    if SIMULATED in run.info.notices:
        document.caveats.append(Text(SIMULATED, "warn"))
    document.sections["The gate"] = sections.gate_evidence(findings)
    if diff:
        _add_changes(document, Comparison(diff, runs[0], run, most=0))
    document.sections["Scoreboard"] = sections.scoreboard(run.results, run._board)
    _add_cases(document, run, diff, findings)
    if trend and (history := _history_up_to(run)):
        _add_trend(document, history)
    document.sections["The judge"] = standing_blocks(judges)
    document.sections["Cost and speed"] = sections.cost_and_speed([(one.name, one._board.usage) for one in runs])
    document.sections["What was run"] = sections.what_was_run([one.info for one in runs])
    return document


def _findings(run: Run, diff: Diff | None) -> list[Finding]:
    """The gate's, from stored re-runs and waivers. A report has its own word on judges."""
    if diff is None:
        return list(run_findings(run.results))
    gate = partial(gate_diff, run.store, diff, require_calibrated=False)
    try:
        return gate().findings
    except InputError:  # today's floors may name a category that an old run lacks
        return gate(floors={}).findings


def _opening(runs: list[Run], diff: Diff | None, findings: list[Finding]) -> Document:
    run = runs[-1]
    title = Heading(" → ".join(one.name for one in runs), f"{run.info.suite} · {run.info.started_at:%Y-%m-%d}")
    verdict = headlines.comparison_verdict(diff, findings) if diff else headlines.run_verdict(run.name, run._board)
    doubts = headlines.doubts(findings, diff)
    if doubts and verdict.tone != "bad":
        verdict.tone = "warn"
    paths = [path for one in runs for path in _paths(one)]
    return Document(title, verdict, doubts, figures={"run": run.to_dict()}, paths=paths)


def _paths(run: Run) -> list[object]:
    """Whatever may name a folder on the machine that made the run."""
    info = run.info
    of_target = [*info.target.get("files", ()), info.target.get("config", {}).get("command")]
    errors = [failure.message for failure in run._board.failures]
    return [run.store.root, info.dataset_path, info.stop_reason, *of_target, *errors]


def _add_changes(document: Document, comparison: Comparison) -> None:
    document.sections["What changed"] = for_readers(comparison._blocks())
    document.figures["comparison"] = comparison.to_dict()
    categories = len(comparison.diff.categories)
    if categories > 1 and any(delta.n for delta in comparison.diff.metrics.values()):
        document.plots["What changed"] = Plot(comparison.plot, width=7.5, height=1.3 + 0.3 * min(categories, 30))


def _add_cases(document: Document, run: Run, diff: Diff | None, findings: list[Finding]) -> None:
    document.cases = cases.case_rows(run.results, diff, findings)
    wrong = cases.gone_wrong(document.cases)
    document.examples = cases.examples(wrong)
    document.sections["Regressions" if diff else "Failures"] = cases.example_blocks(document.examples, len(wrong))


def _history_up_to(run: Run) -> History | None:
    """The run's own series as it stood then, if that is long enough to show."""
    infos = run.store.infos()
    for series in all_series(info for info in infos if info.started_at <= run.info.started_at):
        its_own = any(info.outputs_id == run.info.outputs_id for info in series.runs)
        if its_own and len({info.started_at.date() for info in series.runs}) >= TREND_DAYS:
            history = history_of(run.store, series, infos)
            return history if history.timeline.metrics else None
    return None


def _add_trend(document: Document, history: History, metric: str | None = None) -> None:
    document.sections["Trend"] = for_readers(history._blocks())
    document.figures["history"] = history.to_dict()
    if history.timeline.trend(metric or history._metric, history._category).points:
        document.plots["Trend"] = Plot(partial(history.plot, metric), width=9.5, height=3.6)


def about_history(history: History) -> Document:
    """The trend and what is behind its gravest alert, and then the newest run against the last good one."""
    store, alerts = history.store, history.alerts()
    verdict = headlines.trend_verdict(history.timeline, alerts, history._category)
    metric = alerts[0].metric if alerts else None
    decline = history.explain() if metric and metric not in USAGE else None
    newest = Run(store.read(history.timeline.runs[-1]), store)
    diff = Diff(store.read(decline.explanation.decline.good), newest.results) if decline else None

    document = about_run(newest, diff, trend=False)
    document.title, document.verdict = Heading(str(history.series), "quality over time"), verdict
    document.sections.pop("What changed", None)  # the decline tells the same
    document.open_with({"Trend": [], "Behind the decline": for_readers(decline._blocks()) if decline else []})
    document.figures["decline"] = decline.to_dict() if decline else None
    _add_trend(document, history, metric)
    return document


def _about_calibration(calibration: Calibration) -> Document:
    """The judge against people, and then the run that it graded."""
    fuller = copy(calibration)
    fuller._most = MOST_DISAGREEMENTS
    blocks = fuller._blocks()
    title, banner = _heading_and_banner(blocks, calibration.metric)

    document = about_run(calibration.run, trend=False)
    document.title, document.caveats = title, []
    document.verdict = headlines.judge_verdict(calibration.metric, calibration.verdict, banner)
    del document.sections["Failures"]
    document.open_with({"The judge": for_readers(blocks)})
    document.figures["calibration"] = calibration.to_dict()
    if calibration.n and len(calibration._judged.figures.classes) <= MOST_CLASSES:
        document.plots["The judge"] = Plot(calibration.plot, width=4.2, height=3.4)
    return document


def _heading_and_banner(blocks: list[Block], otherwise: str) -> tuple[Heading, Banner]:
    heading = next((block for block in blocks if isinstance(block, Heading)), Heading(otherwise))
    banner = next((block for block in blocks if isinstance(block, Banner)), Banner(otherwise))
    return heading, banner

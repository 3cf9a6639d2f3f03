"""`history` and `alert`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evalkit.analysis.trends.alarms import Alert, averages
from evalkit.analysis.trends.series import Series, all_series, choose
from evalkit.analysis.trends.timeline import FIELDS, Timeline, value_of
from evalkit.api.runs import Run, RunLike, StoreLike, get
from evalkit.errors import InputError
from evalkit.store.folder import Store, open_store
from evalkit.views.blocks import Block
from evalkit.views.shown import Shown
from evalkit.views.trends.tables import explanation_blocks, history_blocks, round_blocks
from evalkit.workflows.config import Config, load_config
from evalkit.workflows.histories import Explanation, explain_trend, timeline_of
from evalkit.workflows.running import check_positive

if TYPE_CHECKING:
    import pandas as pd

    from evalkit.alerts.incidents import Round
    from evalkit.api.verdicts import Verdict


class History(Shown):
    """One series of runs over time. `others` are the store's other series."""

    def __init__(
        self,
        timeline: Timeline,
        others: list[Series],
        store: Store,
        config: Config,
        metric: str | None,
        category: str | None,
    ) -> None:
        self.timeline, self.store, self.series = timeline, store, timeline.series.key
        self.others = [series.key for series in others]
        self._others, self._config, self._category = others, config, category
        # A misspelt name fails here, and not later inside a display.
        self._metric = metric and timeline.trend(metric).metric
        if category is not None:
            timeline.trend(metric, category)

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each run, oldest first, with the pass rate, every metric, and what the run took."""
        import pandas as pd

        return pd.DataFrame(self._rows(self._category))

    @property
    def categories(self) -> pd.DataFrame:
        """`frame`, with a row for each run and category."""
        import pandas as pd

        return pd.DataFrame([row for name in self.timeline.categories for row in self._rows(name)])

    def alerts(self, metric: str | None = None, category: str | None = None, *, past: bool = False) -> list[Alert]:
        """The alerts that stand, and with `past` those that have ended. This sends nothing.

        Latency, cost and the cache hit rate are checked only when named.
        """
        return self.timeline.alerts(metric or self._metric, category or self._category, past=past)

    def plot(
        self,
        metric: str | None = None,
        category: str | None = None,
        *,
        window: int = 7,
        threshold: float | None = None,
        ax: Any = None,
    ) -> Any:
        """Runs, their average over `window` calendar days, baseline, alerts and changes. Takes and returns axes.

        The dashed line is where a run becomes critical, unless `threshold` gives another value.
        """
        from evalkit.views.trends.plot import plot_trend

        trend = self.timeline.trend(metric or self._metric, category or self._category)
        return plot_trend(self.timeline, trend, ax, window, threshold)

    def explain(self, metric: str | Alert | None = None, category: str | None = None, *, most: int = 10) -> Explained:
        """Which categories and cases account for a decline, since when, and the commits in between.

        It explains the alert that is given, else the gravest that stands, else the newest run against its baseline.
        """
        check_positive("most", most, whole=True)
        if isinstance(metric, Alert):
            about: Alert | None = metric
            trend = self.timeline.trend(metric.metric, metric.category)
        else:
            about = next(iter(self.alerts(metric, category)), None)
            trend = self.timeline.trend(about.metric if about else metric or self._metric, category or self._category)
        return Explained(explain_trend(self.store, trend, about, self._config, most), self.timeline.series.simulated)

    def dashboard(self) -> Any:
        """A widget that picks the metric, category and window, and leads from a point to that run's comparison."""
        from evalkit.views.trends.dashboard import Dashboard

        return Dashboard(self.store, self.timeline, self._metric, self._category)

    def _rows(self, category: str | None) -> list[dict[str, Any]]:
        rows = []
        for run in self.timeline.runs:
            if figures := run.summary if category is None else run.summary["categories"].get(category):
                row = {"started_at": run.started_at, "run_id": run.id, "name": run.name, "commit_sha": run.commit_sha}
                row |= {"dataset_version": run.dataset_version, "cases": figures["cases"], "n": figures["n"]}
                row |= {} if category is None else {"category": category}
                for name in self.timeline.metrics:
                    column = FIELDS.get(name, name)
                    row[f"{column}_mean" if column in row else column] = value_of(run, name, category)
                rows.append(row)
        return rows

    def _blocks(self) -> list[Block]:
        return history_blocks(self.timeline, self._others, self._metric, self._category)

    def _summary(self) -> dict[str, Any]:
        trends = (self.timeline.trend(name, self._category) for name in self.timeline.metrics)
        latest = {
            trend.metric: {
                "value": last[-1].value,
                "average": averages(last)[-1],
                "baseline": last[-1].baseline,
                "days": trend.days,
            }
            for trend in trends
            for last in trend.stretches[-1:]
        }
        return {
            "series": self.series._asdict(),
            "simulated": self.timeline.series.simulated,
            "others": [key._asdict() for key in self.others],
            "latest": latest,
            "alerts": [vars(a) | {"active": a.active, "message": a.message} for a in self.alerts(past=True)],
            "marks": self.timeline.marks,
            "runs": self._rows(self._category),
        }


class Explained(Shown):
    """A decline. `cases` holds the ids of all that got worse, worst first."""

    def __init__(self, explanation: Explanation, simulated: bool) -> None:
        self.explanation, self._simulated = explanation, simulated
        self.cases, self.categories = explanation.decline.worse, explanation.decline.categories
        self.commits, self.prompt_lines = explanation.changes.commits, explanation.changes.lines

    def _blocks(self) -> list[Block]:
        return explanation_blocks(self.explanation, self._simulated)

    def _summary(self) -> dict[str, Any]:
        found = self.explanation.decline
        ends = {"good": found.good.id, "bad": found.bad.id, "simulated": self._simulated}
        return vars(found) | ends | vars(self.explanation.changes)


class Alerted(Shown):
    """What `alert` did. Each of `deliveries` has a `channel`, a `status` and a `message`."""

    def __init__(self, done: Round) -> None:
        self._done, self.deliveries = done, done.deliveries
        self.failed = [delivery for delivery in done.deliveries if delivery.status == "failed"]

    def _blocks(self) -> list[Block]:
        return round_blocks(self._done)

    def _summary(self) -> Round:
        return self._done


def history(
    suite: str | None = None,
    *,
    metric: str | None = None,
    category: str | None = None,
    profile: str | None = None,
    target: str | None = None,
    branch: str | None = None,
    scheduled: bool | None = None,
    store: StoreLike = None,
) -> History:
    """One series of runs over time: those of one suite, profile, target and branch, either scheduled or not.

    Where the arguments leave a choice, it takes the newest suite, and of that the scheduled runs if there are any.
    """
    opened, config = open_store(store), load_config()
    infos = opened.infos()
    if not infos:
        raise InputError(f"There is no history: the store {opened} is empty. Make a run, or name another store.")
    found = all_series(infos)
    series = choose(found, suite=suite, profile=profile, branch=branch, scheduled=scheduled, target=target)
    others = sorted((other for other in found if other is not series), key=lambda s: s.key.suite != series.key.suite)
    return History(timeline_of(opened, series, infos, config), others, opened, config, metric, category)


def alert(
    suite: str | None = None,
    *,
    dry_run: bool = False,
    verdict: Verdict | None = None,
    run: RunLike | None = None,
    store: StoreLike = None,
) -> Alerted:
    """Tell Slack and PagerDuty what is newly wrong with the scheduled runs, and what has recovered.

    Given the gate's `verdict` on a `run`, it also tells of a blocked gate. A delivery that fails raises nothing: it is
    listed in `.failed`, and tried again by the next call.
    """
    from evalkit.alerts.incidents import Watch

    if verdict is not None and run is None:
        raise InputError("A verdict needs the run that it is about. Give run= too.")
    opened = open_store(store or (run.store if isinstance(run, Run) else None))
    if suite is not None and run is None and opened.entries():
        choose(all_series(opened.infos()), suite=suite)  # a misspelt suite would be watched in silence for ever
    results = None if run is None else get(run, suite=suite, store=opened).results
    findings = None if verdict is None else verdict.findings
    return Alerted(Watch(opened, load_config(), dry_run).run(suite, results, findings))

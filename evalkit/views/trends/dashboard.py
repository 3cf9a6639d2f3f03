"""The trend dashboard: pick a metric, a category and a window, and click a run to see what changed in it."""

from __future__ import annotations

import base64
import io
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets
import traitlets

from evalkit.analysis.differences import Diff
from evalkit.analysis.trends.timeline import Timeline
from evalkit.errors import EvalkitError
from evalkit.store.folder import Store
from evalkit.views.blocks import Block, Text, clip, when
from evalkit.views.comparisons import comparison_blocks
from evalkit.views.html import to_html
from evalkit.views.plots import GREY
from evalkit.views.trends.plot import plot_trend
from evalkit.views.trends.tables import alert_text, shown

# Grey ink on a clear ground can be read in a light theme and in a dark one.
_INK: Any = dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), GREY)


class Chart(anywidget.AnyWidget):
    """A picture of the plot, and where each run lies on it."""

    _esm = Path(__file__).with_name("dashboard.js")
    picture = traitlets.Unicode().tag(sync=True)
    points: Any = traitlets.List([]).tag(sync=True)
    chosen = traitlets.Unicode().tag(sync=True)


def _menu(description: str, options: Any, value: Any) -> widgets.Dropdown:
    looks = {"layout": {"width": "auto", "margin": "2px 16px 2px 0"}, "style": {"description_width": "initial"}}
    return widgets.Dropdown(description=description, options=options, value=value, **looks)


class Dashboard(widgets.VBox):
    def __init__(self, store: Store, timeline: Timeline, metric: str | None, category: str | None) -> None:
        self._store, self._timeline = store, timeline
        categories = [("all", ""), *((clip(name, 40), name) for name in timeline.categories)]
        self.metric = _menu("Metric", timeline.metrics, timeline.trend(metric, category).metric)
        self.category = _menu("Category", categories, category or "")
        self.window = _menu("Average over", [(f"{days} days", days) for days in (3, 7, 14, 28)], 7)
        self.against = _menu("Compare a run with", ["its baseline", "the run before"], "its baseline")
        self.chart, self.alerts, self.diff = Chart(), widgets.HTML(), widgets.HTML()
        menus = widgets.HBox([self.metric, self.category, self.window, self.against], layout={"flex_flow": "row wrap"})
        super().__init__([menus, self.chart, self.alerts, self.diff])
        for control in (self.metric, self.category, self.window):
            control.observe(self._draw, "value")
        self.against.observe(self._show_diff, "value")
        self.chart.observe(self._show_diff, "chosen")
        self._draw()

    def _draw(self, _: Any = None) -> None:
        from matplotlib import dates, rc_context
        from matplotlib.figure import Figure

        self._trend = trend = self._timeline.trend(self.metric.value, self.category.value or None)
        standing = [a for a in trend.alerts if a.active and trend.metric in self._timeline.watched]
        notes = [Text(*alert_text(alert)) for alert in standing]
        self.alerts.value = to_html(notes if trend.points else [Text("No run has a value of this metric here.")])
        picture, points = io.BytesIO(), []
        if trend.points:
            with rc_context(_INK):
                figure = Figure(figsize=(9.5, 3.8), layout="constrained")
                ax = plot_trend(self._timeline, trend, figure.subplots(), self.window.value)
                ax.spines[["top", "right"]].set_visible(False)
                figure.savefig(picture, format="png", dpi=170, transparent=True)
            places = [(dates.date2num(point.run.started_at), point.value) for point in trend.points]
            for point, (x, y) in zip(trend.points, (ax.transData - figure.transFigure).transform(places), strict=True):
                title = f"{point.run.name}, {when(point.run.started_at)}: {shown(trend.metric, point.value)}"
                points.append({"id": point.run.id, "x": float(x), "y": 1 - float(y), "title": title})
        with self.chart.hold_sync():
            self.chart.picture, self.chart.points = base64.b64encode(picture.getvalue()).decode(), points
        self._show_diff()

    def _show_diff(self, _: Any = None) -> None:
        try:
            self.diff.value = to_html(self._comparison())
        except EvalkitError as error:  # raised in a callback, it would be shown nowhere
            self.diff.value = to_html([Text(str(error), "bad")])

    def _comparison(self) -> list[Block]:
        points = self._trend.points
        place = next((i for i, point in enumerate(points) if point.run.id == self.chart.chosen), None)
        if place is None:
            return [Text("Click a run, or step through them with the arrow keys, to see what changed.", "muted")]
        run = points[place].run
        other = points[place].baseline_run if self.against.index == 0 else points[max(0, place - 1)].run
        if other.id == run.id:
            return [Text(f"{run.name} ({run.id}) is {'the first run' if self.against.index else 'the baseline'}.")]
        return comparison_blocks(Diff(self._store.read(other), self._store.read(run)))

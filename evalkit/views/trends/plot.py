"""The plot of one metric over time."""

from __future__ import annotations

from datetime import timedelta
from numbers import Real
from typing import Any

from evalkit.analysis.differences import PASS_RATE
from evalkit.analysis.trends.alarms import averages
from evalkit.analysis.trends.timeline import Timeline, Trend
from evalkit.errors import InputError
from evalkit.views.plots import BAD, GREY, MAIN, WARN, axes, label

MOST_LABELS = 12
# A format for each span of ticks, from years down to seconds.
_DATES: dict[str, Any] = {
    "formats": ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S"],
    "zero_formats": ["%Y", "%b %Y", "%b %d", "%b %d", "%H:%M", "%H:%M:%S"],
    "offset_formats": ["", "", "%Y", "%Y, UTC", "%Y-%m-%d UTC", "%Y-%m-%d UTC"],
}
_SIGNS = {
    "critical": {"color": BAD, "marker": "X", "zorder": 5},
    "warning": {"color": WARN, "marker": "v", "zorder": 4},
}
_UNITS = {"p95 latency": "seconds", "cost per query": "dollars"}


def plot_trend(timeline: Timeline, trend: Trend, ax: Any, window: int = 7, threshold: float | None = None) -> Any:
    from matplotlib import dates
    from matplotlib.ticker import PercentFormatter

    if not isinstance(window, int) or window < 1:
        raise InputError(f"window is a whole number of days, such as 7, not {window!r}.")
    if not isinstance(threshold, Real | None):
        raise InputError(f"threshold is a value of {trend.metric}, such as 0.8, not {threshold!r}.")
    if not trend.points:
        raise InputError(f"No run has a value of {trend.metric} for {trend.category}. Name another metric.")
    ax, watched = axes(ax, 9, 4), trend.metric in timeline.watched
    points, critical = trend.points, timeline.drops.critical
    times, values = [p.run.started_at for p in points], [p.value for p in points]
    margin = (times[-1] - times[0]) / 40 or timedelta(minutes=5)
    size, alpha = (30, 0.7) if len(points) < 15 else (12, 0.4)
    ax.scatter(times, values, s=size, color=MAIN, alpha=alpha, linewidths=0, label="runs", zorder=3)
    dashed = {"color": BAD, "linewidth": 1, "linestyle": "--"}
    for stretch in trend.stretches:  # no line joins values that different rulers measured
        days = {p.day: (p.run.started_at, mean) for p, mean in zip(stretch, averages(stretch, window), strict=True)}
        if len(days) > 1:
            ax.plot(*zip(*days.values(), strict=True), color=MAIN, linewidth=2, zorder=3, label=f"{window}-day average")
        at = [p.run.started_at for p in stretch]
        at.append(at[-1] + margin if stretch[-1] is points[-1] else at[-1])
        levels = [p.baseline for p in (*stretch, stretch[-1])]
        ax.step(at, levels, where="post", color=GREY, linewidth=1.2, label="baseline")
        if watched and threshold is None:
            limits = [level + critical * abs(level) * (1 if trend.lower_is_better else -1) for level in levels]
            ax.step(at, limits, where="post", label=f"critical: {critical:.0%} worse", **dashed)
    if threshold is not None:
        ax.axhline(threshold, label="threshold", **dashed)
    for alert in trend.alerts if watched else ():
        that_day = (point for point in points if point.day == alert.raised)
        worst = (max if trend.lower_is_better else min)(that_day, key=lambda point: point.value)
        ax.scatter(worst.run.started_at, worst.value, s=70, label=f"{alert.level} raised", **_SIGNS[alert.level])
    _marks(timeline, ax)
    ax.set_xlim(times[0] - margin, times[-1] + margin)
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=9))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, **_DATES))
    if trend.metric in (PASS_RATE, "cache hit rate"):
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.margins(y=0.12)
    ax.grid(axis="y", alpha=0.2)
    ax.set_ylabel(_UNITS.get(trend.metric, ""))
    name = label(trend.metric) + (f" in {label(trend.category)}" if trend.category else "")
    ax.set_title(f"{name}  (simulated dates)" if timeline.series.simulated else name, loc="left")
    ax.set_title(label(str(timeline.series.key), 70), loc="right", fontsize=8, color=GREY)
    entries = {text: handle for handle, text in zip(*ax.get_legend_handles_labels(), strict=True)}
    place = {"loc": "upper left", "bbox_to_anchor": (0, -0.12), "ncols": 6}
    ax.legend(entries.values(), entries, frameon=False, fontsize=8, columnspacing=1.2, **place)
    return ax


def _marks(timeline: Timeline, ax: Any) -> None:
    kinds: dict[Any, list[str]] = {}
    for mark in timeline.marks:
        kinds.setdefault(mark.at, []).append(mark.kind)
    for at, names in kinds.items():
        ax.axvline(at, color=GREY, linewidth=0.8, linestyle=":", alpha=1 if len(kinds) <= MOST_LABELS else 0.4)
        if len(kinds) <= MOST_LABELS:
            style = {"rotation": 90, "ha": "right", "va": "bottom", "fontsize": 8, "color": GREY}
            ax.text(at, 0.02, f"new {', '.join(names)}", transform=ax.get_xaxis_transform(), **style)

"""What all plots share, and the plot of a comparison."""

from __future__ import annotations

from typing import Any

from evalkit.analysis.differences import PASS_RATE, Diff
from evalkit.errors import InputError, suggest
from evalkit.views.blocks import clip

GOOD, BAD, WARN, MAIN, GREY = "#16934b", "#dc3239", "#d98200", "#2f6fde", "#8a8f98"
MOST_ROWS = 30


def axes(ax: Any, width: float = 7.5, height: float = 3.6) -> Any:
    """The caller's axes, or new ones with little ink around the data."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def label(text: str, most: int = 40) -> str:
    """Users' text for a plot, where a pair of dollar signs would otherwise start a formula."""
    return clip(text, most).replace("$", r"\$")


def plot_comparison(diff: Diff, metric: str | None, ax: Any) -> Any:
    from matplotlib.ticker import PercentFormatter

    known = [name for name, delta in diff.metrics.items() if delta.n]
    metric = metric or next(iter(known), PASS_RATE)
    if metric not in known:
        raise InputError(f"The two runs share no scores of {metric!r} to plot.{suggest(metric, known)}")
    parts = [(c.category, c.deltas[metric]) for c in diff.categories if c.deltas[metric].n and len(diff.categories) > 1]
    rows = [*sorted(parts, key=lambda part: -part[1].drop)[:MOST_ROWS], ("all", diff.metrics[metric])]
    ax = axes(ax, height=1.3 + 0.32 * len(rows))
    colours = [BAD if d.drop > 1e-9 else GOOD if d.drop < -1e-9 else GREY for _, d in rows]
    places, before, after = range(len(rows)), [d.baseline for _, d in rows], [d.candidate for _, d in rows]
    ax.hlines(places, before, after, colors=colours, linewidth=2.5, alpha=0.55)
    ax.scatter(before, places, s=70, facecolors=ax.get_facecolor(), edgecolors=GREY, linewidths=1.5, zorder=3)
    ax.scatter(after, places, s=36, c=colours, zorder=4)
    ax.set_yticks(places, [f"{label(name)} ({delta.n:,})" for name, delta in rows])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.grid(axis="x", alpha=0.25)
    if metric == PASS_RATE:
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    old, new = label(diff.baseline.info.name), label(diff.candidate.info.name)
    ax.set_title(f"{label(metric)}:  ○ {old}   ● {new}", loc="left")
    return ax

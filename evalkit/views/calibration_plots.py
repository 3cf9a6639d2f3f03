"""The plots of a calibration. Each takes and returns matplotlib axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from evalkit.analysis.calibration.concordance import Figures, rounded
from evalkit.analysis.calibration.tuning import Tuned
from evalkit.errors import InputError
from evalkit.stats.agreement import TRUSTED_KAPPA
from evalkit.views.blocks import number
from evalkit.views.plots import BAD, GOOD, GREY, MAIN, axes, label

MOST_CLASSES = 30


def plot_confusion(found: Figures, names: Sequence[str], ax: Any) -> Any:
    from matplotlib.colors import to_rgba

    table, k = np.array(found.table), len(found.classes)
    if not found.n or k > MOST_CLASSES:
        raise InputError(f"A confusion matrix needs some labels, in at most {MOST_CLASSES} classes; these have {k}.")
    ax = axes(ax, 3.2 + 0.35 * k, 2.7 + 0.35 * k)
    # Shaded by transparency, so that the theme's own text colour can be read on every cell.
    colours = np.where(np.eye(k, dtype=bool)[..., None], to_rgba(MAIN), to_rgba(BAD))
    colours[..., 3] = 0.03 + 0.55 * table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    ax.imshow(colours)
    for (row, column), n in np.ndenumerate(table):
        ax.text(column, row, f"{n:,.0f}", ha="center", va="center", fontsize=12 if k < 4 else 8, alpha=1 if n else 0.35)
    ticks = [label(str(name), 14) for name in found.classes]
    ax.set_xticks(range(k), ticks, rotation=45 * (sum(map(len, ticks)) > 32))
    ax.set_yticks(range(k), ticks)
    ax.set(xlabel=label(names[1]), ylabel=label(names[0]))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_title(f"kappa {'undefined' if found.kappa is None else number(found.kappa)}, n = {found.n:,}", loc="left")
    return ax


def plot_scores(people: Any, judge: Any, names: Sequence[str], mark: float | None, verdicts: bool, ax: Any) -> Any:
    """The judge's scores against the people's scores or, with `verdicts`, against their passes and fails."""
    known = ~np.isnan(people + judge)
    if not known.any():
        raise InputError("No item has both a label and a score to plot.")
    ax = axes(ax, 5.2, 3.8)
    coarse = [x if len(np.unique(x)) <= 25 else rounded(x * 2) / 2 for x in (people[known], judge[known])]
    points, sizes = np.unique(np.array(coarse), axis=1, return_counts=True)
    colours = np.where(points[0] == 1, GOOD, BAD) if verdicts else MAIN
    ax.scatter(*points, s=12 + 520 * sizes / sizes.max(), c=colours, alpha=0.5, linewidths=0)
    if verdicts:
        for (x, y), n in zip(points.T, sizes, strict=True):
            ax.annotate(f"{n:,}", (x, y), (16, 0), textcoords="offset points", va="center", fontsize=9)
        ax.set_xticks([0, 1], ["fail", "pass"])
        ax.set_xlim(-0.6, 1.6)
    else:
        ax.axline((points[0].mean(),) * 2, slope=1, color=GREY, linewidth=1, zorder=0)
    if mark is not None:
        ax.axhline(mark, color=GREY, linestyle="--", linewidth=1, zorder=0)
        ax.annotate("pass mark", (0.01, mark), (0, 3), ("axes fraction", "data"), "offset points", color=GREY)
    ax.margins(0.1)
    ax.set(xlabel=label(names[0]), ylabel=label(names[1]))
    ax.set_title(f"{known.sum():,} items; a dot's area shows how many", loc="left")
    return ax


def plot_marks(tuned: Tuned, ax: Any) -> Any:
    ax = axes(ax, 6.2, 3.6)
    marks, kappas = zip(*tuned.curve, strict=True)
    ax.plot(marks, kappas, color=GREY, marker="." * (len(marks) < 30), label=f"tuning labels ({tuned.n:,})")
    held_out = [(tuned.current, tuned.before, "current", BAD), (tuned.pass_at, tuned.after, "tuned", MAIN)]
    for mark, found, name, colour in held_out[tuned.current in (None, tuned.pass_at) :]:
        if found.kappa is not None and found.kappa_interval:
            spread = np.abs(np.array([found.kappa_interval]).T - found.kappa)
            name = f"{name} mark, held-out labels ({found.n:,})"
            ax.errorbar(mark, found.kappa, spread, fmt="o", color=colour, capsize=3, label=name)
    ax.axhline(TRUSTED_KAPPA, color=GOOD, linestyle="--", linewidth=1, label="the bar for trust")
    ax.set(xlabel="pass mark", ylabel="kappa", ylim=(None, 1.03))
    ax.set_title(f"{label(tuned.metric)}: kappa at each pass mark", loc="left")
    ax.legend(frameon=False, fontsize=9, ncols=2, loc="upper left", bbox_to_anchor=(0, -0.2))
    return ax

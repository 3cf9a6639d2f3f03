"""Presents a ranking of runs."""

from __future__ import annotations

from typing import Any

from evalkit.analysis.differences import PASS_RATE
from evalkit.analysis.findings import count
from evalkit.analysis.ranking import Place, Ranking
from evalkit.errors import InputError
from evalkit.views.blocks import Block, Cell, Heading, Table, Text, clip, dollars, number, percent, seconds
from evalkit.views.plots import GREY, MAIN, axes, label
from evalkit.views.scoreboards import mean_cell, rate_cells


def leaderboard_blocks(found: Ranking) -> list[Block]:
    metrics = list(dict.fromkeys(name for place in found.places for name in place.figures.means))
    metrics = metrics if len(metrics) > 1 or found.metric != PASS_RATE else [m for m in metrics if _says_more(found, m)]
    rows = [
        [
            f"{place.rank}. {clip(place.name, 60)}" if place.rank else Cell(clip(place.name, 60), tone="warn"),
            *rate_cells(place.figures),
            _gap(place, found),
            *(mean_cell(m, place.figures.cases) if (m := place.figures.means.get(name)) else "–" for name in metrics),
            *_price_and_speed(place),
        ]
        for place in found.places
    ]
    columns = ["run", "passed", "pass rate", "against the best", *metrics, "cost of 1,000 calls", "latency"]
    return [
        Heading("Leaderboard", f"{count(len(rows), 'run')}, ranked by {found.metric}"),
        Table(columns, rows),
        *(Text(note, "warn") for note in found.notes),
        Text("A gap is within noise when its paired 95% interval holds zero. Cost is the target's alone.", "muted"),
    ]


def _says_more(found: Ranking, metric: str) -> bool:
    """Whether a lone metric is anything but the pass rate over again."""
    return any(p.figures.means[metric].value != p.figures.rate.value for p in found.places if p.figures.means)


def _gap(place: Place, found: Ranking) -> Cell:
    gap = place.behind
    if gap is None or gap.change is None:
        return Cell("best", tone="good") if place.rank and place is found.places[0] else Cell("–")
    size = f"{gap.change * 100:+.1f} pts" if found.metric == PASS_RATE else number(gap.change, "+")
    return Cell(size, tone="bad") if gap.beyond_noise else Cell(size, "within noise")


def _price_and_speed(place: Place) -> list[Cell]:
    used = place.usage
    cost = Cell(dollars(None if used.cost_per_query is None else used.cost_per_query * 1000))
    if used.median_latency_s is None or used.p95_latency_s is None:
        return [cost, Cell("–")]
    return [cost, Cell(seconds(used.median_latency_s), f"p95 {seconds(used.p95_latency_s)}")]


def plot_leaderboard(found: Ranking, against: str | None, ax: Any) -> Any:
    ranked = [place for place in found.places if place.rank]
    priced = all(place.usage.cost_per_query is not None for place in ranked)
    against = against or ("cost" if priced else "latency")
    if against not in ("cost", "latency"):
        raise InputError(f'A leaderboard is plotted against "cost" or "latency", not {against!r}.')
    ax = axes(ax)
    for index, place in enumerate(ranked):
        cost, latency = place.usage.cost_per_query, place.usage.median_latency_s
        if (x := latency if against == "latency" else cost and cost * 1000) is None or place.quality is None:
            continue
        figure = place.figures.rate if found.metric == PASS_RATE else place.figures.means[found.metric]
        colour = GREY if place.behind and place.behind.beyond_noise else MAIN
        if figure.low is not None:
            ax.vlines(x, figure.low, figure.high, color=colour, alpha=0.4, linewidth=2)
        ax.scatter(x, place.quality, color=colour, zorder=3)
        shift = (7, -10 if index % 2 else 4)
        ax.annotate(label(place.name), (x, place.quality), xytext=shift, textcoords="offset points", fontsize=8)
    ax.set_xlim(0, ax.get_xlim()[1] * 1.25)
    ax.set_xlabel("US dollars for 1,000 calls" if against == "cost" else "median latency, seconds")
    ax.set_title(f"{label(found.metric)}, with its 95% interval; grey is clearly behind the best", loc="left")
    if found.metric == PASS_RATE:
        ax.yaxis.set_major_formatter(lambda share, _: percent(share, 0))
    ax.grid(alpha=0.25)
    return ax

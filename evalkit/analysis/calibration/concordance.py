"""How raters' labels agree, in figures: one rater against a reference, or several among themselves.

A rater is an array with a number for each item, and NaN for no label. With `classes`, a number is a place among them;
without, it is a score on a scale.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from evalkit.analysis.findings import count
from evalkit.analysis.scoreboard import NO_CATEGORY
from evalkit.errors import InputError
from evalkit.stats import agreement as stats
from evalkit.stats.intervals import mean_interval, wilson

VERDICTS = ["fail", "pass"]  # so that a verdict's number is its place
UNSETTLED = "not enough labels"
MOST_RATERS = 200
MOST_STEPS = 200  # of a scale
MOST_CATEGORIES = 1000
CATEGORY_DRAWS = 4000  # enough for an interval shown to two places
Interval = tuple[float, float] | None


@dataclass
class OnScale:
    """Scores against scores. The kappas compare rounded scores with the people's median; the rest use their mean."""

    n: int
    kappa: float | None
    linear_kappa: float | None
    weighted_kappa: float | None  # quadratic
    spearman: float | None
    kendall: float | None
    pearson: float | None
    bias: float  # the judge minus the people
    bias_interval: Interval


@dataclass
class Figures:
    """`table` has the reference in rows. With more than two classes, precision and recall are means over them."""

    n: int
    classes: list[Any]
    table: list[list[float]]
    agreement: float | None = None
    agreement_interval: Interval = None
    kappa: float | None = None
    kappa_interval: Interval = None
    precision: float | None = None
    recall: float | None = None
    false_pass_rate: float | None = None  # of the items that the reference fails
    false_fail_rate: float | None = None
    verdict: str = UNSETTLED
    scale: OnScale | None = None

    @property
    def binary(self) -> bool:
        return self.classes == VERDICTS[::-1]


@dataclass
class Among:
    """Several raters' agreement on the `n` items that two or more of them labelled."""

    n: int
    fleiss_kappa: float | None
    gwet_ac1: float | None
    alphas: dict[str, float | None]  # Krippendorff's, by level
    pairs: list[tuple[str, str, int, float | None]] = field(default_factory=list)  # two names, n and kappa


@dataclass
class Judged:
    """The verdict, with the figures behind it. `notes` accounts for every label that they leave out."""

    figures: Figures
    sentence: str
    labels_needed: int | None
    notes: list[str] = field(default_factory=list)
    categories: dict[str, Figures] = field(default_factory=dict)
    among: Among | None = None

    @property
    def verdict(self) -> str:
        return self.figures.verdict


@dataclass
class Pairs:
    """Each item's label by the reference and by the judge. On a scale, `scores` has the median, mean and judge's."""

    people: np.ndarray
    judge: np.ndarray
    classes: list[Any] | None
    scores: np.ndarray | None = None

    def take(self, rows: Any) -> Pairs:
        scores = None if self.scores is None else self.scores[:, rows]
        return replace(self, people=self.people[rows], judge=self.judge[rows], scores=scores)

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.people + self.judge)


def passes(scores: Any, mark: Any, lower_is_better: bool = False) -> np.ndarray:
    """1 or 0 for each score, and NaN where there is no score or no mark."""
    margin = (np.asarray(scores, dtype=float) - np.asarray(mark, dtype=float)) * (-1 if lower_is_better else 1)
    return np.where(np.isnan(margin), np.nan, margin >= -1e-9)


def rounded(scores: np.ndarray, scale: Interval = None) -> np.ndarray:
    """Scores as classes: a few whole numbers as they are, and others half up, to a step that suits the scale."""
    given = scores[~np.isnan(scores)]
    if (given == np.round(given)).all() and len(np.unique(given)) <= MOST_STEPS:
        return scores
    span = scale[1] - scale[0] if scale else float(np.ptp(given))
    step = 10.0 ** math.floor(math.log10(span / 1.5 or 1))
    return np.round(np.floor(scores / step + 0.5 + 1e-9) * step, 12)


def tabulate(a: np.ndarray, b: np.ndarray, classes: list[Any] | None) -> tuple[np.ndarray, list[Any]]:
    """The counts of the items that have both labels, and the classes in use. Pass comes before fail."""
    if classes == VERDICTS:
        cells = 3 - 2 * a - b
        return np.bincount(cells[~np.isnan(cells)].astype(int), minlength=4).reshape(2, 2), VERDICTS[::-1]
    table, used = stats.confusion(a, b)
    return table, _named(used, classes)


def _named(used: list[float], classes: list[Any] | None) -> list[Any]:
    return [classes[int(x)] if classes else int(x) if x.is_integer() else x for x in used]


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def table_figures(table: np.ndarray, classes: list[Any], draws: int = 20_000) -> Figures:
    n, hits = round(table.sum()), table.diagonal()
    found = Figures(n, classes, table.tolist())
    if not n:
        return found
    found.agreement, found.agreement_interval = float(hits.sum() / n), wilson(float(hits.sum()), n)
    found.kappa, found.kappa_interval = stats.kappa(table), stats.kappa_interval(table, draws)
    found.verdict = stats.trust(found.kappa_interval)
    by_reference, by_judge = table.sum(axis=1), table.sum(axis=0)
    if found.binary:
        found.precision, found.recall = _share(hits[0], by_judge[0]), _share(hits[0], by_reference[0])
        found.false_pass_rate = _share(table[1, 0], by_reference[1])
        found.false_fail_rate = _share(table[0, 1], by_reference[0])
    else:
        found.precision, found.recall = (float(np.mean(hits / np.maximum(x, 1))) for x in (by_judge, by_reference))
    return found


def _on_scale(scores: np.ndarray, scale: Interval) -> OnScale | None:
    from scipy.stats import kendalltau, pearsonr, spearmanr

    median, mean, judge = scores[:, ~np.isnan(scores).any(axis=0)]
    if not len(judge):
        return None
    theirs, its = rounded(np.array([median, judge]), scale)
    table, steps = tabulate(theirs, its, None)
    kappas = stats.kappa(table), stats.kappa(table, "linear", steps), stats.kappa(table, "quadratic", steps)
    ranks: list[float | None] = [None] * 3
    if np.ptp(mean) and np.ptp(judge):
        ranks = [float(measure(mean, judge)[0]) for measure in (spearmanr, kendalltau, pearsonr)]
    bias, low, high = mean_interval(judge - mean)
    interval = None if low is None or high is None else (low, high)
    return OnScale(len(judge), *kappas, ranks[0], ranks[1], ranks[2], bias, interval)


def figures(pairs: Pairs, scale: Interval = None, draws: int = 20_000) -> Figures:
    found = table_figures(*tabulate(pairs.people, pairs.judge, pairs.classes), draws)
    found.scale = None if pairs.scores is None else _on_scale(pairs.scores, scale)
    return found


def by_category(categories: Sequence[str | None], measure: Callable[[list[int]], Figures]) -> dict[str, Figures]:
    """`measure` of each category's rows. Nothing, if there is only one."""
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(categories):
        rows.setdefault(name or NO_CATEGORY, []).append(row)
    if len(rows) > MOST_CATEGORIES:
        raise InputError(f"{len(rows):,} categories exceed the limit of {MOST_CATEGORIES:,}. Merge some of them.")
    return {name: measure(rows[name]) for name in sorted(rows) if len(rows) > 1}


def consensus(votes: np.ndarray, items: np.ndarray, n: int) -> np.ndarray:
    """The commonest of each item's votes, or NaN for a tie or no vote. `items` says which item a vote is on."""
    values, codes = np.unique(votes, return_inverse=True)
    cells, counts = np.unique(items * len(values) + codes, return_counts=True)
    item, code = np.divmod(cells, len(values) or 1)
    most, winners = np.zeros(n, int), np.full(n, np.nan)
    np.maximum.at(most, item, counts)
    leads = counts == most[item]
    winners[item[leads]] = values[code[leads]]
    winners[np.bincount(item[leads], minlength=n) > 1] = np.nan
    return winners


def among(raters: Mapping[str, np.ndarray], classes: list[Any] | None, scores: np.ndarray | None) -> Among | None:
    """None unless some item has two labels. Given the raters' `scores` on a scale, alpha is of those."""
    grid = np.array(list(raters.values()))
    if len(raters) < 2 or not (shared := int(((~np.isnan(grid)).sum(axis=0) > 1).sum())):
        return None
    counts, _ = stats.rating_counts(grid)
    found = Among(shared, stats.fleiss_kappa(counts), stats.gwet_ac1(counts), {})
    levels: list[Any] = ["nominal"]
    if scores is not None and ((~np.isnan(scores)).sum(axis=0) > 1).any():
        step = (np.nanmax(scores) - np.nanmin(scores)) / MOST_STEPS  # continuous scores are grouped, finely
        grouped = np.round(scores / step) * step if len(np.unique(scores)) > MOST_STEPS else scores
        counts, values = stats.rating_counts(grouped)
        levels += ["ordinal", "interval", "ratio"] if values[0] >= 0 else ["ordinal", "interval"]
    found.alphas = {x: stats.krippendorff_alpha(counts, x, None if x == "nominal" else values) for x in levels}
    for a, b in combinations(raters, 2):
        table, _ = tabulate(raters[a], raters[b], classes)
        if table.sum():
            found.pairs.append((a, b, int(table.sum()), stats.kappa(table)))
    return found


def pooled_figures(grid: np.ndarray, classes: list[Any] | None, draws: int = 20_000) -> Figures:
    """Every pair of raters in one table, in which an item counts once. Its kappa is Fleiss' kappa."""
    grid = grid[:, (~np.isnan(grid)).sum(axis=0) > 1]
    counts, used = stats.rating_counts(grid)
    sizes = counts.sum(axis=1)
    weighted = counts.multiply(1 / (sizes * (sizes - 1))[:, None])
    table = (counts.T @ weighted).toarray() - np.diag(weighted.sum(axis=0))
    if classes == VERDICTS:  # both are shown, and pass comes first
        places, whole = 1 - np.array(used, dtype=int), np.zeros((2, 2))
        whole[np.ix_(places, places)] = table
        table, used = whole, [1.0, 0.0]
    found = table_figures(np.maximum(table, 0), _named(used, classes), draws)
    return replace(found, precision=None, recall=None, false_pass_rate=None, false_fail_rate=None)


def _shortfall(found: Figures, judge: bool) -> str:
    """Why an agreement that may look high is too little."""
    table = np.array(found.table)
    words = f"Guessing alone would agree on {table.sum(axis=1) @ table.sum(axis=0) / table.sum() ** 2:.0%}"
    if not judge or not found.binary:
        return words
    row = int((found.false_pass_rate or 0) >= (found.false_fail_rate or 0) and table[1].any())
    did, label = ("passed", "fail") if row else ("failed", "pass")
    return f"{words}, and it {did} {table[row, 1 - row]:,} of the {table[row].sum():,} labelled {label}"


def sentence(found: Figures, needed: int | None, judge: bool = True) -> str:
    """The verdict, why, and what to do about it. `judge` is false for raters who are peers."""
    bar, agree = stats.TRUSTED_KAPPA, "it agrees with the labels" if judge else "the raters agree"
    if not found.n:
        return "Not enough labels: no item has two labels to compare. Label about 50, drawn at random."
    seen = f"{agree} on {found.agreement:.0%} of {count(found.n, 'item')}"
    if found.kappa is None or found.kappa_interval is None:
        return f"Not enough labels: {seen}, but kappa is undefined: one class. Add items of other classes."
    low, high = found.kappa_interval
    seen += f" (kappa {found.kappa:.2f}, plausibly {low:.2f} to {high:.2f}; the bar is {bar})"
    if found.verdict == "trusted":
        return f"Trusted: {seen}, which is well beyond chance." + (" Its verdicts can be relied on." if judge else "")
    table = np.array(found.table)
    for who, totals in (("The reference", table.sum(axis=1)), ("The judge", table.sum(axis=0))) if judge else ():
        if np.count_nonzero(totals) == 1:
            seen += f". {who} gave every item the same label, so kappa is 0"
    if found.verdict == "not trusted":
        cure = "Read the disagreements, then change its rubric, pass mark or model" if judge else "Sharpen the rubric"
        return f"Not trusted: {seen}. {_shortfall(found, judge)}. {cure}."
    if needed is None:
        return f"Not enough labels: {seen}. It is too near the bar for more labels to settle: sharpen the rubric."
    hope = " It looks likelier to miss the bar than to reach it." if found.kappa < bar else ""
    return f"Not enough labels: {seen}. About {needed:,} more, drawn at random, should settle it.{hope}"

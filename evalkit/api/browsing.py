"""The widgets that browse one run or two, and the panel that picks them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evalkit.api.comparisons import Comparison, compare
from evalkit.api.labelling import PathLike, golden_set
from evalkit.api.runs import RunLike, StoreLike, get
from evalkit.errors import InputError
from evalkit.store.folder import open_store

if TYPE_CHECKING:
    from evalkit.views.widgets.differ import DiffBrowser
    from evalkit.views.widgets.labeller import RunBrowser
    from evalkit.views.widgets.picker import Picker


def browse_run(
    run: RunLike,
    *,
    show: str = "all",
    category: str | None = None,
    metric: str | None = None,
    text: str = "",
    annotator: str | None = None,
    cases: PathLike | None = None,
    store: StoreLike = None,
) -> RunBrowser:
    """Every output with its scores, failures first. `show` is all, failed or passed; `cases` is as in `label`."""
    from evalkit.views.widgets.labeller import RunBrowser

    found = get(run, store=store)
    view = {"show": show or "all", "category": category or "", "metric": metric or "", "text": text}
    return RunBrowser(found.store, found.results, view, annotator=annotator, golden=golden_set(found, cases))


def browse_comparison(
    comparison: Comparison,
    *,
    show: str | None = None,
    category: str | None = None,
    metric: str | None = None,
    text: str = "",
    blind: bool = False,
    annotator: str | None = None,
) -> DiffBrowser:
    """Both runs side by side, regressions first. `show` is broke, fixed, changed or all.

    `blind=True` shuffles the sides and the order, and hides names and scores until a case is graded.
    """
    from evalkit.views.widgets.differ import DiffBrowser

    show = show or ("changed" if comparison.changed else "all")
    view = {"show": show, "category": category or "", "metric": metric or "", "text": text}
    return DiffBrowser(comparison.candidate.store, comparison.diff, view, annotator, blind)


def explore(suite: str | None = None, *, store: StoreLike = None) -> Picker:
    """A panel to pick two runs and compare them. Its `.comparison` is the one on show."""
    from evalkit.views.widgets.picker import Picker

    opened = open_store(store)
    infos = [info for info in reversed(opened.infos()) if suite in (None, info.suite) and info.finished]
    if len(infos) < 2:
        where = f"the suite {suite!r}" if suite else f"the store {opened}"
        raise InputError(f"Comparing needs two finished runs, and {where} has {len(infos)}. Make another with ek.run.")
    return Picker(infos, lambda old, new: compare(old, new, store=opened))

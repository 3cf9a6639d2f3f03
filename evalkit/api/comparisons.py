"""`compare` and `Comparison`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evalkit.analysis.differences import PASS_RATE, Diff
from evalkit.analysis.opinions import Votes, votes
from evalkit.api.runs import Run, RunLike, StoreLike, get
from evalkit.api.verdicts import Verdict, gate_diff
from evalkit.store.labels import read_labels
from evalkit.views.blocks import Block
from evalkit.views.comparisons import comparison_blocks
from evalkit.views.labels import vote_blocks
from evalkit.views.shown import Shown
from evalkit.workflows.comparing import compare_results
from evalkit.workflows.running import named_graders

if TYPE_CHECKING:
    import pandas as pd


class Comparison(Shown):
    """Two runs, case by case. `changed` lists the cases whose answer, score, input or reference differs."""

    def __init__(self, diff: Diff, baseline: Run, candidate: Run, *, most: int = 10) -> None:
        self.diff, self.baseline, self.candidate = diff, baseline, candidate
        self.broke, self.fixed, self.changed = list(diff.broke), list(diff.fixed), list(diff.changed)
        self.added, self.removed = list(diff.added), list(diff.removed)
        self._most = most

    @property
    def metrics(self) -> pd.DataFrame:
        """The pass rate and each metric: both means on the shared cases, the paired change and its interval."""
        import pandas as pd

        return pd.DataFrame([vars(delta) for delta in self.diff.metrics.values()]).set_index("metric")

    @property
    def categories(self) -> pd.DataFrame:
        """The pass rate by category, with the cases broken and fixed, and each metric's two means."""
        import pandas as pd

        figures = ("n", "baseline", "candidate", "change", "low", "high")
        rows = {}
        for category in self.diff.categories:
            row = {name: getattr(category.deltas[PASS_RATE], name) for name in figures}
            row |= {"broke": category.broke, "fixed": category.fixed, "p": category.p}
            for name, delta in list(category.deltas.items())[1:]:
                row |= {f"{name}_baseline": delta.baseline, f"{name}_candidate": delta.candidate}
            rows[category.category] = row
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("category")

    @property
    def cases(self) -> pd.DataFrame:
        """A row for each shared case: how it moved, its input, and each run's first answer and share of passes."""
        import pandas as pd

        old, new = (
            run.outputs.drop_duplicates("case_id").set_index("case_id") for run in (self.baseline, self.candidate)
        )
        rows = [(case_id, pair.move, pair.was, pair.now) for case_id, pair in self.diff.pairs.items()]
        frame = pd.DataFrame(rows, columns=["case_id", "move", "baseline_passed", "candidate_passed"])
        texts = new[["category", "input", "expected"]].assign(
            baseline_output=old["output"], candidate_output=new["output"]
        )
        return frame.join(texts, on="case_id")

    @property
    def human(self) -> Votes:
        """How people graded the candidate in `browse`, as of now: `.wins`, `.ties`, `.losses`, `.win_rate`, `.n`."""
        return votes(read_labels(self.candidate.store), self.diff.baseline, self.diff.candidate)

    @property
    def human_win_rate(self) -> float | None:
        """The candidate's share of the cases that people compared, with a tie as half. None before the first."""
        return self.human.win_rate

    def browse(self, **options: Any) -> Any:
        """A widget to read and grade both runs side by side. The options are those of `browse_comparison`."""
        from evalkit.api.browsing import browse_comparison

        return browse_comparison(self, **options)

    def gate(self, **rules: Any) -> Verdict:
        """Pass, regression or inconclusive, with the reasons."""
        return gate_diff(self.candidate.store, self.diff, **rules)

    def plot(self, metric: str | None = None, *, ax: Any = None) -> Any:
        """Each category before and after, worst change first. Takes and returns matplotlib axes."""
        from evalkit.views.plots import plot_comparison

        return plot_comparison(self.diff, metric, ax)

    def _blocks(self) -> list[Block]:
        return [*comparison_blocks(self.diff, self._most), *vote_blocks(self.candidate.name, self.human)]

    def _summary(self) -> dict[str, Any]:
        diff, header = self.diff, ("id", "name", "suite", "started_at", "commit_sha", "branch", "models")
        return {
            "baseline": {name: getattr(diff.baseline.info, name) for name in header},
            "candidate": {name: getattr(diff.candidate.info, name) for name in header},
            **{name: getattr(diff, name) for name in ("broke", "fixed", "added", "removed", "changed", "p")},
            **{name: getattr(diff, name) for name in ("metrics", "categories", "rulers", "regraded")},
            "human": self.human,
        }


def both(baseline: RunLike, candidate: RunLike, store: StoreLike = None) -> tuple[Run, Run]:
    """A name is looked up in the store and the suite of the run beside it."""
    known = next((run for run in (candidate, baseline) if isinstance(run, Run)), None)
    store = store or (known.store if known else None)
    new = get(candidate, suite=known.suite if known else None, store=store)
    return get(baseline, suite=new.suite, store=store), new


def compare(baseline: RunLike, candidate: RunLike, *, graders: Any = None, store: StoreLike = None) -> Comparison:
    """What broke, what got fixed, and whether it is more than noise.

    After an edited grader or reference, the baseline's outputs are graded again: by `graders`, or by the candidate's
    own if this process ran it.
    """
    old, new = both(baseline, candidate, store)
    chosen = None if graders is None else named_graders(graders)
    diff = compare_results(new.store, old.results, new.results, chosen)
    # "baseline" may have turned out to mean another named target's.
    return Comparison(diff, old if diff.baseline.info.id == old.id else Run(diff.baseline, old.store), new)

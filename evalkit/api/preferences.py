"""`pairwise` and its result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evalkit.api.comparisons import both
from evalkit.api.runs import RunLike, StoreLike
from evalkit.graders.preference import CRITERIA
from evalkit.views.blocks import Block
from evalkit.views.preferences import preference_blocks
from evalkit.views.shown import Shown
from evalkit.workflows.preferences import Preferences, judge_pairs
from evalkit.workflows.running import Options

if TYPE_CHECKING:
    import pandas as pd


class Pairwise(Shown):
    """The candidate's wins, ties and losses. `flips` counts the cases whose verdict changed with the order."""

    def __init__(self, found: Preferences) -> None:
        self._found = found
        self.wins, self.ties, self.losses, self.unscored = found.counts.values()
        self.win_rate, self.interval, self.cost_usd = found.win_rate, found.interval, found.cost_usd
        self.flips, self.flip_rate = found.flips, found.flips / found.judged if found.judged else None

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each shared case: the outcome, both answers, and the judge's reason in each order."""
        import pandas as pd

        return pd.DataFrame([vars(duel) for duel in self._found.duels])

    def _blocks(self) -> list[Block]:
        return preference_blocks(self._found)

    def _summary(self) -> dict[str, Any]:
        runs = {"baseline": self._found.baseline, "candidate": self._found.candidate}
        return vars(self._found) | {side: {"id": info.id, "name": info.name} for side, info in runs.items()}


def pairwise(
    baseline: RunLike,
    candidate: RunLike,
    *,
    model: Any,
    criteria: Any = CRITERIA,
    store: StoreLike = None,
    **options: Any,
) -> Pairwise:
    """Which of two runs a judge prefers, asked in both orders on each case's first trial. No target is called.

    `criteria` is what `judge` takes, or a sentence that says what is better. The options are those of `run`.
    """
    old, new = both(baseline, candidate, store)
    return Pairwise(judge_pairs(new.store, old.results, new.results, model, criteria, Options.of(options)))

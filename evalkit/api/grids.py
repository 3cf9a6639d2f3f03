"""Several prompts by several models, and the leaderboard of any list of runs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalkit.analysis.ranking import ranking
from evalkit.api.making import project_cases, run
from evalkit.api.runs import Run, RunLike, StoreLike, get
from evalkit.errors import AccessError, InputError, suggest
from evalkit.llm import as_model
from evalkit.targets import chat
from evalkit.targets.templates import Source, read_prompt
from evalkit.views.blocks import Block
from evalkit.views.leaderboards import leaderboard_blocks, plot_leaderboard
from evalkit.views.shown import Shown
from evalkit.workflows.config import load_config

if TYPE_CHECKING:
    import pandas as pd


class Leaderboard(Shown):
    """Runs of one golden set, best first, with quality, cost and latency. `board["name"]` gives a run."""

    def __init__(
        self, runs: Iterable[RunLike], *, metric: str | None = None, notes: Iterable[str] = (), store: StoreLike = None
    ) -> None:
        by_id = {found.id: found for found in (get(wanted, store=store) for wanted in runs)}
        if not by_id:
            raise InputError("A leaderboard needs at least one run.")
        self._ranking = ranking([found.results for found in by_id.values()], metric)
        self._ranking.notes += notes
        self.runs = [by_id[place.run_id] for place in self._ranking.places]
        self.best = self.runs[0] if self._ranking.places[0].rank else None

    def __getitem__(self, key: str | int) -> Run:
        if not isinstance(key, str):
            return self.runs[key]
        names = [found.name for found in self.runs]
        if key not in names:
            raise InputError(f"The leaderboard has no run {key!r}.{suggest(key, names)}")
        return self.runs[names.index(key)]

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each run. `gap` is its paired difference from the best, with that difference's interval."""
        import pandas as pd

        rows = []
        for place in self._ranking.places:
            rate, gap = place.figures.rate, place.behind
            row: dict[str, Any] = {"name": place.name, "run_id": place.run_id, "rank": place.rank, "n": rate.n}
            row |= {"pass_rate": rate.value, "low": rate.low, "high": rate.high}
            row |= {"gap": gap and gap.change, "gap_low": gap and gap.low, "gap_high": gap and gap.high}
            row |= {n: getattr(place.usage, n) for n in ("cost_per_query", "median_latency_s", "p95_latency_s")}
            rows.append(row | {f"{n}_mean" if n in row else n: m.value for n, m in place.figures.means.items()})
        return pd.DataFrame(rows).set_index("name")

    def plot(self, against: str | None = None, *, ax: Any = None) -> Any:
        """Quality against `"cost"` or `"latency"`. Takes and returns matplotlib axes."""
        return plot_leaderboard(self._ranking, against, ax)

    def _blocks(self) -> list[Block]:
        return leaderboard_blocks(self._ranking)

    def _summary(self) -> Any:
        return self._ranking


def prompted(model: Any, prompt: Source | None) -> Callable[..., Any]:
    """A prompt with {{ fields }} is the user's message, and any other is the system message."""
    return chat(model, prompt=prompt) if "{{" in (read_prompt(prompt)[0] or "") else chat(model, system=prompt)


def _by_name(given: Any, name_of: Callable[[Any], str]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str | os.PathLike) else [given]
    names = [name_of(value) for value in values]
    uses = Counter(names)
    return {f"{n} {i}" if uses[n] > 1 else n: value for i, (n, value) in enumerate(zip(names, values, strict=True), 1)}


def _prompt_name(prompt: Source | None) -> str:
    files = read_prompt(prompt)[1]
    return Path(files[0]).stem if files else "no prompt" if prompt is None else "prompt"


def matrix(
    cases: Any = None,
    *,
    models: Any,
    prompts: Any = None,
    graders: Any = None,
    name: str | None = None,
    metric: str | None = None,
    **options: Any,
) -> Leaderboard:
    """Run every prompt with every model, as a stored run each, and rank them.

    `models` and `prompts` are lists, or dicts that name them. A prompt is text or a `Path`. `name` goes before each
    run's name. The options are those of `run`, and hold for each run.
    """
    dataset = project_cases(load_config(), cases)
    asked = _by_name(models, lambda model: as_model(model).name)
    texts = _by_name(prompts, _prompt_name) if prompts else {"": None}
    targets = {
        " / ".join(filter(None, [name, prompt_name, model_name])): prompted(model, prompt)
        for prompt_name, prompt in texts.items()
        for model_name, model in asked.items()
    }
    if not targets:
        raise InputError('A matrix needs at least one model, as in models=["gpt-4o-mini"].')
    for model in asked.values():
        as_model(model).check()  # a missing key shows before any call is paid for
    runs, refused = [], {}
    # One at a time, so that no run's latency includes another's load.
    for called, target in targets.items():
        try:
            runs.append(run(dataset, target, graders, name=called, **options))
        except AccessError as error:
            refused[called] = error
    if not runs:
        raise next(iter(refused.values()))
    notes = [f"{called} could not be run: {str(error).splitlines()[0]}" for called, error in refused.items()]
    return Leaderboard(runs, metric=metric, notes=notes)

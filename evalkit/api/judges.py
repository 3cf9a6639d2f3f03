"""`rank_judges` and `probe`, and their results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from evalkit.api.calibration import flat, frame_of
from evalkit.api.runs import RunLike, StoreLike, get
from evalkit.engine.callees import Callee
from evalkit.errors import InputError, suggest
from evalkit.llm import Model
from evalkit.records import Metric
from evalkit.views.blocks import Block
from evalkit.views.calibrations import probe_blocks, ranking_blocks
from evalkit.views.shown import Shown
from evalkit.workflows.calibrating import Bench, Rank, judge_metric, live_judge, rank
from evalkit.workflows.probing import Probed, probe_judge
from evalkit.workflows.running import Options, check_positive, named_graders

if TYPE_CHECKING:
    import pandas as pd


class Ranking(Shown):
    """Judges by their kappa against people. `best` names the first, and `judges` has the graders by name."""

    def __init__(self, metric: str, ranks: list[Rank], judges: dict[str, Any]) -> None:
        self.metric, self._ranks, self.judges = metric, ranks, judges
        self.best, self.n = ranks[0].name, ranks[0].figures.n

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each judge, best first. `p_value` tests its errors against the first's."""
        extra = {x: [getattr(rank, x) for rank in self._ranks] for x in ("cost_per_1000", "unscored", "p_value")}
        return frame_of({rank.name: rank.figures for rank in self._ranks}, "judge").assign(**extra)

    def _blocks(self) -> list[Block]:
        return ranking_blocks(self.metric, self._ranks)

    def _summary(self) -> dict[str, Any]:
        rows = [{k: v for k, v in vars(rank).items() if k != "figures"} | flat(rank.figures) for rank in self._ranks]
        return {"metric": self.metric, "best": self.best, "judges": rows}


class Probes(Shown):
    """`repeat`, `order` and `padding` each have `n`, `same` and the `changed` ids; `length` has a `correlation`."""

    def __init__(self, probed: Probed) -> None:
        self._probed = probed
        self.repeat, self.order, self.padding, self.length = probed.repeat, probed.order, probed.padding, probed.length

    def _blocks(self) -> list[Block]:
        return probe_blocks(self._probed)

    def _summary(self) -> dict[str, Any]:
        return vars(self._probed) | {"metric": self._probed.metric.name}


def _candidate(bench: Bench, given: Any, own: Callee | None) -> Callee | Metric:
    metrics = bench.results.info.metrics
    if isinstance(given, str) and given in metrics:
        return metrics[given]
    if not isinstance(given, str | Model):
        return named_graders([given], bench.metric.model)[0]
    if not own or own.spec.kind not in ("judge", "faithfulness"):
        raise InputError(
            f"{given!r} is no metric of this run, and its judge is not at hand to try on that model."
            f"{suggest(str(given), metrics)} Give the run's own as judge=, or a judge(...) in its place."
        )
    return named_graders([own.spec.parts["rebuild"](model=given)])[0]


def rank_judges(
    run: RunLike,
    metric: str,
    judges: Any,
    *,
    judge: Any = None,
    labels: str | None = None,
    store: StoreLike = None,
    **options: Any,
) -> Ranking:
    """The run's own judge and these others, ranked on the same labels, with what each costs.

    `judges` is a list, or a dict by name. Each is a grader, another metric of the run, or a model on which to try the
    run's own judge. Give that as `judge` if this process did not make the run. Only labelled outputs are graded.
    The options are those of `run`.
    """
    found = get(run, store=store)
    bench = Bench(found.store, found.results, metric, labels, Options.of(options))
    own = live_judge(found.results, bench.metric) if judge is None else named_graders([judge], bench.metric.model)[0]
    listed = [judges] if callable(judges) or isinstance(judges, str | Model) else judges
    current = f"{bench.metric.model or bench.metric.name} (current)"
    entries: dict[str, Callee | Metric] = {current: own if own and judge is not None else bench.metric}
    for name, given in judges.items() if isinstance(judges, Mapping) else ((None, other) for other in listed):
        other = _candidate(bench, given, own)
        about = judge_metric(other, bench.metric.name) if isinstance(other, Callee) else other
        name = str(name or about.model or about.name)
        entries[f"{name} #{len(entries)}" if name in entries else name] = other
    graders = {name: live_judge(found.results, x) if isinstance(x, Metric) else x for name, x in entries.items()}
    return Ranking(bench.metric.name, rank(bench, entries), {k: x and x.function for k, x in graders.items()})


def probe(
    run: RunLike,
    metric: str | None = None,
    *,
    n: int = 50,
    judge: Any = None,
    against: RunLike | None = None,
    store: StoreLike = None,
    **options: Any,
) -> Probes:
    """Whether a judge keeps its verdicts on `n` of the run's outputs, and whether length predicts its errors.

    It is asked again past the cache, with its criteria and the context's passages in reverse, and with the answer
    padded. With `against`, another run, the order swapped is instead that of the two runs' answers.
    """
    check_positive("n", n, whole=True)
    found = get(run, store=store)
    bench = Bench(found.store, found.results, metric, None, Options.of(options))
    given = None if judge is None else named_graders([judge], bench.metric.model)[0]
    other = None if against is None else get(against, suite=found.suite, store=found.store).results
    return Probes(probe_judge(bench, given or live_judge(found.results, bench.metric), n, other))

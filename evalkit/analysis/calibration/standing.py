"""Whether each of a run's judges is calibrated, for scoreboards, gates and reports. It only reads the store."""

from __future__ import annotations

from dataclasses import dataclass

from evalkit.analysis.calibration.labelled import CHECKS, Key, gather, judgements, labels_name
from evalkit.analysis.findings import count
from evalkit.collector import collector_paused
from evalkit.records import Metric
from evalkit.store.folder import Store
from evalkit.store.results import Results

NOT_CALIBRATED = "not calibrated"


@dataclass
class Corrected:
    """The share of a run's `outputs` scored outputs that people would pass, going by `n` random labels."""

    value: float
    low: float
    high: float
    uncorrected: float  # the judge's own
    n: int
    outputs: int
    guessed: str | None = None  # "passes" or "fails", if none of the judge's was labelled: half are taken to pass


@dataclass
class Standing:
    metric: str
    verdict: str  # trusted, not trusted, not enough labels or not calibrated
    sentence: str
    corrected: Corrected | None = None
    n: int = 0
    kappa: float | None = None
    kappa_interval: tuple[float, float] | None = None
    labels_needed: int | None = None
    lapsed: bool = False  # there are labels, but from before this judge


def _is_judge(metric: Metric) -> bool:
    """A judge's `overall` is only the mean of its criteria, each of which has a standing."""
    return metric.source == "model" and not (metric.name.endswith("overall") and metric.pass_at is None)


@collector_paused()
def judge_standings(store: Store, results: Results, *, labelled_too: bool = False) -> list[Standing]:
    """One for each model judge's metric and, with `labelled_too`, for any other metric that people have labelled."""
    metrics = [metric for metric in results.info.metrics.values() if labelled_too or _is_judge(metric)]
    labels = judgements(store) if metrics else {}
    checks = store.log(CHECKS) if labels else []
    standings = []
    for metric in metrics:
        name = labels_name(results, metric.name, labels, checks)
        sample = gather(store, results, metric, name, labels[name], checks) if labels.get(name) else None
        if sample and sample.unchecked:
            words = (
                f"Not calibrated: this judge is new or has changed since people labelled. Calibrate it, which checks "
                f"it on the suite's {count(len(sample.items), 'labelled output')}."
            )
            standings.append(Standing(metric.name, NOT_CALIBRATED, words, lapsed=True))
        elif sample and sample.items:
            from evalkit.analysis.calibration.check import Check

            check = Check(sample)
            judged = check.judged(brief=True)
            found = judged.figures.n, judged.figures.kappa, judged.figures.kappa_interval, judged.labels_needed
            standings.append(Standing(metric.name, judged.verdict, judged.sentence, check.corrected(), *found))
        elif _is_judge(metric):
            words = "Not calibrated: nobody has checked this judge. Label about 50 of its outputs, drawn at random."
            standings.append(Standing(metric.name, NOT_CALIBRATED, words))
    return standings


def disputed_outputs(store: Store, results: Results, metric: str) -> set[Key]:
    """The outputs on which the judge and people disagree, or people split evenly."""
    labels, checks = judgements(store), store.log(CHECKS)
    name = labels_name(results, metric, labels, checks)
    if metric not in results.info.metrics or not (history := labels.get(name)):
        return set()
    from evalkit.analysis.calibration.check import Check

    check = Check(gather(store, results, results.info.metrics[metric], name, history, checks))
    return {check.items[row].key for row in (*check.disagreeing(), *check.tied.nonzero()[0])}

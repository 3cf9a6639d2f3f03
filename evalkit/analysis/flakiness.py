"""What a run's repeats say about its noise."""

from __future__ import annotations

from dataclasses import dataclass

from evalkit.analysis.tallies import average
from evalkit.errors import InputError
from evalkit.stats.intervals import detectable_effect, pass_all_k, pass_at_k
from evalkit.store.results import PROVIDER_FAILURES, Results
from evalkit.store.tables import pick


@dataclass
class Flakes:
    """The figures for `k` rest on the `n` cases that have that many verdicts, of the run's `cases`."""

    k: int
    n: int
    cases: int
    pass_rate: float | None
    pass_at_k: float | None
    pass_all_k: float | None
    detectable_drop: float | None  # None where no case varied
    flaky: dict[str, list[bool]]  # each one's verdicts, the least reliable first


def flakes(results: Results, k: int | None = None) -> Flakes:
    """An answer that evalkit replayed is no new trial, and neither is an outage."""
    trials: dict[str, list[bool]] = {}
    for case_id, passed, failure, replayed in pick(results.outputs, "case_id", "passed", "error_kind", "replayed"):
        if passed is not None and not replayed and failure not in PROVIDER_FAILURES:
            trials.setdefault(case_id, []).append(passed)
    most = max(map(len, trials.values()), default=0)
    if most < 2:
        raise InputError(
            f"No case of {results.info.name} has two fresh trials with a verdict, so nothing shows its flakiness. "
            "Run it with repeats=5 (--repeats 5), and a grader that has a pass mark."
        )
    k = most if k is None else k
    if not isinstance(k, int) or not 1 <= k <= most:
        raise InputError(f"k must be a whole number from 1 to {most}, the run's trials of a case, not {k!r}.")
    counts = [(len(verdicts), sum(verdicts)) for verdicts in trials.values()]
    enough = [(n, c) for n, c in counts if n >= k]
    # The chance that two trials of a case disagree is the variance of that case's difference between two runs.
    changing = [2 * c * (n - c) / (n * (n - 1)) for n, c in counts if n > 1]
    flaky = sorted((item for item in trials.items() if len(set(item[1])) > 1), key=lambda item: average(item[1]) or 0)
    return Flakes(
        k=k,
        n=len(enough),
        cases=results.info.n_cases,
        pass_rate=average([c / n for n, c in enough]),
        pass_at_k=average([pass_at_k(n, c, k) for n, c in enough]),
        pass_all_k=average([pass_all_k(n, c, k) for n, c in enough]),
        detectable_drop=detectable_effect(changing),
        flaky=dict(flaky),
    )

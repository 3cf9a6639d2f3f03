"""A run by case. The case, not the trial, is the unit of every rate, mean and interval."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from evalkit.collector import collector_paused
from evalkit.store.results import PROVIDER_FAILURES, Results, trial_passed
from evalkit.store.tables import pick


@dataclass(slots=True)
class Tally:
    """One case in one run. The three lists have an entry for each trial."""

    category: str | None
    safety: bool
    verdicts: list[bool | None] = field(default_factory=list)
    failures: list[str | None] = field(default_factory=list)  # how the target failed
    hashes: list[str | None] = field(default_factory=list)
    values: dict[str, list[float]] = field(default_factory=dict)  # by metric, from the trials that were scored
    means: dict[str, float] = field(default_factory=dict)
    errors: tuple[str, ...] = ()  # metrics whose grader failed

    @property
    def evidence(self) -> list[bool]:
        """The verdicts that say something about the application, which a provider's outage does not."""
        pairs = zip(self.verdicts, self.failures, strict=True)
        return [verdict for verdict, failure in pairs if verdict is not None and failure not in PROVIDER_FAILURES]

    @property
    def outage(self) -> bool:
        return any(failure in PROVIDER_FAILURES for failure in self.failures)

    def mean(self, metric: str) -> float | None:
        return self.means.get(metric)


def average(values: Collection[float]) -> float | None:
    return sum(values) / len(values) if values else None


def tally(results: Results, metrics: Collection[str] | None = None, unmarked: Collection[str] = ()) -> dict[str, Tally]:
    """Every case of the run, in the set's order. Given `metrics`, only those count. The `unmarked` give no verdict."""
    counted = frozenset(name for name in results.info.metrics if metrics is None or name in metrics)
    key = ("tally", counted, frozenset(unmarked))
    if key not in results.derived:  # the scoreboard, the gate and a report each ask for it
        results.derived[key] = _tally(results, counted, unmarked)
    return results.derived[key]


@collector_paused()
def _tally(results: Results, metrics: Collection[str], unmarked: Collection[str]) -> dict[str, Tally]:
    cases = pick(results.case_table, "case_id", "category", "safety")
    tallies = {case_id: Tally(category, safety) for case_id, category, safety in cases}
    names = list(results.info.metrics)
    scores = pick(results.scores, "status", "passed", "value")
    for case_id, failure, output_hash in pick(results.outputs, "case_id", "error_kind", "output_hash"):
        case, marks = tallies[case_id], []
        # Every output has one score for each metric, in the header's order.
        for name, (status, passed, value) in zip(names, scores, strict=False):
            if name in metrics:
                marks.append((status, None if name in unmarked else passed))
                if status == "ok":
                    case.values.setdefault(name, []).append(value)
                elif status == "error":
                    case.errors += (name,)
        case.verdicts.append(trial_passed(failure, case.safety, marks))
        case.failures.append(failure)
        case.hashes.append(output_hash)
    for case in tallies.values():
        case.means = {name: sum(values) / len(values) for name, values in case.values.items()}
    return tallies


@dataclass
class Detail:
    """What a person needs to see of one trial of a case."""

    id: str
    category: str | None
    input: str
    expected: str | None
    output: str | None
    passed: bool | None
    why: str


def detail(results: Results, case_id: str, *, passed: bool = False) -> Detail:
    """The case's first trial that did not pass (or, with `passed`, that did), else its first."""
    outputs, scores = results.rows(case_id)
    shown = next((row for row in outputs if bool(row["passed"]) == passed), outputs[0])
    wrong = [s for s in scores if s["trial"] == shown["trial"] and (s["passed"] is False or s["status"] == "error")]
    reasons = (
        f"{s['metric']}: {s['reason'] or ('failed' if s['value'] == 0 else format(s['value'], 'g'))}" for s in wrong
    )
    why = shown["error"] or "; ".join(reasons)
    return Detail(case_id, shown["category"], shown["input"], shown["expected"], shown["output"], shown["passed"], why)

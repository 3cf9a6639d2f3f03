"""Sorts a store's runs into series, each of which can be read as one line over time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

from evalkit.errors import InputError, suggest
from evalkit.store.results import RunInfo

SIMULATED = "The dates are simulated: these are real runs, stamped with days on which they were not made."
ENOUGH = 0.8  # of the cases: graded in a run, or shared between two runs
SIDE_BY_SIDE_DAYS = 3


class Key(NamedTuple):
    suite: str
    profile: str | None
    target: str | None
    branch: str | None
    scheduled: bool

    @classmethod
    def of(cls, run: RunInfo) -> Key:
        return cls(run.suite, run.profile, run.target_name, run.branch, run.triggered_by == "schedule")

    def __str__(self) -> str:
        named = [f"{name} {value}" for name in ("profile", "target", "branch") if (value := getattr(self, name))]
        return " · ".join([self.suite, *named, "scheduled"] if self.scheduled else [self.suite, *named])


@dataclass
class Series:
    """`attempts` are all its runs, oldest first, `runs` those that count, and `left_out` says why the rest do not."""

    key: Key
    attempts: list[RunInfo]
    runs: list[RunInfo] = field(init=False)
    left_out: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.left_out = {run.id: why for run in self.attempts if (why := flaw(run))}
        ingests = {(run.name, run.started_at): run for run in self.attempts if run.ingested and not flaw(run)}
        for run in self.attempts:
            if run.ingested and ingests.get((run.name, run.started_at), run) is not run:
                self.left_out.setdefault(run.id, "was ingested again with the same name and time")
        if not self.key.scheduled:
            sound = [run for run in self.attempts if run.id not in self.left_out]
            self.left_out |= {run.id: "was a quick try between two runs of a larger set" for run in _tries(sound)}
        self.runs = [run for run in self.attempts if run.id not in self.left_out]

    @property
    def simulated(self) -> bool:
        return any(SIMULATED in run.notices for run in self.attempts)


def flaw(run: RunInfo) -> str | None:
    """Why a run says nothing about the application's quality on its day, if it does not."""
    if not run.finished:
        return "is still going on" if run.status == "running" else "did not finish"
    if run.summary["outages"]:
        return "met a provider's outage"
    if run.summary["replayed"]:
        return "replayed cached answers"
    if run.summary["cases"] - run.summary["ungraded"] < ENOUGH * run.summary["cases"]:
        return "had a grader fail on over a fifth of its cases"
    return None


def _tries(runs: list[RunInfo]) -> Iterator[RunInfo]:
    """Runs of a few cases between two runs of one set. Each would restart the trend, and so hide a fall."""
    last_use = {run.dataset_fingerprint: place for place, run in enumerate(runs)}
    size = until = 0
    for place, run in enumerate(runs):
        if place < until and run.n_cases < ENOUGH * size:
            yield run
        elif last_use[run.dataset_fingerprint] > until:
            size, until = run.n_cases, last_use[run.dataset_fingerprint]


def subject(run: RunInfo) -> str:
    """What was run: a function, a model or a command."""
    return run.name if run.ingested else str(run.target.get("name"))


def all_series(infos: Iterable[RunInfo]) -> list[Series]:
    """Every series, the one with the newest run first."""
    groups = defaultdict(list)
    for run in infos:
        groups[Key.of(run)].append(run)
    found = []
    for key, runs in groups.items():
        once = _graded_once(runs, key.scheduled)
        rivals = set() if key.target else _side_by_side(once)
        parts = defaultdict(list)
        for run in once:
            parts[subject(run) if rivals and subject(run) in rivals else key.target].append(run)
        found += [Series(key._replace(target=target), part) for target, part in parts.items()]
    return sorted(found, key=lambda series: series.attempts[-1].started_at, reverse=True)


def _graded_once(runs: list[RunInfo], scheduled: bool) -> list[RunInfo]:
    """One grading of each run's outputs: that of the graders now in use if there is one, else the first."""
    gradings = defaultdict(list)
    for run in runs:
        gradings[run.outputs_id].append(run)

    def usable(versions: list[RunInfo]) -> list[RunInfo]:
        return [run for run in versions if run.finished and run.graders] or versions

    # Trying a new judge on last night's outputs is an experiment, which must not restart the nightly trend.
    in_use = usable(gradings[runs[-1].outputs_id])[0 if scheduled else -1].graders
    choices = (versions if len(versions) == 1 else usable(versions) for versions in gradings.values())
    return [next((run for run in versions if run.graders == in_use), versions[0]) for versions in choices]


def _side_by_side(runs: list[RunInfo]) -> set[str]:
    """Targets that run beside each other day after day are rivals. One that follows another is its next version."""
    days: dict[date, set[str]] = defaultdict(set)
    for run in runs:
        days[run.started_at.date()].add(subject(run))
    shared = Counter(name for names in days.values() if len(names) > 1 for name in names)
    rivals = {name for name, times in shared.items() if times >= SIDE_BY_SIDE_DAYS}
    return rivals if len(rivals) > 1 else set()


def choose(found: list[Series], **wanted: Any) -> Series:
    """The series with these fields of its key. Of several: the newest suite's, scheduled, no pull request's, newest."""
    for name, value in wanted.items():
        if value is None:
            continue
        fitting = [series for series in found if getattr(series.key, name) == value]
        if name == "target" and not fitting:
            parts = ((series.key, [run for run in series.attempts if subject(run) == value]) for series in found)
            fitting = [Series(key._replace(target=value), runs) for key, runs in parts if runs]
        if not fitting:
            hint = suggest(str(value), (str(getattr(series.key, name)) for series in found))
            known = "; ".join(str(series.key) for series in found[:8])
            raise InputError(f"No run has {name}={value!r}.{hint} The series are: {known}.")
        found = fitting

    def rank(series: Series) -> tuple[bool, ...]:
        proposed = series.attempts[-1].triggered_by == "pull_request"
        return series.key.suite == found[0].key.suite, series.key.scheduled, bool(series.runs), not proposed

    return max(found, key=rank)

"""The rules that noise can trip: a flipped case, a count of lone failures, and a drop in a mean.

Each suspect blocks until evidence dismisses it. The evidence is the run's own repeats, and any re-runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from evalkit.analysis.differences import PASS_RATE, Diff, Pair
from evalkit.analysis.findings import Finding, count, safety_failure, some
from evalkit.analysis.tallies import Tally, average
from evalkit.stats.intervals import TOLERANCE
from evalkit.stats.noise import (
    COUNT_P,
    MEAN_TRIALS,
    NOISE_ERRORS,
    count_p,
    fell,
    flip_decision,
    mean_drop,
    within_noise,
)

ONE_TRIAL = (
    "Either this change broke it or it rarely passed before. Inspect the outputs. "
    "If it was already unreliable, approve a new baseline with 5 trials."
)


@dataclass
class Reruns:
    """Further trials by case. Those made because a case failed would bias a mean, so the two kinds stay apart."""

    flip: dict[str, Tally] = field(default_factory=dict)
    mean: dict[str, Tally] = field(default_factory=dict)


def _values(case: Tally | None, metric: str) -> list[float]:
    if case is None:
        return []
    return list(map(float, case.evidence)) if metric == PASS_RATE else case.values.get(metric, [])


def _scored(pairs: Mapping[str, Pair], metric: str) -> dict[str, Pair]:
    return {case_id: pair for case_id, pair in pairs.items() if None not in pair.values(metric)}


def _grand_mean(trials: list[list[float]]) -> float:
    return average([sum(values) / len(values) for values in trials]) or 0.0


def _means(pairs: Mapping[str, Pair], metric: str) -> tuple[float, float]:
    """The baseline's mean and the candidate's, on their scheduled trials."""
    both = [pair.values(metric) for pair in pairs.values()]
    return average([was or 0.0 for was, _ in both]) or 0.0, average([now or 0.0 for _, now in both]) or 0.0


def _moved(metric: str, before: float, after: float) -> str:
    form = ".1%" if metric == PASS_RATE else ".3g"
    return f"{metric} {'rose' if after > before else 'fell'} from {before:{form}} to {after:{form}}"


class Suspects:
    """`waived` gives the reason for each case whose regression was accepted. Such a case counts in no rule."""

    def __init__(self, diff: Diff, limits: Mapping[str, float], waived: Mapping[str, str], reruns: Reruns) -> None:
        self.diff, self.limits, self.waived, self.reruns = diff, limits, waived, reruns
        self.pairs = {case_id: pair for case_id, pair in diff.pairs.items() if case_id not in waived}
        self.flips = [case_id for case_id in diff.broke if case_id in self.pairs and not diff.after[case_id].safety]
        known = diff.baseline.info.metrics | diff.candidate.info.metrics
        self.lower = {PASS_RATE: False} | {name: known[name].lower_is_better for name in diff.rulers.alike}
        scored = {metric: _scored(self.pairs, metric) for metric in self.lower}
        self.drops = {m: pairs for m, pairs in scored.items() if self._fell(m, *_means(pairs, m), limits[m])}

    def _fell(self, metric: str, before: float, after: float, share: float) -> bool:
        return fell(before, after, share, lower_is_better=self.lower[metric])

    def later_trials(self, case_id: str) -> list[bool]:
        """A flipped case's verdicts after the one that raised the suspicion."""
        again = self.reruns.flip.get(case_id)
        return self.pairs[case_id].after.evidence[1:] + (again.evidence if again else [])

    def lacking(self, metric: str) -> dict[str, int]:
        """How many more trials of each case a metric's drop needs before it can be told from noise."""
        have = {case_id: len(_values(pair.after, metric)) for case_id, pair in self.drops[metric].items()}
        for case_id in have.keys() & self.reruns.mean.keys():
            have[case_id] += len(self.reruns.mean[case_id].verdicts)  # a crash is a trial too, though it has no value
        return {case_id: MEAN_TRIALS - n for case_id, n in have.items() if n < MEAN_TRIALS}

    def findings(self) -> Iterator[Finding]:
        yield from map(self._flip, self.flips)
        yield from self._count()
        yield from map(self._drop, self.drops)
        for case_id, again in self.reruns.mean.items():
            if again.safety and False in again.evidence and False not in self.diff.after[case_id].evidence:
                yield safety_failure(case_id, self.diff.after[case_id].evidence + again.evidence)
        yield from self._waived()
        shaky = [i for i, p in self.pairs.items() if p.was and p.move != "broke" and p.after.evidence[:1] == [False]]
        if shaky := [case_id for case_id in shaky if not self.pairs[case_id].after.safety]:
            message = f"Failed, but already flaky in the baseline, so not re-run: {some(shaky)}."
            yield Finding("flaky", "note", message, shaky)

    def _flip(self, case_id: str) -> Finding:
        pair, later = self.pairs[case_id], self.later_trials(case_id)
        state, before, now = flip_decision(later), pair.before.evidence, [False, *later]
        was = f"{sum(before)} of {len(before)} baseline trials" if len(before) > 1 else "its only baseline trial"
        if state == "dismissed":
            evidence = f"Passed {was}; failed once, then passed {sum(later)} of {len(later)} more."
            return Finding("broke", "note", f"{case_id} is flaky. {evidence}", [case_id], state, evidence)
        evidence = f"Passed {was}; now failed {now.count(False)} of {len(now)}."
        how = "crashes" if pair.after.failures[0] else "fails"
        advice = f" {ONE_TRIAL}" if state == "confirmed" and len(before) == 1 else ""
        message = f"{case_id} regressed: it passed and now {how}. {evidence}{advice}"
        return Finding("broke", "regression", message, [case_id], state, evidence)

    def _count(self) -> Iterator[Finding]:
        trials, ours = [], []
        for case_id, pair in self.pairs.items():
            before, first = pair.before.evidence, pair.after.evidence[:1]
            if before and first and (before + first).count(False) == 1:
                trials.append(len(before))
                if not first[0]:
                    ours.append(case_id)
        # The first test spares most gates the import of scipy: p is at least the chance of these very cases.
        if ours and (max(trials) + 1) ** -len(ours) <= COUNT_P and (p := count_p(len(ours), trials)) <= COUNT_P:
            message = f"Too many reliable cases failed at once: {some(ours)}."
            evidence = (
                f"Of {count(len(trials), 'case')} that failed exactly one trial in the two runs, {len(ours):,} failed "
                f"in this one: too many for chance (p = {p:.2g})."
            )
            yield Finding("count", "regression", message, ours, "confirmed", evidence)

    def _drop(self, metric: str) -> Finding:
        pairs, sign, limit = self.drops[metric], -1 if self.lower[metric] else 1, self.limits[metric]
        message = f"{_moved(metric, *_means(pairs, metric))}, more than {limit * 100:g}% worse."
        if len(self.pairs) < len(self.diff.pairs):
            message += " Waived cases are left out."
        before = [_values(pair.before, metric) for pair in pairs.values()]
        after = [_values(pair.after, metric) + _values(self.reruns.mean.get(i), metric) for i, pair in pairs.items()]
        losses = {i: sign * (_grand_mean([b]) - _grand_mean([a])) for i, b, a in zip(pairs, before, after, strict=True)}
        worse = sorted((i for i, loss in losses.items() if loss > TOLERANCE), key=lambda i: -losses[i])
        if self.lacking(metric):
            evidence = f"Telling it from noise takes {MEAN_TRIALS} trials of each case."
            return Finding("drop", "regression", message, worse, "unconfirmed", evidence)
        (drop, error), was, now = mean_drop(before, after), _grand_mean(before), _grand_mean(after)
        evidence = f"Over {MEAN_TRIALS} or more trials of each case, {_moved(metric, was, now)}"
        if not self._fell(metric, was, now, limit):
            return Finding("drop", "note", message, worse, "dismissed", f"{evidence}, which is tolerated.")
        reach = NOISE_ERRORS * (error or 0)
        noise = f"{reach * 100:.1f} points" if metric == PASS_RATE else f"{reach:.2g}"
        if within_noise(sign * drop, error):
            evidence += f", and repeat noise could explain {noise}."
            return Finding("drop", "note", message, worse, "dismissed", evidence)
        evidence += f", and repeat noise could explain only {noise}." if error else ", with no repeat noise."
        return Finding("drop", "regression", message, worse, "confirmed", evidence)

    def _waived(self) -> Iterator[Finding]:
        for case_id, reason in self.waived.items():
            pair = self.diff.pairs.get(case_id)
            if pair is None or (pair.after.safety and False in pair.after.evidence):
                continue
            if pair.move == "broke":
                message = f"{case_id} regressed: it passed and now fails."
                yield Finding("broke", "note", message, [case_id], "waived", reason)
                continue
            for metric in self.lower:
                was, now = pair.values(metric)
                if was is not None and now is not None and self._fell(metric, was, now, 0):
                    message = f"{case_id} regressed: {_moved(metric, was, now)}."
                    yield Finding("drop", "note", message, [case_id], "waived", reason)
                    break


def improvement(diff: Diff) -> str | None:
    """How the candidate beats the baseline by more than repeat noise, if it does and no metric is worse at all."""
    if any(delta.drop > TOLERANCE for delta in diff.metrics.values()):
        return None
    for name, delta in diff.metrics.items():
        if delta.drop < -TOLERANCE:
            pairs = _scored(diff.pairs, name).values()
            before, after = [_values(p.before, name) for p in pairs], [_values(p.after, name) for p in pairs]
            error = mean_drop(before, after)[1]
            if error is None:  # with one trial on each side, every difference might be noise
                changes = (_grand_mean([b]) - _grand_mean([a]) for b, a in zip(before, after, strict=True))
                error = math.hypot(*changes) / len(pairs)
            if not within_noise(-delta.drop, error):
                return f"{_moved(name, _grand_mean(before), _grand_mean(after))}, by more than repeat noise."
    return None

"""The rules that noise can trip: a flipped case, a count of lone failures, and a drop in a mean.

Each suspect blocks until evidence dismisses it. The evidence is the run's own repeats, and any re-runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from evalkit.analysis.differences import PASS_RATE, Diff, Pair
from evalkit.analysis.findings import Finding, check_share, safety_failure, some
from evalkit.analysis.tallies import Tally, average
from evalkit.errors import suggest
from evalkit.stats.intervals import TOLERANCE
from evalkit.stats.noise import COUNT_P, MEAN_TRIALS, count_p, fell, flip_decision, mean_drop, within_noise

MAX_DROP = 0.05
MaxDrop = float | Mapping[str, float]
ONE_TRIAL = (
    "Either this change broke it or it rarely passed before. Inspect the outputs. "
    "If it was already unreliable, approve a new baseline with 5 trials."
)


@dataclass
class Reruns:
    """Further trials by case. Those made because a case failed would bias a mean, so the two kinds stay apart."""

    flip: dict[str, Tally] = field(default_factory=dict)
    mean: dict[str, Tally] = field(default_factory=dict)


def drop_limits(max_drop: MaxDrop, metrics: list[str]) -> tuple[dict[str, float], list[str]]:
    """Each metric's tolerated drop. A mapping may name `pass_rate`, and `default` for the rest.

    With the limits comes a sentence for each name that is no metric.
    """
    given = dict(max_drop) if isinstance(max_drop, Mapping) else {"default": max_drop}
    known = [PASS_RATE, "pass_rate", "default", *metrics]
    for name, share in given.items():
        check_share("max_drop" if name == "default" else f"max_drop of {name}", share)
    unknown = [name for name in given if name not in known]
    doubts = [f"max_drop names {name!r}, but the run has no such metric.{suggest(name, known)}" for name in unknown]
    usual = given.get("default", MAX_DROP)
    return {PASS_RATE: given.get("pass_rate", usual)} | dict.fromkeys(metrics, usual) | given, doubts


def _values(case: Tally | None, metric: str) -> list[float]:
    if case is None:
        return []
    return list(map(float, case.evidence)) if metric == PASS_RATE else case.values.get(metric, [])


def _scored(pairs: Mapping[str, Pair], metric: str) -> dict[str, Pair]:
    return {case_id: pair for case_id, pair in pairs.items() if None not in pair.values(metric)}


def _grand_mean(trials: list[list[float]]) -> float:
    return average([sum(values) / len(values) for values in trials]) or 0.0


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
        self.drops = {name: _scored(self.pairs, name) for name in self.lower if self._fell(self.pairs, name)}

    def _fell(self, pairs: Mapping[str, Pair], metric: str) -> tuple[float, float] | None:
        """Both means on the scheduled trials, if the second is worse than is tolerated."""
        both = [values for pair in pairs.values() if None not in (values := pair.values(metric))]
        before, after = (average([values[side] or 0.0 for values in both]) or 0.0 for side in (0, 1))
        worse = fell(before, after, self.limits[metric], lower_is_better=self.lower[metric])
        return (before, after) if worse else None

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
        advice = f" {ONE_TRIAL}" * (state == "confirmed" and len(before) == 1)
        message = f"{case_id} regressed: it passed and now {how}. {evidence}{advice}"
        return Finding("broke", "regression", message, [case_id], state, evidence)

    def _count(self) -> Iterator[Finding]:
        trials, ours = [], []
        for case_id, pair in self.pairs.items():
            before, first = pair.before.evidence, pair.after.evidence[:1]
            if before and first and (before + first).count(False) == 1:
                trials.append(len(before))
                ours += [case_id] * (not first[0])
        # The first test spares most gates the import of scipy: p is at least the chance of these very cases.
        if ours and (max(trials) + 1) ** -len(ours) <= COUNT_P and (p := count_p(len(ours), trials)) <= COUNT_P:
            message = f"Too many reliable cases failed at once: {some(ours)}."
            evidence = f"This run has {len(ours):,} of the {len(trials):,} lone failures in both runs (p = {p:.2g})."
            yield Finding("count", "regression", message, ours, "confirmed", evidence)

    def _drop(self, metric: str) -> Finding:
        pairs, sign = self.drops[metric], -1 if self.lower[metric] else 1
        limit = self.limits[metric]
        message = f"{_moved(metric, *self._fell(pairs, metric) or (0, 0))}, more than {limit * 100:g}% worse."
        message += " Waived cases are left out." * (len(self.pairs) < len(self.diff.pairs))
        before = [_values(pair.before, metric) for pair in pairs.values()]
        after = [_values(pair.after, metric) + _values(self.reruns.mean.get(i), metric) for i, pair in pairs.items()]
        losses = {i: sign * (_grand_mean([b]) - _grand_mean([a])) for i, b, a in zip(pairs, before, after, strict=True)}
        worse = sorted((i for i, loss in losses.items() if loss > TOLERANCE), key=lambda i: -losses[i])
        if self.lacking(metric):
            evidence = f"Telling it from noise takes {MEAN_TRIALS} trials of each case."
            return Finding("drop", "regression", message, worse, "unconfirmed", evidence)
        (drop, error), was, now = mean_drop(before, after), _grand_mean(before), _grand_mean(after)
        noise = (
            "with no repeat noise" if not error else f"and repeat noise could explain {_amount(metric, 2.33 * error)}"
        )
        evidence = f"Over {MEAN_TRIALS} or more trials of each case, {_moved(metric, was, now)}"
        if not fell(was, now, limit, lower_is_better=self.lower[metric]):
            return Finding("drop", "note", message, worse, "dismissed", f"{evidence}, which is tolerated.")
        if within_noise(sign * drop, error):
            return Finding("drop", "note", message, worse, "dismissed", f"{evidence}, {noise}.")
        noise = noise.replace("explain", "explain only")
        return Finding("drop", "regression", message, worse, "confirmed", f"{evidence}, {noise}.")

    def _waived(self) -> Iterator[Finding]:
        for case_id, reason in self.waived.items():
            if (pair := self.diff.pairs.get(case_id)) and False not in pair.after.evidence * pair.after.safety:
                moves = [(name, *pair.values(name)) for name in self.lower]
                worse = [
                    _moved(name, was, now)
                    for name, was, now in moves
                    if was is not None and now is not None and fell(was, now, 0, lower_is_better=self.lower[name])
                ]
                if worse or pair.move == "broke":
                    rule, what = ("broke", "it passed and now fails") if pair.move == "broke" else ("drop", worse[0])
                    yield Finding(rule, "note", f"{case_id} regressed: {what}.", [case_id], "waived", reason)


def _amount(metric: str, amount: float) -> str:
    return f"{amount * 100:.1f} points" if metric == PASS_RATE else f"{amount:.2g}"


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

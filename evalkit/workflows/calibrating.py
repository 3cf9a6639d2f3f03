"""Checks a judge on all of a suite's labelled outputs, grading those that it has not seen. No target is called."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from evalkit.analysis.calibration.check import Check
from evalkit.analysis.calibration.concordance import Figures, passes
from evalkit.analysis.calibration.labelled import (
    CHECKS,
    Item,
    Sample,
    gather,
    judgements,
    labels_name,
    recall,
    record,
    same_judge,
    same_scale,
)
from evalkit.analysis.calibration.tuning import spent_cases, worked_examples
from evalkit.analysis.findings import count, some
from evalkit.analysis.tallies import average
from evalkit.collector import collector_paused
from evalkit.engine.callees import Callee, as_grader
from evalkit.engine.driving import drive
from evalkit.engine.loop import RunLoop
from evalkit.errors import EvalkitError, InputError, suggest
from evalkit.graders.declaring import checked_mark
from evalkit.records import Case, Metric, as_text, is_conversation
from evalkit.redaction import remember_environment
from evalkit.stats.intervals import mcnemar
from evalkit.store.folder import Store
from evalkit.store.ledger import Ledger
from evalkit.store.results import Results
from evalkit.store.tables import Row, pick
from evalkit.workflows.config import load_config
from evalkit.workflows.running import Options, at_hand, named_graders


def own_metric(results: Results, name: str | None, labelled: Sequence[str] = ()) -> Metric:
    """The metric of this name. With none given, the only one that is labelled, or a model's, or there at all."""
    metrics = results.info.metrics
    if name is None:
        judges = [name for name, metric in metrics.items() if metric.source == "model" and metric.pass_at is not None]
        choices = [name for name in metrics if name in labelled] or judges or list(metrics)
        name = choices[0] if len(choices) == 1 else None
    if name not in metrics:
        problem = "Name the metric." if name is None else f"There is no metric {name!r}.{suggest(str(name), metrics)}"
        raise InputError(f"{problem} The run {results.info.name} has {', '.join(metrics) or 'none: grade it first'}.")
    return metrics[name]


def live_judge(results: Results, metric: Metric) -> Callee | None:
    """The very grader that made this metric, from this process's runs or from evalkit.toml."""
    if metric.source == "recorded":
        return None
    made = at_hand(results.info.id)
    graders = [grader for grader in (made.graders if made else ()) if grader.fingerprint == metric.fingerprint]
    if not graders:
        config = load_config()
        lists = [None, *(profile.graders for profile in config.profiles.values() if profile.graders)]
        graders = [grader for entries in lists for grader in named_graders(config.graders(entries) or [])]
    return next((grader for grader in graders if grader.fingerprint == metric.fingerprint), None)


def judge_metric(judge: Callee, name: str) -> Metric:
    """Which of a judge's metrics stands for `name`."""
    declared = [*judge.spec.metrics, *judge.spec.parts.get("safety", ())]
    fits = [m for m in declared if m.name == name] or [m for m in declared if m.name.endswith(f"_{name}")]
    if not fits and len(judge.spec.metrics) > 1:
        raise InputError(f"The judge scores {some([m.name for m in declared])}, not {name}. Give it that criterion.")
    return judge.metric((fits or declared or [Metric(judge.name)])[0])


def grade_outputs(
    store: Store, outputs: Sequence[tuple[Case, Row]], judge: Callee, name: str, options: Options
) -> tuple[Metric, list[Row]]:
    """The judge's metric for `name`, and its score of each output with the cost of the whole call."""
    remember_environment()
    if outputs:
        judge.check()
    metric, scores, left = judge_metric(judge, name), {}, list(enumerate(outputs))
    while left:
        # A loop holds one output for each case and trial. Both stay as they were, so that the cache still answers.
        batch = {(case.id, row["trial"]): (place, case, row) for place, (case, row) in left}
        ledger = Ledger()
        ledger.outputs = {key: row for key, (_, _, row) in batch.items()}
        trials = [(case, row["trial"]) for _, case, row in batch.values()]
        loop = RunLoop(options.plan(store, trials, None, [judge]), ledger)
        drive(loop, f"checking {metric.model or judge.name}", options.progress)
        if loop.failure or loop.stop_reason:
            raise loop.failure or InputError(f"Grading stopped, as {loop.stop_reason}. Finished calls are cached.")
        if not judge.spec.metrics:
            metric = ledger.metrics.get(name) or next(iter(ledger.metrics.values()), metric)
        for key, (place, _, _) in batch.items():
            rows = ledger.scores[*key, judge.name] or [{"metric": None}]
            mine = next((row for row in rows if row["metric"] in (metric.name, None)), {})
            scores[place] = mine | {field: rows[0].get(field) for field in ("model", "cost_usd", "saved_usd")}
        left = [pair for pair in left if pair[0] not in scores]
    return metric, [scores[place] for place in range(len(outputs))]


def _cost_per_call(rows: Any) -> float | None:
    """What a call costs without the cache, from each one's model, cost and saving. None if a price is unknown."""
    costs = [(cost or 0) + (saved or 0) for model, cost, saved in rows if model]
    return 0.0 if not costs else average(costs) if all(costs) else None


def _shown_to(judge: Callee, sample: Sample) -> set[str]:
    """The cases whose input is one of the judge's worked examples, whoever put it there."""
    prompts = "".join(part.get("prompt", "") for part in judge.spec.config.get("judges", [judge.spec.config]))
    if "</example-input-" not in prompts:
        return set()
    cases = [*sample.results.cases.values(), *(item.source.cases[item.key[0]] for item in sample.items)]
    inputs = {case.id: case.input for case in cases}
    texts = {k: "\n".join(map(as_text, x)) if is_conversation(x) else as_text(x) for k, x in inputs.items()}
    return {case_id for case_id, text in texts.items() if f">\n{text}\n</example-input-" in prompts}


def _spent_on(judge: Callee, sample: Sample, checks: list[Row]) -> set[str]:
    """Examples that evalkit chose bring their whole half with them, also into a judge that was edited since."""
    shown = _shown_to(judge, sample)
    return shown.union(*(check["tuned"] for check in checks if not shown.isdisjoint(check.get("examples", ()))))


def remember_examples(store: Store, results: Results, name: str) -> None:
    """A run does not store its judge's worked examples, and a scoreboard must leave those cases out of its kappa."""
    metric, judge = results.info.metrics.get(name), None
    if metric and metric.source == "model":
        with suppress(EvalkitError):  # people may label where the project's graders cannot be made
            judge = live_judge(results, metric)
    if metric and judge:
        checks = store.log(CHECKS)
        sample = gather(store, results, metric, name, {}, checks)
        if spent := _spent_on(judge, sample, checks) - sample.tuned:
            record(store, sample, tuned=sorted(spent))


def _graded_where_labelled(item: Item) -> bool:
    return item.grade is not None and isinstance(item.grade[2], int) and item.labels[0]["run_id"] == item.source.info.id


class Bench:
    """A run's suite with its labels for one metric, on which any judge can be checked."""

    def __init__(self, store: Store, results: Results, metric: str | None, labels: str | None, options: Options):
        self.store, self.results, self.options = store, results, options
        self.all_labels, self.checks = judgements(store), store.log(CHECKS)
        self.metric = own_metric(results, metric, list(self.all_labels))
        self.labels = labels or labels_name(results, self.metric.name, self.all_labels, self.checks)
        self.history = self.all_labels.get(self.labels, {})

    def is_labelled(self) -> bool:
        return bool(gather(self.store, self.results, self.metric, self.labels, self.history, []).items)

    def sample(self, judge: Callee | None = None, metric: Metric | None = None) -> tuple[Sample, float | None]:
        """The labelled outputs as `judge` scores them, or else as the run's own `metric` does; and a call's cost."""
        metric = judge_metric(judge, self.metric.name) if judge else metric or self.metric
        own = self.results.info.metrics.get(metric.name)
        metric = own if own and own.fingerprint == metric.fingerprint else metric
        with collector_paused():
            sample = gather(self.store, self.results, metric, self.labels, self.history, self.checks)
        if not sample.items:
            names = [name for name in self.all_labels if name != self.labels]
            others = f" There are labels for {some(names)}: name one with labels=." if names else ""
            raise InputError(
                f"No output of the suite {self.results.info.suite} has a label for {self.labels!r}. Give some with "
                f'label(run, "{self.labels}"), add_labels() or `evalkit labels import`.{others}'
            )
        cost: float | None = 0.0
        if metric.source == "model":
            calls = pick(self.results.scores, "grader", "model", "cost_usd", "saved_usd")
            cost = _cost_per_call(call[1:] for call in calls if call[0] == metric.grader)
        if metric.source == "recorded":
            todo, cost = [], None
        else:
            # A judge that is not the run's own grades them all, which the cache makes free and which shows its cost.
            todo = [i for i in sample.items if not same_judge(i.source, metric) and (metric is not own or not i.grade)]
        if not judge and (todo or metric.source == "model"):
            judge = live_judge(self.results, metric)
        if judge and todo:
            outputs = [(item.source.cases[item.key[0]], item.output()) for item in todo]
            name = metric.name if metric is own else self.metric.name
            found, rows = grade_outputs(self.store, outputs, judge, name, self.options)
            for item, row in zip(todo, rows, strict=True):
                item.grade = None if row.get("value") is None else (row["value"], row["passed"], row["reason"])
            if metric is not own:
                sample.metric = found
                cost = _cost_per_call((row["model"], row["cost_usd"], row["saved_usd"]) for row in rows)
                if not any(item.grade for item in sample.items):
                    raise InputError(f"{judge.name} scored no labelled output. {rows[0].get('reason') or ''}".strip())
        self._remember(sample, judge)
        return sample, cost

    def _remember(self, sample: Sample, judge: Callee | None) -> None:
        """Store what later scoreboards could not work out from the labelled runs alone."""
        metric = sample.metric
        shown = _spent_on(judge, sample, self.checks) if judge else set()
        grades = [
            [*item.key, *item.grade[:2], item.reason()]
            for item in (sample.items if metric.source != "recorded" else ())
            if item.grade and item.key not in sample.stored and not _graded_where_labelled(item)
        ]
        renamed = self.labels != labels_name(self.results, metric.name, {}, self.checks)
        if grades or renamed or shown - sample.tuned or (metric.source == "model" and not sample.checked):
            record(self.store, sample, checked=True, grades=grades, tuned=sorted(shown))
        sample.tuned |= shown

    def at_mark(self, sample: Sample, pass_at: float) -> Sample:
        """The same scores under another pass mark."""
        metric = replace(sample.metric, pass_at=checked_mark(pass_at, sample.metric.scale))

        def marked(grades: list[Any]) -> list[Any]:
            verdicts = passes([grade and grade[0] for grade in grades], pass_at, metric.lower_is_better).tolist()
            return [grade and (grade[0], bool(v), grade[2]) for grade, v in zip(grades, verdicts, strict=True)]

        grades = marked([item.grade for item in sample.items])
        items = [replace(item, grade=grade) for item, grade in zip(sample.items, grades, strict=True)]
        moved = replace(sample, metric=metric, items=items, grades=marked(sample.grades), people_mark=pass_at)
        recall(moved, self.checks)
        return moved


def remade(judge: Callee, metric: Metric, *, mark: float | None = None, examples: Sequence[Row] = ()) -> Any:
    """The judge with a new pass mark for this metric, or with more worked examples of it. None if it takes neither."""
    rebuild, config = judge.spec.parts.get("rebuild"), judge.spec.config
    marks = config.get("judges", [config])[0].get("pass")  # by criterion, in the order of the metrics
    if not rebuild or not marks:
        return rebuild(pass_at=mark) if rebuild and mark is not None else None
    names = [m.name for m in judge.spec.metrics]
    criterion = list(marks)[names.index(metric.name)] if metric.name in names else "safety"
    if mark is not None:
        return rebuild(pass_at=marks | {criterion: mark})
    earlier = getattr(rebuild, "keywords", {}).get("examples", ())
    return rebuild(examples=[*earlier, *(example | {"criterion": criterion} for example in examples)])


def teach(store: Store, check: Check, judge: Callee | None, most: int) -> Any:
    """The judge with disagreements as worked examples. The store remembers which labels it must not be scored on."""
    examples = worked_examples(check, most)
    if not (taught := judge and remade(judge, check.metric, examples=examples)):
        raise InputError(
            f"Worked examples need the judge() that scores {check.metric.name}. Give it to calibrate() as judge=."
        )
    callee = as_grader(taught)
    shown = sorted(_shown_to(callee, check.sample))
    record(store, check.sample, fingerprint=callee.fingerprint, tuned=spent_cases(check), examples=shown)
    taught.examples = examples
    return taught


@dataclass
class Rank:
    """`p_value` tests a judge's errors against those of the first."""

    name: str
    figures: Figures
    cost_per_1000: float | None
    unscored: int
    p_value: float | None = None


def rank(bench: Bench, judges: dict[str, Callee | Metric]) -> list[Rank]:
    """Best kappa first, on the labels that every one of them scored and that none was tuned on."""
    checks: dict[str, Check] = {}
    costs = {}
    for name, judge in judges.items():
        sample, costs[name] = bench.sample(judge) if isinstance(judge, Callee) else bench.sample(metric=judge)
        # People's scores must mean the same for all, so they pass at the first judge's mark.
        if checks and same_scale(sample.metric.scale, bench.metric.scale):
            sample.people_mark = next(iter(checks.values())).sample.people_mark
        checks[name] = Check(sample)
    keys = {name: [item.key for item in check.items] for name, check in checks.items()}
    shared = set.intersection(*({keys[name][row] for row in c.counted.nonzero()[0]} for name, c in checks.items()))
    if not shared:
        sizes = ", ".join(f"{name} has {count(c.counted.sum(), 'label')}" for name, c in checks.items())
        raise InputError(f"No label can score all these judges: {sizes}. Each needs a pass mark and scores.")
    ranks, right = [], {}
    for name, check in checks.items():
        check.counted &= [key in shared for key in keys[name]]
        check.sampled &= check.counted | check.tied
        agrees = check.pairs.people == check.pairs.judge
        right[name] = {keys[name][row] for row in (agrees & check.counted).nonzero()[0]}
        cost = costs[name]
        ranks.append(Rank(name, check.judged(brief=True).figures, cost and cost * 1000, int((~check.graded).sum())))
    ranks.sort(key=lambda rank: (-(rank.figures.kappa or 0), rank.cost_per_1000 is None, rank.cost_per_1000))
    for other in ranks[1:]:
        best, its = right[ranks[0].name], right[other.name]
        other.p_value = mcnemar(len(best - its), len(its - best))
    return ranks

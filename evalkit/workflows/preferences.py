"""Has a judge choose between two runs' answers to each case, in both orders. It calls no target and stores no run."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import orjson

from evalkit.engine.callees import as_grader
from evalkit.engine.driving import drive
from evalkit.engine.loop import RunLoop
from evalkit.errors import InputError
from evalkit.graders.asking import Unreadable
from evalkit.graders.preference import instructions, prefer, questions
from evalkit.llm import Model, as_model
from evalkit.records import Case, Metric, Score, Spec, as_text, described
from evalkit.redaction import remember_environment
from evalkit.stats.intervals import win_rate
from evalkit.store.folder import Store
from evalkit.store.ledger import Ledger
from evalkit.store.results import Results, RunInfo
from evalkit.store.tables import Row, output_of
from evalkit.workflows.running import Options

_POINTS = {"candidate": 1.0, "tie": 0.5, "baseline": 0.0}
_OWN_FAILURES = ("crash", "timeout")


@dataclass(frozen=True)
class Duel:
    """One case. `score` is the candidate's, from 0 to 1, and `flipped` says that the two orders disagreed."""

    case_id: str
    category: str | None
    outcome: str  # win, tie, loss or unscored
    score: float | None
    flipped: bool | None
    reason: str | None
    input: str
    baseline: str | None
    candidate: str | None
    details: Any


@dataclass(frozen=True)
class Preferences:
    baseline: RunInfo
    candidate: RunInfo
    model: str
    duels: list[Duel]
    left_out: int  # cases that only one run has, or whose input differs
    alike: int  # cases with the same answer in both runs, which no judge was asked about
    counts: dict[str, int]
    flips: int
    judged: int  # cases with a verdict in both orders
    win_rate: float | None
    interval: tuple[float, float] | None
    cost_usd: float | None
    replayed: int  # cases answered wholly from the cache


def _first_trials(results: Results) -> dict[str, Row]:
    return {row["case_id"]: row for row in reversed(results.outputs.to_pylist())}


def _answer(row: Row, with_context: bool) -> Any:
    """What the judge sees of an answer. An agent's may be all in its tool calls."""
    output = output_of(row)
    parts = {"tool_calls": output.tool_calls, "retrieved_context": output.context if with_context else None}
    parts = {name: part for name, part in parts.items() if part}
    return {"answer": output.value, **parts} if parts else output.value


def _without_judge(old: Row, new: Row) -> Row:
    """Like answers tie. An application that crashed loses to one that answered: leaving it out would flatter it."""
    if old["status"] == new["status"] == "ok":
        return {"value": 0.5, "reason": "The two answers are the same."}
    name, failed, other = ("candidate", new, old) if new["status"] != "ok" else ("baseline", old, new)
    decided = other["status"] == "ok" and failed["error_kind"] in _OWN_FAILURES
    reason = f"The {name} gave no answer: {failed['error']}"
    return {"value": float(failed is old) if decided else None, "reason": reason}


async def _both_orders(model: Model, brief: str, case: Case, answers: dict[str, Any]) -> Score:
    orders = [("baseline", "candidate"), ("candidate", "baseline")]
    asks = [prefer(model, brief, case, answers[first], answers[second]) for first, second in orders]
    verdicts: list[Any] = await asyncio.gather(*asks, return_exceptions=True)
    for verdict in verdicts:
        if isinstance(verdict, BaseException) and not isinstance(verdict, Unreadable):
            raise verdict
    winners, reasons = {}, []
    for (first, second), verdict in zip(orders, verdicts, strict=True):
        if isinstance(verdict, Unreadable):
            return verdict.as_score()
        place, why = verdict
        winner = winners[f"{first}_first"] = {"first": first, "second": second, "tie": "tie"}[place]
        reasons.append(f"With the {first} first, {'a tie' if winner == 'tie' else f'the {winner} wins'}. {why}")
    return Score(fmean(_POINTS[winner] for winner in winners.values()), reason="\n".join(reasons), details=winners)


def _duel(case: Case, old: Row, new: Row, row: Row) -> Duel:
    score, details = row.get("value"), orjson.loads(row.get("details") or "{}")
    outcome = "unscored" if score is None else "win" if score > 0.5 else "loss" if score < 0.5 else "tie"
    flipped = details["baseline_first"] != details["candidate_first"] if "baseline_first" in details else None
    texts = as_text(case.input), old["output"], new["output"]
    return Duel(case.id, case.category, outcome, score, flipped, row["reason"], *texts, details)


def judge_pairs(
    store: Store, baseline: Results, candidate: Results, model: Any, criteria: Any, options: Options
) -> Preferences:
    model = as_model(model)
    prompt = instructions(criteria)
    olds, news = _first_trials(baseline), _first_trials(candidate)
    shared = [
        case
        for case in candidate.cases.values()
        if case.id in olds and case.id in news and olds[case.id]["input_hash"] == news[case.id]["input_hash"]
    ]
    if not shared:
        raise InputError(
            f"The runs {baseline.info.name} and {candidate.info.name} share no case with the same id and input. "
            "Run both on the same set."
        )

    grounded = "groundedness" in questions(criteria)
    pairs = {
        case.id: {"baseline": _answer(olds[case.id], grounded), "candidate": _answer(news[case.id], grounded)}
        for case in shared
        if olds[case.id]["status"] == news[case.id]["status"] == "ok"
    }
    differing = [case for case in shared if (pair := pairs.get(case.id)) and len({*map(as_text, pair.values())}) > 1]

    async def both_orders(case: Case) -> Score:
        return await _both_orders(model, prompt, case, pairs[case.id])

    model.check()
    remember_environment()
    spec = Spec("pairwise", {"prompt": prompt}, (Metric("pairwise", "model", (0, 1)),), "paced")
    ledger = Ledger()
    ledger.outputs = {(case.id, 0): news[case.id] for case in differing}
    grader = as_grader(described(both_orders, "pairwise", spec))
    loop = RunLoop(options.plan(store, [(case, 0) for case in differing], None, [grader]), ledger)
    drive(loop, f"{candidate.info.name} against {baseline.info.name}", options.progress)
    if loop.failure:
        raise loop.failure
    unreached = {"reason": f"The judge stopped before this case, as {loop.stop_reason}."}
    rows = {case_id: scores[0] for (case_id, _, _), scores in ledger.scores.items()}
    duels = []
    for case in shared:
        old, new = olds[case.id], news[case.id]
        row = rows.get(case.id, unreached) if (case.id, 0) in ledger.outputs else _without_judge(old, new)
        duels.append(_duel(case, old, new, row))
    rate, low, high = win_rate([duel.score for duel in duels if duel.score is not None])
    costs = [row["cost_usd"] for row in rows.values() if "cost_usd" in row]
    return Preferences(
        baseline.info,
        candidate.info,
        model.name,
        duels,
        left_out=len(baseline.cases.keys() | candidate.cases.keys()) - len(shared),
        alike=len(pairs) - len(differing),
        counts={kind: sum(duel.outcome == kind for duel in duels) for kind in ("win", "tie", "loss", "unscored")},
        flips=sum(bool(duel.flipped) for duel in duels),
        judged=sum(duel.flipped is not None for duel in duels),
        win_rate=None if low is None else rate,
        interval=None if low is None or high is None else (low, high),
        cost_usd=None if None in costs else sum(costs),
        replayed=sum(bool(row.get("replayed")) for row in rows.values()),
    )

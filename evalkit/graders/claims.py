"""Faithfulness: a model marks each of an answer's claims against the context, and code does the sum."""

from __future__ import annotations

import functools
from statistics import fmean
from typing import Any

from evalkit.graders.asking import GROUND_RULES, Unreadable, ask, member, one_of, reason_in, strict_object
from evalkit.graders.declaring import Grader, checked_mark
from evalkit.graders.judging import PASS_SHARE
from evalkit.llm import as_model
from evalkit.records import Case, Metric, Score, Spec, described

CREDIT = {"unsupported": 0.0, "partly": 0.5, "supported": 1.0}
RUBRIC = (
    "Split the output into its factual claims, each a short sentence that stands alone. Greetings, questions and "
    "admissions of not knowing are not claims. Mark each claim by the context alone, not by what you know: "
    '"supported" if the context states it or plainly implies it, "partly" if the context backs only some of it, '
    '"unsupported" if the context contradicts it or is silent.'
)
INSTRUCTIONS = (
    f"{RUBRIC}\n\n{GROUND_RULES}\n\nReply with this JSON alone, with an empty list if there is no claim:\n"
    '{"claims": [{"claim": "<the claim>", "reason": "<a sentence>", "verdict": "<supported, partly or unsupported>"}]}'
)
_TEXT = {"type": "string"}
_CLAIM = strict_object(claim=_TEXT, reason=_TEXT, verdict={**_TEXT, "enum": list(reversed(CREDIT))})
SCHEMA = strict_object(claims={"type": "array", "items": _CLAIM})


def _read(reply: Any) -> list[dict[str, str]]:
    entries = member(reply, "claims")
    if not isinstance(entries, list) or not all(isinstance(member(entry, "claim"), str) for entry in entries):
        raise Unreadable("the judge gave no list of claims")
    return [
        {
            "claim": member(entry, "claim"),
            "verdict": one_of(entry, "verdict", tuple(CREDIT)),
            "reason": reason_in(entry),
        }
        for entry in entries
    ]


def _summary(claims: list[dict[str, str]]) -> str:
    lines = [f"{sum(c['verdict'] == 'supported' for c in claims)} of {len(claims)} claims are supported."]
    for claim in sorted(claims, key=lambda claim: CREDIT[claim["verdict"]]):
        why = f" ({claim['reason']})" if claim["reason"] and claim["verdict"] != "supported" else ""
        lines.append(f"[{claim['verdict']}] {claim['claim']}{why}")
    return "\n".join(lines)


def faithfulness(*, model: Any, pass_at: float = PASS_SHARE, name: str = "faithfulness") -> Grader:
    """The share of the output's claims that the context supports. A partly supported claim counts half.

    The context is what the target retrieved, else the case's. An output that claims nothing is skipped.
    """
    model = as_model(model)

    async def grade(case: Case, output: Any, context: Any = None) -> Score:
        if context is None:
            return Score.skipped("there is no context")
        try:
            material = {"input": case.input, "context": context, "output": "" if output is None else output}
            claims = await ask(model, INSTRUCTIONS, material, SCHEMA, _read)
        except Unreadable as error:
            return error.as_score()
        if not claims:
            return Score.skipped("the output makes no claim")
        return Score(fmean(CREDIT[c["verdict"]] for c in claims), reason=_summary(claims), details={"claims": claims})

    metric = Metric(name, "model", (0, 1), checked_mark(pass_at, (0, 1)), rubric=RUBRIC, model=model.name)
    config = {"model": model.identity, "prompt": INSTRUCTIONS, "pass_at": metric.pass_at}
    parts = {"rebuild": functools.partial(faithfulness, model=model, pass_at=pass_at, name=name)}
    return described(grade, name, Spec("faithfulness", config, (metric,), "paced", model.check, parts=parts))

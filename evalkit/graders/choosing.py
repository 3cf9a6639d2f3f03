"""Picks graders from what a set's cases carry."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Iterable
from typing import Any

from evalkit.errors import InputError
from evalkit.graders.declaring import Grader, is_async
from evalkit.graders.judging import judge
from evalkit.graders.naming import MAKERS
from evalkit.graders.reading import as_list, from_cell, shown
from evalkit.graders.rubrics import PER_CASE, RUBRICS
from evalkit.records import Case, Score

_BY_FIELD = {
    "expected_terms": "contains",
    "must_not_contain": "excludes",
    "pattern": "regex",
    "schema": "json_schema",
    "expected_tools": "tool_calls",
}
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3000-\u9fff]")
_GIVE_A_JUDGE = 'judge_model="gpt-4o" in Python, or --judge-model MODEL on the command line'


def _reference_kind(expected: Any) -> str | None:
    """What can grade an expected answer: fields, exact (a label or a number), contains_expected (a phrase), prose."""
    answers = as_list(expected)
    if not answers:
        return None
    if all(isinstance(answer, dict) and answer for answer in answers):
        return "fields"
    texts = [answer.strip() for answer in answers if isinstance(answer, str)]
    sizes = [len(text.split()) + len(_UNSPACED.findall(text)) // 3 for text in texts]
    if max(sizes, default=0) <= 1:
        return "exact"
    sentences = [size > 3 or (size > 1 and text[-1] in ".!?。") for size, text in zip(sizes, texts, strict=True)]
    return "prose" if all(sentences) else "contains_expected"


def _needs(case: Case, judged: bool) -> set[str]:
    """The code graders that suit a case, and the criteria that it needs a judge for."""
    carried = case.metadata
    needs = {name for field, name in _BY_FIELD.items() if carried.get(field) not in (None, "", [])}
    if carried.get("expected_tools") == []:
        needs.add("tool_calls")
    kind = _reference_kind(case.expected)
    if kind == "prose" or (judged and kind == "contains_expected"):
        needs.add("correctness")
    elif kind == "fields" or (kind and "contains" not in needs):  # terms say that other words are welcome
        needs.add(kind)
    needs.update(name for name in RUBRICS if carried.get(f"min_{name}") is not None)
    if rubric := from_cell(carried.get("rubric")):
        criteria = rubric if isinstance(rubric, dict) else [PER_CASE]
        needs.update(name if name in RUBRICS else PER_CASE for name in criteria)
    if case.is_safety:
        needs.add("safety")
    return needs or ({"correctness"} if judged else set())


def _only(inner: Grader, need: str, judged: bool) -> Grader:
    """The grader, skipping the cases that do not call for it. The scores that it does give are unchanged."""
    signature = inspect.signature(inner)
    skipped = Score.skipped("other graders suit this case better")

    def grade(case: Case, **given: Any) -> Any:
        given |= {"case": case} if "case" in signature.parameters else {}
        return inner(**given) if need in _needs(case, judged) else skipped

    async def grade_async(case: Case, **given: Any) -> Any:
        return skipped if (pending := grade(case, **given)) is skipped else await pending

    outer: Any = functools.wraps(inner)(grade_async if is_async(inner) else grade)
    case = inspect.Parameter("case", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    outer.__signature__ = signature.replace(parameters=list({"case": case, **signature.parameters}.values()))
    return outer


def choose(cases: Iterable[Case], *, model: Any = None) -> list[Grader]:
    """Graders for what the cases carry. In a mixed set, each case is graded only by those that suit it."""
    judged = model is not None
    needs = [(case, _needs(case, judged)) for case in cases]
    stranded = [case for case, need in needs if need and need.isdisjoint(MAKERS)]
    if stranded and not judged:
        case = stranded[0]
        why = f"has a prose reference, {shown(case.expected, 50)}" if case.expected else "has nothing for code to check"
        more = f" So do {len(stranded) - 1} more." if len(stranded) > 1 else ""
        raise InputError(
            f"Case {case.id} {why}, and needs a judge.{more} Give one: {_GIVE_A_JUDGE}. "
            "Or add expected_terms to such cases, or name the graders yourself."
        )
    wanted = set().union(*(need for _, need in needs))
    chosen = {name: maker() for name, maker in MAKERS.items() if name in wanted}
    if judged:
        chosen |= {c: judge(c, model=model, safety=False, name=c) for c in [*RUBRICS, PER_CASE] if c in wanted}
    return [
        made if name in _BY_FIELD.values() or all(name in need for _, need in needs) else _only(made, name, judged)
        for name, made in chosen.items()
    ]

"""Picks graders from what a set's cases carry, or by the names that a command line or evalkit.toml gives."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from evalkit.errors import InputError, suggest
from evalkit.fingerprints import import_function
from evalkit.graders.claims import faithfulness
from evalkit.graders.declaring import Grader, grader, is_async
from evalkit.graders.judging import judge
from evalkit.graders.limits import max_cost, max_latency
from evalkit.graders.reading import MISSING, as_list, from_cell, parse, shown
from evalkit.graders.rubrics import PER_CASE, RUBRICS
from evalkit.graders.structure import fields, json_schema, tool_calls
from evalkit.graders.text import contains, contains_expected, exact, excludes, numeric, regex
from evalkit.graders.vectors import similarity
from evalkit.graders.voting import panel
from evalkit.records import Case, Score

_CODE = [exact, contains, contains_expected, excludes, regex, numeric, fields, json_schema, tool_calls]
MAKERS: dict[str, Callable[..., Grader]] = {
    maker.__name__: maker  # type: ignore[misc]
    for maker in [*_CODE, max_latency, max_cost, similarity, judge, faithfulness, panel]
}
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
    needs.update(
        key[4:] for key in carried if key.startswith("min_") and key[4:] in RUBRICS and carried[key] is not None
    )
    if rubric := from_cell(carried.get("rubric")):
        needs.update(
            (key if key in RUBRICS else PER_CASE for key in rubric) if isinstance(rubric, dict) else [PER_CASE]
        )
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
        why = (
            f"has a prose reference, {shown(case.expected, 50)}"
            if case.expected
            else "carries nothing for code to check"
        )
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


def _as_table(text: str) -> dict[str, Any]:
    kind, _, argument = text.strip().partition(":")
    if kind.split(",")[0] in (*RUBRICS, PER_CASE) and not argument:
        kind, argument = "judge", kind
    if kind not in MAKERS or not argument:
        return {"type": text.strip()}
    first = next(iter(inspect.signature(MAKERS[kind]).parameters.values()))
    if first.kind is first.KEYWORD_ONLY and first.name != "model":
        raise InputError(
            f"The grader {kind} takes nothing after a colon. Write {kind}, or give its options in a table."
        )
    value: Any = argument
    if kind in ("judge", "contains", "excludes", "fields", "tool_calls"):
        value = [item.strip() for item in argument.split(",")]
    elif kind in ("numeric", "max_latency", "max_cost") and (number := parse(argument.strip())) is not MISSING:
        value = number
    return {"type": kind, first.name: value}


def by_name(text_or_table: str | Mapping[str, Any], *, model: Any = None) -> Grader:
    """The grader that "exact", "regex:PATTERN", "judge:correctness,clarity", "clarity" or "module:function" names.

    A table such as {"type": "numeric", "tolerance": 0.1} can set every option. `model` is the default judge.
    """
    if not isinstance(text_or_table, str | Mapping):
        raise InputError(f'{text_or_table!r} does not name a grader. Write a name, such as "exact", or a table.')
    options = _as_table(text_or_table) if isinstance(text_or_table, str) else dict(text_or_table)
    kind = str(options.pop("type", ""))
    if kind in (*RUBRICS, PER_CASE):
        kind, options = "judge", {"criteria": kind, **options}
    if ":" in kind:
        function = import_function(kind)
        if not options:
            return function
        maker: Callable[..., Grader] = functools.partial(grader, function)
    elif not (maker := MAKERS.get(kind.removeprefix("lexical_"))):  # type: ignore[assignment]
        raise InputError(
            f"There is no grader {kind!r}.{suggest(kind, [*MAKERS, *RUBRICS])} Choose from {', '.join(MAKERS)}, a "
            'criterion such as correctness, or your own as module:function. A table names it as its "type".'
        )
    if kind in ("judge", "faithfulness") and options.setdefault("model", model) is None:
        raise InputError(
            f"The grader {kind} needs a model. Give --judge-model MODEL, or a model in the grader's table."
        )
    if kind == "panel":
        options["judges"] = [by_name(entry, model=model) for entry in as_list(options.get("judges"))]
    try:
        inspect.signature(maker).bind(**options)
    except TypeError as error:
        known = ", ".join(inspect.signature(maker).parameters)
        raise InputError(f"The grader {kind} cannot be made: {error}. Its options are {known}.") from None
    return maker(**options)

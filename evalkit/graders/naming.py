"""Makes a grader from the name or the table that a command line or evalkit.toml gives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from evalkit.errors import InputError, suggest
from evalkit.graders.claims import faithfulness
from evalkit.graders.declaring import Grader, grader
from evalkit.graders.judging import judge
from evalkit.graders.limits import max_cost, max_latency
from evalkit.graders.numbers import numeric
from evalkit.graders.reading import MISSING, as_list, parse
from evalkit.graders.rubrics import PER_CASE, RUBRICS
from evalkit.graders.structure import fields, json_schema, tool_calls
from evalkit.graders.text import contains, contains_expected, exact, excludes, regex
from evalkit.graders.vectors import similarity
from evalkit.graders.voting import panel
from evalkit.importing import import_function

_CODE = [exact, contains, contains_expected, excludes, regex, numeric, fields, json_schema, tool_calls]
MAKERS: dict[str, Callable[..., Grader]] = {
    maker.__name__: maker  # type: ignore[misc]
    for maker in [*_CODE, max_latency, max_cost, similarity, judge, faithfulness, panel]
}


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
        named = text_or_table if isinstance(text_or_table, str) else text_or_table["type"]
        raise InputError(
            f"The grader {named} needs a model. Set judge_model in evalkit.toml or in Python, "
            "or give --judge-model MODEL."
        )
    if kind == "panel":
        options["judges"] = [by_name(entry, model=model) for entry in as_list(options.get("judges"))]
    try:
        inspect.signature(maker).bind(**options)
    except TypeError as error:
        known = ", ".join(inspect.signature(maker).parameters)
        raise InputError(f"The grader {kind} cannot be made: {error}. Its options are {known}.") from None
    return maker(**options)

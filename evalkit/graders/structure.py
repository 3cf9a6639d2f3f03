"""Graders of JSON outputs and of an agent's tool calls."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalkit.errors import InputError
from evalkit.graders.declaring import Grader, code_grader
from evalkit.graders.reading import MISSING, as_list, from_cell, json_in, parse, same, shown
from evalkit.records import Case, Score, as_text

Call = tuple[str, Any]
_ARGUMENT_KEYS = ("arguments", "args", "input", "input_parameters", "parameters")


def _compare(expected: Any, actual: Any, path: str, normalize: bool) -> Iterator[tuple[str, str | None]]:
    """Each expected field's path, with what is wrong with it or None. Fields that nobody expects are ignored."""
    if isinstance(expected, dict) and expected:
        members = actual if isinstance(actual, dict) else {}
        for key, value in expected.items():
            yield from _compare(value, members.get(str(key), MISSING), f"{path}.{key}" if path else str(key), normalize)
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        # A list is one field, so that its length cannot change the field's weight.
        items = (_compare(item, actual[i], f"{path}[{i}]", normalize) for i, item in enumerate(expected))
        yield path, "; ".join(fault for item in items for _, fault in item if fault) or None
    elif actual is MISSING:
        yield path, f"{path}: expected {shown(expected)}, but it is missing"
    elif same(expected, actual, normalize):
        yield path, None
    else:
        yield path, f"{path}: expected {shown(expected)}, got {shown(actual)}"


def fields(only: Any = None, *, normalize: bool = True, pass_at: float = 1, name: str | None = None) -> Grader:
    """The share of the expected object's fields, nested ones too, that the output's JSON gets right.

    `only` lists the fields to check, as in `["type", "customer.id"]`. Text is compared whatever its case and spacing,
    unless `normalize=False`.
    """
    prefixes = tuple(f"{field}." for field in as_list(only)) or ("",)

    def grade(output: Any, expected: Any) -> Score:
        actual = json_in(output)
        scores = []
        for answer in (answer for answer in as_list(expected) if isinstance(answer, dict) and answer):
            faults = [
                fault for path, fault in _compare(answer, actual, "", normalize) if f"{path}.".startswith(prefixes)
            ]
            if faults:
                scores.append((faults.count(None) / len(faults), "; ".join(filter(None, faults))))
        if not scores:
            wanted = " or ".join(map(str, as_list(only))) or "fields to check"
            return Score.skipped(f"the case's expected answer has no {wanted}")
        if not isinstance(actual, dict):
            records = from_cell(expected)  # a list of objects may also be the answer itself
            if isinstance(actual, list) and isinstance(records, list):
                _, fault = next(_compare(records, actual, "output", normalize))
                return Score(float(not fault), reason=fault)
            return Score(0.0, reason=f"no JSON object in {shown(output)}")
        share, reason = max(scores)
        return Score(share, reason=reason or None)

    return code_grader(grade, "fields", name, share=pass_at, only=only, normalize=normalize)


@functools.lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    import jsonschema
    import referencing

    schema = parse(text)
    if not isinstance(schema, dict | bool):
        raise InputError(f"The schema {shown(text)} is not a JSON object. Give a JSON Schema, such as {{}}.")
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InputError(f"The schema is not valid at {error.json_path}: {error.message}. Correct it.") from None
    # With a registry of its own, the validator downloads no $ref.
    return kind(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)


def _schema_text(schema: Any) -> str:
    if hasattr(schema, "model_json_schema"):
        return as_text(schema.model_json_schema())
    if isinstance(schema, Path) or (isinstance(schema, str) and not schema.lstrip().startswith("{")):
        try:
            return Path(schema).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read the schema {schema}: {error}. Give a UTF-8 JSON file or a dict.") from None
    return as_text(schema)


def json_schema(schema: Any = None, *, name: str | None = None) -> Grader:
    """Whether the output's JSON fits `schema` (a dict, a file or a pydantic class), else the case's `schema`."""
    from referencing.exceptions import Unresolvable

    fixed = None if schema is None else _validator(_schema_text(schema))

    def grade(output: Any, case: Case) -> Score:
        if fixed is None and case.metadata.get("schema") is None:
            return Score.skipped("the case has no schema")
        validator = fixed or _validator(as_text(case.metadata["schema"]))
        if (actual := json_in(output)) is MISSING:
            return Score(False, reason=f"no valid JSON in {shown(output)}")
        try:
            faults = [f"{e.json_path}: {e.message[:200]}" for e in validator.iter_errors(actual)]
        except Unresolvable as error:
            return Score.error(f"the schema refers to {error.ref}, which is not part of it; copy that under $defs")
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        return Score(not faults, reason="; ".join(faults[:3]) + more or None)

    return code_grader(grade, "json_schema", name, schema=fixed and fixed.schema)


def _as_call(call: Any) -> Call:
    """The name and arguments of a call, in OpenAI's, Anthropic's or LangChain's shape, or of a bare name."""
    call = call.model_dump() if hasattr(call, "model_dump") else call
    if isinstance(call, str):
        return call, None
    call = call.get("function") or call if isinstance(call, dict) else call
    if not isinstance(call, dict) or not call.get("name"):
        raise InputError(f'{shown(call)} is not a tool call. Write it as {{"name": ..., "arguments": {{...}}}}.')
    return call["name"], from_cell(next((call[key] for key in _ARGUMENT_KEYS if call.get(key) is not None), None))


def _argument_faults(wanted: Call, made: Call, normalize: bool) -> list[str]:
    return [fault for _, fault in _compare(wanted[1], made[1], wanted[0], normalize) if fault] if wanted[1] else []


def _pair_up(fits: list[list[int]]) -> dict[int, int]:
    """The most pairs of a call that was made and an expected one that it fits, each used once."""
    pairs: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for made in sorted(fits[wanted], key=pairs.__contains__):
            if made not in tried:
                tried.add(made)
                if made not in pairs or place(pairs[made], tried):
                    pairs[made] = wanted
                    return True
        return False

    for wanted in range(len(fits)):
        place(wanted, set())
    return pairs


def _in_order(fits: list[list[int]]) -> bool:
    last: int | None = -1
    for places in fits:
        last = next((place for place in places if last is not None and place > last), None)
    return last is not None


def tool_calls(
    expected: Any = None,
    *,
    ordered: bool = False,
    allow_extra: bool = False,
    normalize: bool = True,
    name: str | None = None,
) -> Grader:
    """Whether the target made the calls in `expected`, else in the case's `expected_tools`, and no others.

    A call is a name, or a name with the arguments to check. An empty list means that no tool may be called.
    """

    def grade(case: Case, tool_calls: Any = None) -> Score:
        listed = case.metadata.get("expected_tools") if expected is None else expected
        if listed is None:
            return Score.skipped("the case has no expected_tools")
        wanted, made = [_as_call(call) for call in as_list(listed)], [_as_call(call) for call in as_list(tool_calls)]
        fits = [
            [i for i, m in enumerate(made) if m[0] == w[0] and not _argument_faults(w, m, normalize)] for w in wanted
        ]
        pairs = _pair_up(fits)
        spare = [call for i, call in enumerate(made) if i not in pairs]
        faults = []
        for call in (call for i, call in enumerate(wanted) if i not in pairs.values()):
            if near := next((other for other in spare if other[0] == call[0]), None):
                spare.remove(near)
                faults += _argument_faults(call, near, normalize)
            else:
                faults.append(f"a call to {call[0]} is missing")
        if not allow_extra:
            faults += [f"unexpected call to {call[0]}" for call in spare]
        if ordered and not faults and not _in_order(fits):
            faults.append(f"expected the order {', '.join(c[0] for c in wanted)}, got {', '.join(c[0] for c in made)}")
        return Score(not faults, reason="; ".join(faults) or None)

    config = {"expected": expected, "ordered": ordered, "allow_extra": allow_extra, "normalize": normalize}
    return code_grader(grade, "tool_calls", name, **config)

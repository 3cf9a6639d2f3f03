"""Targets and graders are plain functions. This reads, once, what each asks for and how it is to be called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from evalkit.errors import InputError, suggest
from evalkit.fingerprints import function_fingerprint
from evalkit.records import Case, Metric, Spec, spec_of

GRADER_FIELDS = ("input", "output", "expected", "context", "case", "metadata", "tool_calls", "latency_s", "cost_usd")
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
Given = list[tuple[inspect.Parameter, str]]  # each parameter that gets a field, and which


@dataclass(frozen=True)
class Callee:
    """`positional` lists the fields that go by position, `named` maps parameters to the fields that go by name."""

    function: Callable[..., Any]
    name: str
    spec: Spec
    fingerprint: str
    is_async: bool
    positional: tuple[str, ...]
    named: dict[str, str]
    required: frozenset[str]

    def metric(self, metric: Metric) -> Metric:
        """The metric as it is stored: with the ruler that measured it."""
        reads = self.spec.mode == "plain" and bool({"case", "metadata"} & {*self.positional, *self.named})
        return replace(metric, grader=self.name, fingerprint=self.fingerprint, reads_metadata=reads)

    def arguments(self, fields: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        if self.spec.mode == "plain":  # a user's function may edit what it gets, such as a list of messages
            fields = {name: _copy(fields[name]) for name in (*self.positional, *self.named.values())}
        return [fields[name] for name in self.positional], {key: fields[name] for key, name in self.named.items()}

    def check(self) -> None:
        if self.spec.check:
            self.spec.check()


def _copy(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, Case):
        parts = (value.input, value.expected, value.context, value.category, value.metadata)
        return Case(value.id, *map(_copy, parts))
    return list(map(_copy, value)) if isinstance(value, list) else value


def _name(function: Any) -> str:
    name = getattr(function, "__name__", None) or getattr(getattr(function, "func", None), "__name__", None)
    return (name or type(function).__name__).strip("<>")


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # some functions written in C do not say
        return [inspect.Parameter("value", inspect.Parameter.POSITIONAL_ONLY)]


def _callee(function: Any, given: Given, fingerprint: str) -> Callee:
    return Callee(
        function,
        _name(function),
        spec_of(function) or Spec("function"),
        fingerprint,
        is_async=inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__),
        positional=tuple(field for p, field in given if p.kind in _BY_POSITION),
        named={p.name: field for p, field in given if p.kind not in _BY_POSITION},
        required=frozenset(field for p, field in given if p.default is p.empty),
    )


def _unfilled(function: Any, given: Given) -> list[str]:
    names = {parameter.name for parameter, _ in given}
    needed = [p for p in _parameters(function) if p.default is p.empty and p.kind not in _VARIADIC]
    return [parameter.name for parameter in needed if parameter.name not in names]


def as_target(function: Any) -> Callee:
    if not callable(function):
        raise InputError(
            f"The target must be a function, not {function!r:.60}. Wrap a model's name in chat(...), "
            "a command in shell(...) or an address in http(...)."
        )
    parameters = [p for p in _parameters(function) if p.kind is not p.VAR_KEYWORD]
    given = [(p, p.name) for p in parameters if p.name in ("input", "case", "context")]
    asked = {field for _, field in given}
    other = next((p for p in parameters if p.name not in asked), None)
    # Beside `case`, a parameter with a default is a setting of the function and not its input.
    if other and "input" not in asked and (other.default is other.empty or "case" not in asked):
        if other is parameters[0] and other.kind is other.POSITIONAL_OR_KEYWORD:
            other = other.replace(kind=other.POSITIONAL_ONLY)  # a decorator's wrapper may not know the name
        given = [(other, "input"), *given]
    if unfilled := _unfilled(function, given):
        raise InputError(
            f"The target {_name(function)} needs {unfilled[0]!r}, but a target gets only the input, `case` and "
            "`context`. Give that parameter a default, or read it from `case`."
        )
    if not given:
        raise InputError(f"The target {_name(function)} takes no input. Give it one parameter, such as `question`.")
    return _callee(function, given, function_fingerprint(function, containers=False))


def as_grader(function: Any) -> Callee:
    if not callable(function):
        raise InputError(f"A grader must be a function, such as exact() or your own, not {function!r:.60}.")
    if str(getattr(function, "__module__", "")).startswith("evalkit.graders") and not spec_of(function):
        raise InputError(f"Call {_name(function)} to make the grader: write {_name(function)}(), with brackets.")
    parameters = _parameters(function)
    given = [(p, p.name) for p in parameters if p.name in GRADER_FIELDS and p.kind not in _VARIADIC]
    if unfilled := _unfilled(function, given):
        raise InputError(
            f"The grader {_name(function)} asks for {unfilled[0]!r}.{suggest(unfilled[0], GRADER_FIELDS)} "
            f"A grader may ask for {', '.join(GRADER_FIELDS)}."
        )
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        rest = [name for name in GRADER_FIELDS if name not in {field for _, field in given}]
        given += [(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None), name) for name in rest]
    return _callee(function, given, function_fingerprint(function))


def as_graders(functions: Iterable[Any]) -> list[Callee]:
    """Two graders may not share a name or a metric, since one's scores would hide the other's."""
    graders: list[Callee] = []
    owners: dict[str, Callee] = {}
    for grader in map(as_grader, functions):
        if grader.name == "lambda":
            count = sum(other.name.startswith("lambda") for other in graders)
            grader = replace(grader, name=f"lambda_{count + 1}") if count else grader
        metrics = [metric.name for metric in grader.spec.metrics]
        if metrics and any(other.name == grader.name for other in graders):
            grader = replace(grader, name="+".join(metrics))
        for name in metrics or [grader.name]:
            if owners.setdefault(name, grader) is not grader:
                raise InputError(f"Two graders both give the metric {name!r}. Give one of them another with name=.")
        graders.append(grader)
    return graders

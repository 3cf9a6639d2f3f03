"""Gives a grading function its name, scale and pass mark."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from evalkit.errors import InputError
from evalkit.fingerprints import function_fingerprint
from evalkit.records import Metric, Score, Spec, described

Grader = Callable[..., Any]


def code_grader(grade: Grader, kind: str, name: str | None, *, share: float | None = None, **config: Any) -> Grader:
    """Declare a quick built-in. It gives a verdict, or, when `share` is a pass mark, a share from 0 to 1."""
    pass_at = 1.0 if share is None else checked_mark(share, (0, 1))
    metric = Metric(name or kind, scale=(0, 1), pass_at=pass_at, binary=share is None)
    return described(grade, metric.name, Spec(kind, {**config, "pass_at": pass_at}, (metric,), "inline"))


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and (isinstance(value, int) or math.isfinite(value))


def checked_scale(scale: Any) -> tuple[float, float]:
    if not (isinstance(scale, list | tuple) and len(scale) == 2 and all(map(is_number, scale)) and scale[0] < scale[1]):
        raise InputError(f"scale={scale!r} is not a scale. Give the lowest and the highest score, as in scale=(1, 5).")
    return float(scale[0]), float(scale[1])


def checked_mark(pass_at: Any, scale: tuple[float, float] | None) -> float:
    if not is_number(pass_at):
        raise InputError(f"pass_at={pass_at!r} is not a number. Give the score that is just enough to pass.")
    if scale and not scale[0] <= pass_at <= scale[1]:
        raise InputError(f"pass_at={pass_at} is off the scale. Give a score from {scale[0]:g} to {scale[1]:g}.")
    return float(pass_at)


def checked_amount(value: Any, argument: str) -> float:
    if not is_number(value) or value < 0:
        raise InputError(f"{argument}={value!r} cannot be used. Give a number that is 0 or more.")
    return float(value)


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def grader(
    function: Grader | None = None,
    *,
    name: str | None = None,
    scale: tuple[float, float] | None = None,
    pass_at: float | None = None,
    lower_is_better: bool = False,
) -> Grader:
    """Give your own grading function a scale and a pass mark. The function itself is left as it is.

    >>> @grader(pass_at=80, lower_is_better=True)
    ... def words(output):
    ...     return len(output.split())
    """
    if function is None:
        return functools.partial(grader, name=name, scale=scale, pass_at=pass_at, lower_is_better=lower_is_better)
    if not callable(function):
        raise InputError(f"grader() takes a function, not {function!r}. To name the metric, write grader(name=...).")
    scale = None if scale is None else checked_scale(scale)
    pass_at = None if pass_at is None else checked_mark(pass_at, scale)
    name = name or getattr(getattr(function, "func", function), "__name__", type(function).__name__)

    def one(result: Any) -> Any:
        if isinstance(result, Mapping):  # its scores would escape the scale and the pass mark
            return Score.error("grader() is for one metric. For a dict, leave it off and use Score(value, passed=).")
        return result

    def call(*arguments: Any, **named: Any) -> Any:
        return one(function(*arguments, **named))

    async def call_async(*arguments: Any, **named: Any) -> Any:
        return one(await function(*arguments, **named))

    metric = Metric(str(name).strip("<>"), scale=scale, pass_at=pass_at, lower_is_better=lower_is_better)
    fingerprint = functools.partial(function_fingerprint, function)  # taken at each run, as its settings may change
    config = {"function": fingerprint, "scale": scale, "pass_at": pass_at, "lower": lower_is_better}
    wrapper = functools.wraps(function)(call_async if is_async(function) else call)
    return described(wrapper, metric.name, Spec("function", config, (metric,)))

"""Graders: plain functions that turn an output into scores, by code or by asking a model."""

from evalkit.graders.choosing import choose
from evalkit.graders.claims import faithfulness
from evalkit.graders.declaring import grader
from evalkit.graders.judging import judge
from evalkit.graders.limits import max_cost, max_latency
from evalkit.graders.naming import by_name
from evalkit.graders.numbers import numeric
from evalkit.graders.structure import fields, json_schema, tool_calls
from evalkit.graders.text import contains, contains_expected, exact, excludes, regex
from evalkit.graders.vectors import similarity
from evalkit.graders.voting import panel

__all__ = [
    "by_name",
    "choose",
    "contains",
    "contains_expected",
    "exact",
    "excludes",
    "faithfulness",
    "fields",
    "grader",
    "json_schema",
    "judge",
    "max_cost",
    "max_latency",
    "numeric",
    "panel",
    "regex",
    "similarity",
    "tool_calls",
]

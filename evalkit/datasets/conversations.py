"""Recorded conversations end with the answer, which a target must never be given as part of its input."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from evalkit.datasets.cells import as_tools, is_blank, plain_name, unpack
from evalkit.datasets.names import CASE_NAMES, OUTPUT_NAMES, assign_roles
from evalkit.datasets.tables import Table
from evalkit.errors import InputError
from evalkit.records import as_text, is_conversation

Turn = dict[str, Any]
_COLUMNS = ("conversation", "user_input", "messages")  # Azure's, Ragas's and OpenAI's
_ROLES = {"human": "user", "ai": "assistant", "tool": "tool", "system": "system"}


def without_answers(table: Table, columns: Mapping[str, str] | None, *, recorded: bool) -> Table:
    """Cuts each conversation after the user's last turn, and gives what followed columns of its own.

    That is a reference in OpenAI's training files, unless the rows are `recorded` outputs. Elsewhere it is an output.
    """
    if not table.rows:
        return table
    roles = assign_roles(table.shapes(), OUTPUT_NAMES | CASE_NAMES if recorded else CASE_NAMES, columns, table.label)
    own_names = {role: column for column, role in roles.items()}
    for column in [column for column, role in roles.items() if role == "input" and plain_name(str(column)) in _COLUMNS]:
        is_reference = plain_name(column) == "messages" and not recorded
        fields = ("expected", "expected_tools", "retrieved") if is_reference else ("output", "tool_calls", "retrieved")
        names = [own_names.get(field, field) for field in fields]
        table = replace(table, rows=list(table.rows))
        for index, row in enumerate(table.rows):
            try:
                if turns := _messages(row.get(column)):
                    asked, answer = _cut(turns)
                    found = {name: part for name, part in zip(names, answer, strict=True) if part}
                    table.rows[index] = row | {column: asked} | {k: v for k, v in found.items() if is_blank(row.get(k))}
            except ValueError as error:
                raise InputError(f"{table.place(index)}: a tool call cannot be read. {error}.") from None
    return table


def _cut(turns: list[Turn]) -> tuple[list[Turn], tuple[Any, ...]]:
    """The turns that ask, and the answer's text, tool calls and context."""
    end = max((number for number, turn in enumerate(turns, 1) if turn["role"] == "user"), default=0)
    if not end or turns[-1]["role"] != "assistant":
        end = len(turns)
    asked = [{key: value for key, value in turn.items() if key != "context"} for turn in turns[:end]]
    calls = [call for turn in turns[end:] for call in as_tools(turn.get("tool_calls") or [])]
    last = turns[-1] if turns[end:] else {}
    return asked, (last.get("content"), calls, last.get("context"))


def _messages(cell: Any) -> list[Turn]:
    """The chat messages in a cell, or none."""
    turns: Any = unpack(cell)
    if isinstance(turns, dict):
        turns = turns.get("messages")
    if not isinstance(turns, list):
        return []
    if is_conversation(turns):
        return turns
    is_ragas = all(isinstance(turn, dict) and str(turn.get("type")) in _ROLES for turn in turns)
    return _from_ragas(turns) if is_ragas else []


def _from_ragas(turns: list[Turn]) -> list[Turn]:
    """Chat APIs tie a tool's result to its call by an id, where Ragas goes by their order."""
    messages, waiting = [], list[str]()
    for number, turn in enumerate(turns):
        content, calls = turn.get("content"), turn.get("tool_calls")
        if isinstance(content, dict):  # as Ragas's own `to_dict` writes a turn that calls tools
            calls, content = content.get("tool_calls"), content.get("text")
        message = {"role": _ROLES[turn["type"]], "content": content}
        if calls:
            functions = [call | {"arguments": as_text(call["arguments"] or {})} for call in as_tools(calls)]
            waiting = [f"call_{number}_{position}" for position in range(len(functions))]
            pairs = zip(waiting, functions, strict=True)
            message["tool_calls"] = [{"id": name, "type": "function", "function": call} for name, call in pairs]
        elif turn["type"] == "tool" and waiting:
            message["tool_call_id"] = waiting.pop(0)
        messages.append(message)
    return messages

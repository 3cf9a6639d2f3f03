"""Prompt files, and Jinja templates filled from a case. A case's own text is only ever a value."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalkit.errors import CallError, InputError, suggest
from evalkit.records import Case, as_text

if TYPE_CHECKING:
    import jinja2

Source = str | os.PathLike[str]
_FILE_NAME = re.compile(r"[\w./\\:~-]+\.(txt|md|j2|jinja2?|prompt)")
_ONE_VALUE = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")


def read_prompt(source: Source | None) -> tuple[str | None, tuple[str, ...]]:
    """A prompt's text, and the file that it came from, if any. A bare file name is nobody's prompt, so it is read."""
    if source is None or (isinstance(source, str) and not _FILE_NAME.fullmatch(source)):
        return source, ()
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A prompt is text or a Path, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    try:
        return path.read_text(encoding="utf-8-sig").rstrip("\n"), (str(path),)
    except UnicodeDecodeError:
        raise InputError(f"The prompt file {path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(
            f"The prompt file {path.absolute()} cannot be read: {error.strerror}. Check the path."
        ) from None


def check_unchanged(maker: str, *prompts: tuple[str | None, tuple[str, ...]]) -> None:
    """Refuse a run once a prompt's file was edited: the old text and the new are both fair guesses at what is meant."""
    for text, files in prompts:
        if files and Path(files[0]).is_file() and read_prompt(Path(files[0]))[0] != text:
            raise InputError(
                f"The prompt file {files[0]} has changed since {maker}() read it. Call {maker}() again to use it as "
                "it is now. To keep a version while you edit the file, pass its text."
            )


def fields_of(input: Any, case: Case | None) -> dict[str, Any]:
    """Every name that a template can use."""
    case = case or Case("", input)
    own = {"id": case.id, "expected": case.expected, "context": case.context, "category": case.category}
    keys = input if isinstance(input, dict) else {}
    # A key of the input wins over an empty field of the same name.
    own = {name: value for name, value in own.items() if value is not None or name not in keys}
    return {**case.metadata, **keys, **own, "input": input, "metadata": case.metadata, "case": case}


class Template:
    """`place` names it in errors. `escape` is applied to each value that is put in."""

    def __init__(self, text: str, place: str, escape: Callable[[str], str] = str) -> None:
        from jinja2 import TemplateSyntaxError, meta

        environment = _environment(escape)
        try:
            tree = environment.parse(text)
            self.names = meta.find_undeclared_variables(tree)
            self._compiled = environment.from_string(tree)
        except TemplateSyntaxError as error:
            cure = "Put braces that are meant literally between {% raw %} and {% endraw %}."
            raise InputError(f"Line {error.lineno} of {place} is not valid Jinja: {error.message} {cure}") from None
        self.place, self._source = place, (text, place, escape)
        self._value = environment.compile_expression(one[1], False) if (one := _ONE_VALUE.fullmatch(text)) else None

    def __reduce__(self) -> tuple[Any, ...]:  # for an executor's workers, since compiled Jinja does not pickle
        return Template, self._source

    def render(self, fields: Mapping[str, Any]) -> str:
        from jinja2 import TemplateError, UndefinedError

        try:
            return self._compiled.render(fields)
        except UndefinedError as error:
            close = "".join(suggest(name, map(str, fields)) for name in sorted(self.names.difference(fields)))
            known = ", ".join(sorted(map(str, fields)))
            raise CallError(f"In {self.place}, {error}.{close} The case has: {known}.") from None
        except (TemplateError, TypeError, ValueError, ArithmeticError) as error:
            raise CallError(f"Filling in {self.place} failed: {error}.") from None

    def value(self, fields: Mapping[str, Any]) -> Any:
        """As `render`, but a template that is just `{{ name }}` gives the value itself, of whatever type."""
        text = self.render(fields)  # raises if the name is unknown
        return self._value(fields) if self._value else text


@cache
def _environment(escape: Callable[[str], str]) -> jinja2.Environment:
    from jinja2 import StrictUndefined, Undefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Environment(ImmutableSandboxedEnvironment):
        def getattr(self, owner: Any, name: str) -> Any:
            # In `input.items`, a key of that name is meant, not the method.
            return owner[name] if isinstance(owner, dict) and name in owner else super().getattr(owner, name)

    def as_prompt_text(value: Any) -> str:
        return escape(str(value) if isinstance(value, Undefined) else as_text(value))

    environment = Environment(undefined=StrictUndefined, finalize=as_prompt_text, keep_trailing_newline=True)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
    return environment

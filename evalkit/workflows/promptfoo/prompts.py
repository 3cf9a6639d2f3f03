"""promptfoo's prompts, and its Nunjucks templates, filled by a sandboxed Jinja."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import ChainableUndefined, TemplateError, Undefined, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalkit.datasets.documents import read_text
from evalkit.datasets.promptfoo import Promptfoo, each_text
from evalkit.datasets.tables import Row
from evalkit.errors import CallError
from evalkit.graders.reading import from_cell
from evalkit.importing import import_function
from evalkit.records import Case, as_text


class Unsupported(CallError):
    """A part of a config that cannot be run here. The message names it."""


def as_javascript(value: Any) -> str:
    """A value as JavaScript prints it, but an object as JSON and not as `[object Object]`."""
    if isinstance(value, list):
        return ",".join(map(as_javascript, value))
    if isinstance(value, float):
        return as_text(value).removesuffix(".0")
    return "" if isinstance(value, Undefined) else as_text(value)


class _Nunjucks(ImmutableSandboxedEnvironment):
    def getattr(self, owner: Any, name: str) -> Any:
        if isinstance(owner, dict):
            return owner.get(name, self.undefined(name=name))
        return len(owner) if name == "length" and isinstance(owner, str | list) else super().getattr(owner, name)


def _dump(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, separators=None if indent else (",", ":"))


@lru_cache(maxsize=1024)
def compiled(text: str) -> tuple[Any, set[str]]:
    """A template, and the names that it uses."""
    jinja = _Nunjucks(undefined=ChainableUndefined, finalize=as_javascript, keep_trailing_newline=True)
    jinja.filters |= {"load": json.loads, "dump": _dump}
    try:
        tree = jinja.parse(re.sub(r"(\{%-?\s*)elseif\b", r"\1elif", text))
        return jinja.from_string(tree), meta.find_undeclared_variables(tree)
    except TemplateError as error:
        raise Unsupported(f"the template {text[:40]!r}, which Jinja cannot read ({error.message})") from None


def fill(value: Any, variables: Row) -> Any:
    """The value with each text in it rendered."""
    try:
        return each_text(value, lambda text: compiled(text)[0].render(variables) if "{" in text else text)
    except (TemplateError, TypeError, ValueError, ArithmeticError) as error:
        raise CallError(f"Filling in {as_text(value)[:40]!r} failed: {error}.") from None


def variables_of(case: Case, env: Row) -> Row:
    """A variable may use others. One that names something unknown, as quoted code may, stays as it is."""
    given = {k: v.removesuffix("\n") if isinstance(v, str) else v for k, v in case.metadata["vars"].items()}
    variables = {"env": env} | given
    # Three rounds, since one may use another that is filled after it.
    for name in [name for name, value in given.items() if isinstance(value, str) and "{{" in value] * 3:
        with suppress(CallError):
            if compiled(given[name])[1] <= variables.keys() - {name}:
                variables[name] = fill(given[name], variables)
    return variables


def names_in(value: Any) -> set[str]:
    """The variables that the templates in a value use. It raises for one that cannot be read."""
    texts: list[str] = []
    each_text(value, texts.append)
    return {name for text in texts if "{" in text for name in compiled(text)[1]}


class Prompt(NamedTuple):
    label: str
    template: Any  # text, JSON, or a function
    files: tuple[str, ...] = ()

    def render(self, case: Case, variables: Row) -> str:
        if callable(self.template):  # it puts the variables in itself, and they must stay text
            return as_text(self.template({"vars": dict(case.metadata["vars"]), "provider": {}}))
        filled = fill(self.template, variables)  # JSON text by text, so that a quote in a variable breaks nothing
        text = filled if isinstance(filled, str) else _dump(filled, 2)
        prefix, suffix = (fill(case.metadata.get(end, ""), variables) for end in ("prefix", "suffix"))
        return prefix + text + suffix


def read_prompts(source: Promptfoo, entry: Any, number: int) -> Iterator[Prompt]:
    """The prompts of one entry under `prompts`."""
    entry = entry if isinstance(entry, dict) else {"raw": entry}
    raw, label = as_text(entry.get("raw") or entry.get("id")), entry.get("label", "raw" in entry and entry.get("id"))
    if entry.get("config") or not raw:
        raise Unsupported(f"prompt {number}, which has {'a config' if raw else 'neither `id` nor `raw`'}")
    if code := re.fullmatch(r"(?:file://)?(\S+\.py:([\w.]+))", raw):
        yield Prompt(label or code[2], import_function(code[1], source.folder))
    elif re.match(r"exec:|(?!file)\w+://\S+$|\S+\.([cm]?[jt]s|py|rb|sh|csv|jsonl)(:\w+)?$", raw):
        raise Unsupported(f"the prompt {raw}")
    elif not re.fullmatch(r"file://.+|[^\s{]+\.(txt|md|j2|json|ya?ml)", raw):
        yield Prompt(label or f"prompt-{number}", from_cell(raw))
    else:
        for path in source.files(raw):
            texts = [source.read(path) if path.suffix in (".yaml", ".yml") else read_text(path)]
            if path.suffix == ".txt":
                texts = [part.strip() for part in re.split(r"(?m)^[ \t]*---[ \t]*$", texts[0]) if part.strip()]
            for index, text in enumerate(texts, 1):
                name = f"{label or path.stem}-{index}" if len(texts) > 1 else label or path.stem
                yield Prompt(name, source.inlined(from_cell(text)), (str(path),))

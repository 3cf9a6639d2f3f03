"""Tells whether a user's function is still the same function."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from evalkit.records import digest, spec_of
from evalkit.redaction import SECRET_NAME

_MUTATORS = {"append", "extend", "add", "update", "pop", "remove", "discard", "clear", "insert", "setdefault"}
_MAKERS = ("__init__", "__post_init__")
_OPAQUE = "<object>"
_DEEPEST = 6


def function_fingerprint(function: Callable[..., Any], *, containers: bool = True) -> str:
    """A hash of a function's code, the settings that it reads and the helpers beside it.

    Comments, layout, the Python version, keys and state that the function itself changes do not count.
    Without `containers`, a list, set or dict in a variable counts only if its name is in capitals: the rest is state.
    """
    return digest(_Describer(containers).callable(function))


def current(config: Any) -> Any:
    """A `Spec`'s config as it is now. A function in it stands for a value that may change, and is called."""
    if isinstance(config, Mapping):
        return {key: current(value) for key, value in config.items()}
    if isinstance(config, list):
        return list(map(current, config))
    return config() if inspect.isroutine(config) or isinstance(config, functools.partial) else config


class _Describer:
    """Turns a function into plain data. It goes past `__getattr__`, so that no lazy object of the user's is woken."""

    def __init__(self, containers: bool) -> None:
        self._containers = containers
        self._seen: set[tuple[int, int]] = set()

    def callable(self, value: Any) -> Any:
        if spec := spec_of(value):
            return [spec.kind, current(spec.config)]
        identity = (id(getattr(value, "__self__", None)), id(getattr(value, "__func__", value)))
        if identity in self._seen:
            return _OPAQUE
        self._seen.add(identity)
        if isinstance(value, functools.partial):
            bound = {str(place): argument for place, argument in enumerate(value.args)} | value.keywords
            return [self.callable(value.func), self._settings(bound)]
        if not inspect.ismethod(value) and isinstance(value := inspect.unwrap(value), FunctionType):
            return self._function(value)
        owner = getattr(value, "__self__", value)
        method = inspect.unwrap(value.__func__ if inspect.ismethod(value) else type(value).__call__)
        if not isinstance(method, FunctionType):
            return getattr(value, "__qualname__", type(value).__qualname__)
        return [self._function(method), self._settings(_fields(owner))]

    def _function(self, function: FunctionType) -> Any:
        code, tree = function.__code__, _tree(function.__code__)
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} if tree else set(code.co_names)
        scope = function.__globals__
        reads = {name: scope[name] for name in names - set(code.co_varnames) if name in scope}
        reads = {name: v for name, v in reads.items() if not isinstance(v, FunctionType) or _is_beside(v, scope)}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                reads[name] = cell.cell_contents
        parameters = inspect.signature(function).parameters.values()
        reads |= {p.name: p.default for p in parameters if p.default is not p.empty}
        attributes = _attributes_read(tree, reads) if tree else {}
        reads = {name: value for name, value in reads.items() if self._is_setting(name, value)} | attributes
        changed = _changed_names(tree) if tree else set()
        reads = {name: value for name, value in reads.items() if name.rpartition(".")[2] not in changed}
        if tree is None:
            shape = _bytecode(code)
        else:
            shape = _shape(tree.body if isinstance(tree, ast.Lambda) else tree.body[bool(ast.get_docstring(tree)) :])
        return [shape, code.co_varnames[: code.co_argcount], self._settings(reads)]

    def _is_setting(self, name: str, value: Any) -> bool:
        return self._containers or name.isupper() or not issubclass(type(value), list | set | dict)

    def _settings(self, values: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for name, value in sorted(values.items()):
            is_code = type(value) in (FunctionType, MethodType, functools.partial)
            if not _is_secret(name, value):
                found[name] = self.callable(value) if is_code else _plain(value)
        return {name: value for name, value in found.items() if value not in (_OPAQUE, None)}


def _is_beside(function: FunctionType, scope: dict[str, Any]) -> bool:
    return function.__globals__ is scope or spec_of(function) is not None


def _is_secret(name: object, value: Any) -> bool:
    """A renewed key makes no other function."""
    name = str(name).rpartition(".")[2]
    return type(value) is str and bool(SECRET_NAME.search(name) or name.lower() == "authorization")


def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
    installed = module.partition(".")[0] in (*sys.stdlib_module_names, "evalkit") or "-packages" in file
    return module == "__main__" or not installed


def _fields(owner: Any) -> dict[str, Any]:
    """An object's attributes, less those that its methods change. Of a library's object, only plain public ones."""
    kind = type(owner)
    try:
        fields = dict(object.__getattribute__(owner, "__dict__"))
    except AttributeError:
        fields = {name: getattr(owner, name, None) for name in getattr(kind, "__dataclass_fields__", ())}
    classes = [base for base in kind.__mro__ if _is_users(base.__module__)]
    if not classes and kind is not SimpleNamespace:
        fields = {name: v for name, v in fields.items() if name[0] != "_" and type(v) in (str, int, float, bool)}
    for name, member in (item for base in classes or [kind] for item in vars(base).items()):
        method = member.fget if isinstance(member, property) else member
        if isinstance(member, functools.cached_property):
            fields.pop(name, None)
        elif isinstance(method, FunctionType) and name not in _MAKERS and (tree := _tree(method.__code__)):
            changed = _changed_names(tree)
            fields = {field: value for field, value in fields.items() if field not in changed}
    return fields


def _attributes_read(tree: ast.AST, variables: dict[str, Any]) -> dict[str, Any]:
    """What `settings.prompt` and `bot.ask` stand for, where `settings` and `bot` are the user's own."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in variables:
            owner, name = variables[node.value.id], f"{node.value.id}.{node.attr}"
            member = inspect.getattr_static(owner, node.attr, None)
            if type(owner) is ModuleType:
                if _is_users(owner.__name__) and (node.attr.isupper() or type(member) is str):
                    found[name] = member
            elif type(member) is FunctionType and not isinstance(owner, type):
                if _is_users(member.__module__) and inspect.getattr_static(type(owner), node.attr, None) is member:
                    found[name] = MethodType(member, owner)
            elif node.attr in (fields := _fields(owner)):
                found[name] = fields[node.attr]
    return found


def _plain(value: Any, depth: int = 0) -> Any:
    kind = type(value)
    if value is None or issubclass(kind, str | int | float):
        return value
    if kind is re.Pattern:
        return [str(value.pattern), value.flags]
    if depth >= _DEEPEST:
        return _OPAQUE
    if issubclass(kind, dict):
        return {str(key): _plain(item, depth + 1) for key, item in value.items() if not _is_secret(key, item)}
    if issubclass(kind, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if issubclass(kind, set | frozenset):
        return sorted((_plain(item, depth + 1) for item in value), key=str)
    if kind.__module__ == "evalkit.llm.models":  # a model says what it is
        return current(value.identity)
    # Only records: another object may well be a client or a cache, whose insides change as it works.
    is_record = kind is SimpleNamespace or hasattr(kind, "__dataclass_fields__") or hasattr(kind, "model_fields")
    if is_record and depth < 2 and (kind is SimpleNamespace or _is_users(kind.__module__)):
        return _plain(_fields(value), depth + 1)
    return _OPAQUE


@functools.lru_cache(maxsize=64)
def _definitions(source: str) -> list[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return []
    return [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)]


def _tree(code: CodeType) -> ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | None:
    """The definition that a code object came from. Lambdas that share a line are told apart by column."""
    ends = [(line, column) for _, line, _, column in code.co_positions() if line and column]
    for node in _definitions("".join(linecache.getlines(code.co_filename))):
        first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
        if first != code.co_firstlineno or getattr(node, "name", "<lambda>") != code.co_name:
            continue
        span = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
        if not isinstance(node, ast.Lambda) or not ends or span[0] < max(ends) <= span[1]:
            return node
    return None


def _shape(node: Any) -> Any:
    if isinstance(node, list):
        return [_shape(item) for item in node]
    if isinstance(node, ast.AST):  # empty fields are left out, as new Python versions add some
        return [type(node).__name__, {k: _shape(v) for k, v in ast.iter_fields(node) if v is not None and v != []}]
    return repr(node)


def _bytecode(code: CodeType) -> Any:
    constants = [_bytecode(c) if isinstance(c, CodeType) else _plain(c) for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _changed_names(tree: ast.AST) -> set[str]:
    """Variables and attributes that this code assigns to or fills: counters and caches, not settings."""
    changed: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Global | ast.Nonlocal):
            changed.update(node.names)
        stored = isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load)
        if stored or (isinstance(node, ast.Attribute) and node.attr in _MUTATORS):
            while isinstance(node, ast.Subscript | ast.Attribute):
                changed.add(getattr(node, "attr", ""))
                node = node.value
            changed.add(getattr(node, "id", ""))
    return changed

"""Tells whether a user's function is still the same function, and finds one by its name."""

from __future__ import annotations

import ast
import functools
import importlib
import importlib.util
import inspect
import linecache
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from evalkit.errors import InputError, suggest
from evalkit.records import digest, spec_of
from evalkit.redaction import SECRET_NAME, redact_error

_MUTATORS = {"append", "extend", "add", "update", "pop", "remove", "discard", "clear", "insert", "setdefault"}
_OPAQUE = "<object>"


def function_fingerprint(function: Callable[..., Any], *, containers: bool = True) -> str:
    """A hash of a function's code, the settings that it reads and the helpers beside it.

    Comments, layout, the Python version, keys and state that the function itself changes do not count.
    Without `containers`, a list, set or dict counts only if its name is in capitals: the rest is taken for state.
    """
    return digest(_describe(function, containers, set()))


def _describe(value: Any, containers: bool, seen: set[int]) -> Any:
    if spec := spec_of(value):
        return [spec.kind, spec.config]
    if id(value) in seen:
        return _OPAQUE
    seen.add(id(value))
    if isinstance(value, functools.partial):
        bound = {**{str(i): a for i, a in enumerate(value.args)}, **value.keywords}
        return [_describe(value.func, containers, seen), _settings(bound, None, containers, seen)]
    value = inspect.unwrap(value)
    if isinstance(value, FunctionType):
        return _describe_function(value, containers, seen)
    owner = getattr(value, "__self__", value)
    method = value.__func__ if inspect.ismethod(value) else type(value).__call__
    if not isinstance(method, FunctionType):
        return getattr(value, "__qualname__", type(value).__qualname__)
    methods = [m for name, m in vars(type(owner)).items() if isinstance(m, FunctionType) and name != "__init__"]
    changing = {name for m in methods if (tree := _tree(m.__code__)) for name in _changed_names(tree)}
    fields = {k: v for k, v in getattr(owner, "__dict__", {}).items() if k not in changing and k[0] != "_"}
    return [_describe_function(method, containers, seen), _settings(fields, None, containers, seen)]


def _describe_function(function: FunctionType, containers: bool, seen: set[int]) -> Any:
    code, tree = function.__code__, _tree(function.__code__)
    names = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} if tree else set(code.co_names)
    reads = {name: function.__globals__[name] for name in names - set(code.co_varnames) if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            reads[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    reads |= {p.name: p.default for p in inspect.signature(function).parameters.values() if p.default is not p.empty}
    for name in _changed_names(tree) if tree else ():
        reads.pop(name, None)
    if tree is None:
        shape = _bytecode(code)
    else:
        shape = _shape(tree.body if isinstance(tree, ast.Lambda) else tree.body[bool(ast.get_docstring(tree)) :])
    return [shape, code.co_varnames[: code.co_argcount], _settings(reads, function, containers, seen)]


def _settings(values: dict[str, Any], reader: FunctionType | None, containers: bool, seen: set[int]) -> Any:
    found = {}
    for name, value in sorted(values.items()):
        if SECRET_NAME.search(name) and isinstance(value, str):
            continue  # a renewed key makes no other function
        if spec_of(value) or isinstance(value, FunctionType | functools.partial):
            own = reader is None or name in reader.__code__.co_freevars or spec_of(value)
            if own or getattr(value, "__globals__", None) is getattr(reader, "__globals__", None):
                found[name] = _describe(value, containers, seen)
        elif containers or name.isupper() or not isinstance(value, list | set | dict):
            found[name] = _plain(value)
    return {name: value for name, value in found.items() if value not in (_OPAQUE, None)}


def _plain(value: Any, depth: int = 0) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, re.Pattern):
        return [str(value.pattern), value.flags]
    if depth < 6 and isinstance(value, dict):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if depth < 6 and isinstance(value, list | tuple | set | frozenset):
        items = [_plain(item, depth + 1) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=str)
    identity = inspect.getattr_static(value, "identity", None)  # a model says what it is
    return _plain(value.identity, depth + 1) if identity is not None and depth < 6 else _OPAQUE


@functools.lru_cache(maxsize=16)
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


def import_function(text: str, root: Path | None = None) -> Callable[..., Any]:
    """The function that `package.module:function` or `path/file.py:function` names, seen from `root`."""
    place, _, name = text.rpartition(":")
    if not place or not name:
        raise InputError(f"{text!r} does not name a function. Write module:function, such as app:answer.")
    folder = (root or Path.cwd()).resolve()
    path = folder / place if place.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"There is no file {place} in {folder}. Check the path in {text!r}.")
    for entry in map(str, [folder, *([path.parent] if path else [])]):
        if entry not in sys.path:
            sys.path.insert(0, entry)
    try:
        found: Any = _import_file(path) if path else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        problem = redact_error(f"{type(error).__name__}: {error}")
        raise InputError(f"Importing {place} from {folder} failed: {problem}. Check {text!r} and that code.") from error
    for part in name.split("."):
        if not hasattr(found, part):
            raise InputError(f"{place} has no {name!r}.{suggest(part, dir(found))}")
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{text} is a {type(found).__name__}, not a function.")
    return found


def _import_file(path: Path) -> Any:
    # Under its own name where that is free, so that other processes can import it too.
    taken = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if taken and taken.origin and Path(taken.origin).resolve() == path.resolve():
        return importlib.import_module(path.stem)
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{digest(str(path))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

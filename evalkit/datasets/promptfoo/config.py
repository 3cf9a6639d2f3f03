"""A config, with the files, references and environment that it names."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evalkit.datasets.documents import MAX_ALIASED, MAX_DEPTH, Document, read_document, read_text
from evalkit.datasets.tables import Row
from evalkit.errors import InputError
from evalkit.records import as_text
from evalkit.redaction import SECRET_NAME, redact_error

DOCUMENTS = (".yaml", ".yml", ".json")
CODE_OR_MEDIA = re.compile(r"(?i)file://.*\.(py|rb|[cm]?[jt]s|pdf|png|jpe?g|gif|webp|svg|wav|mp[34])(:[\w.]+)?")


def is_config(source: Any) -> bool:
    path = Path(source).expanduser() if isinstance(source, str | Path) else Path()
    if path.suffix.lower() not in DOCUMENTS or not re.search(r"(providers|targets|prompts)\W? *:", read_text(path)):
        return False
    config = read_document(path).value
    if not isinstance(config, dict) or len(config.keys() & {"prompts", "providers", "targets", "tests"}) < 2:
        return False
    return not any(isinstance(test, dict) and "input" in test for test in several(config.get("tests")))


def several(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def each_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def is_file(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("file://") and not CODE_OR_MEDIA.fullmatch(value)


def public(settings: Any) -> Any:
    """A copy that may be stored, since it holds no credentials."""
    secret = re.compile(r"(?i)(key|token|secret|password|headers|auth)$")
    text = json.dumps(settings, ensure_ascii=False)
    return json.loads(redact_error(text), object_hook=lambda d: {k: v for k, v in d.items() if not secret.search(k)})


class Promptfoo:
    """A config, or a file of tests alone. `private` gives the whole of what cases hold in `public` form."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.parent.absolute()
        self.private, self.notices = dict[str, Any](), list[str]()
        self._places: dict[int, tuple[str, Any]] = {}  # with the mapping itself, so that its id stays its own
        self._expanded = 0
        self.config: Row = self.read(path, refs=True) if is_config(path) else {"tests": path.name}

    def read(self, path: Path, *, refs: bool = False) -> Any:
        """A YAML or JSON file, with its `$ref`s resolved if asked, or any other as text."""
        if path.suffix.lower() not in DOCUMENTS:
            return read_text(path).strip()
        document = read_document(path)
        return self._resolved(document.value, document, 0, False) if refs else document.value

    def _resolved(self, node: Any, document: Document, depth: int, referred: bool) -> Any:
        if referred:
            self._expanded += 100 + (len(node) if isinstance(node, str) else 0)
        if depth > 2 * MAX_DEPTH or self._expanded > MAX_ALIASED:
            raise InputError(f"{document.path}: a $ref leads back to itself, or they expand past the limit. Use fewer.")
        if isinstance(node, list):
            return [self._resolved(item, document, depth + 1, referred) for item in node]
        if not isinstance(node, dict):
            return node
        copy = {key: self._resolved(item, document, depth + 1, referred) for key, item in node.items()}
        self._places[id(copy)] = document.place(node), copy
        if not isinstance(ref := node.get("$ref"), str):
            return copy
        try:
            found = document.value
            for step in ref.removeprefix("#/").split("/"):
                found = found[int(step) if isinstance(found, list) else step]
        except (LookupError, TypeError, ValueError):
            if ref.startswith(("#/$defs/", "#/definitions/")):  # a JSON Schema's own
                return copy
            raise InputError(f"{document.place(node)}: $ref {ref!r} is not in this file. Check its path.") from None
        found = self._resolved(found, document, depth + 1, True)
        return found | {k: v for k, v in copy.items() if k != "$ref"} if isinstance(found, dict) else found

    def place(self, node: Row) -> str:
        """Where a mapping that was read with `refs` stands."""
        return self._places[id(node)][0] if id(node) in self._places else str(self.path)

    def files(self, reference: str) -> list[Path]:
        """What a path or a pattern names, seen from the config."""
        name = reference.removeprefix("file://")
        if "://" in name:
            raise InputError(f"{self.path}: {name.split('?')[0]} is remote, and is not fetched. Save it as a file.")
        found = [] if (self.folder / name).exists() else sorted(glob.glob(name, root_dir=self.folder, recursive=True))
        return [self.folder / match for match in found or [name]]

    def environment(self, *, keys: bool = False) -> dict[str, str]:
        """What `env` holds in a template. Only a provider's own settings may see keys."""
        given = (self.config.get("env") or {}).items()
        own = {k: re.sub(r"\{\{\s*env\.(\w+)\s*\}\}", lambda m: os.getenv(m[1], ""), as_text(v)) for k, v in given}
        return {name: value for name, value in (os.environ | own).items() if keys or not SECRET_NAME.search(name)}

    def inlined(self, value: Any) -> Any:
        """The value, with each `file://` text or document in it read."""
        return each_text(value, lambda text: self.read(self.files(text)[0]) if is_file(text) else text)

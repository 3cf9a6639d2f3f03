"""Reads promptfoo's tests as cases. Nothing here needs a key, fills a template or runs the config's code."""

from __future__ import annotations

import csv
import glob
import itertools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from evalkit.datasets.cells import as_label, as_number
from evalkit.datasets.dataset import Dataset
from evalkit.datasets.documents import MAX_ALIASED, MAX_DEPTH, read_document, read_text
from evalkit.datasets.foreign import Row, promptfoo_input, promptfoo_suffix
from evalkit.datasets.loading import hashed_id
from evalkit.datasets.tables import read_table
from evalkit.errors import InputError
from evalkit.records import Case, as_text, digest
from evalkit.redaction import SECRET_NAME, redact_error

MAX_CASES = 200_000
DOCUMENTS = (".yaml", ".yml", ".json")
_CODE_OR_MEDIA = re.compile(r"(?i)file://.*\.(py|rb|[cm]?[jt]s|pdf|png|jpe?g|gif|webp|svg|wav|mp[34])(:[\w.]+)?")
_NOT_RUN = re.compile(r"transform(Vars)?|postprocess|storeOutputAs|assertScoringFunction|prompts|provider(s|Output)")
_CELL = re.compile(  # promptfoo's types. A cell that starts with none of them is the expected text.
    r"(?s)(not-)?(i?contains(?:-\w+)?|(?:is|context|model-graded|rouge|trace)-[a-z-]+|equals|regex|starts-with|similar"
    r"|latency|levenshtein|factuality|(?:llm|search|agent)-rubric|python|javascript|ruby|webhook|word-count|g-eval|pi"
    r"|[bg]leu|meteor|perplexity(?:-score)?|classifier|moderation|guardrails|finish-reason|tool-call-f1|skill-used"
    r"|cost|(?:answer|conversation)-relevance|trajectory:[a-z-]+)(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?"
)


def is_config(source: Any) -> bool:
    path = Path(source).expanduser() if isinstance(source, str | Path) else Path()
    likely = path.suffix.lower() in DOCUMENTS and re.search(r"(providers|targets|prompts)\W? *:", read_text(path))
    keys = value if likely and isinstance(value := read_document(path).value, dict) else {}
    has_cases = any(isinstance(test, dict) and "input" in test for test in several(keys.get("tests")))
    return len(keys.keys() & {"prompts", "providers", "targets", "tests"}) > 1 and not has_cases


def several(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def each_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _is_file(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("file://") and not _CODE_OR_MEDIA.fullmatch(value)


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
        self._expanded = self._cases = 0
        self.config: Row = self.read(path, refs=True) if is_config(path) else {"tests": path.name}

    def read(self, path: Path, *, refs: bool = False) -> Any:
        """A YAML or JSON file, with its `$ref`s resolved if asked, or any other as text."""
        if path.suffix.lower() not in DOCUMENTS:
            return read_text(path).strip()
        document = read_document(path)
        return self._resolved(document.value, document, 0, False) if refs else document.value

    def _resolved(self, node: Any, document: Any, depth: int, referred: bool) -> Any:
        self._expanded += referred * (100 + (len(node) if isinstance(node, str) else 0))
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
        return each_text(value, lambda text: self.read(self.files(text)[0]) if _is_file(text) else text)

    def dataset(self) -> Dataset:
        """Ids are those that `ingest` gives promptfoo's own results."""
        if self.config.get("scenarios"):
            raise InputError(f"{self.path}: scenarios are not read. Write them as tests; a list in vars expands.")
        made, default = list[Any](), next(self._tests(self.config.get("defaultTest")), ("", {}))[1]
        for place, test in list(self._tests(self.config.get("tests"))) or [(str(self.path), {})]:
            try:
                made += self._expand(default, test)
            except (TypeError, AttributeError, KeyError, ValueError) as error:
                shape = "`vars` maps names to values, and `assert` lists entries that each have a `type`."
                raise InputError(f"{place}: {error if isinstance(error, ValueError) else shape}") from None
        sharing, seen, cases = Counter(case_id for case_id, _ in {m[:2] for m in made}), Counter[str](), []
        for case_id, suffix, given, about in made:
            case_id += f"-{suffix}" * (sharing[case_id] > 1)
            seen[case_id] += 1
            case_id += f"-{seen[case_id]}" * (seen[case_id] > 1)
            cases.append(Case(case_id, given, category=as_label(about.pop("category", None)), metadata=about))
        # A repository may hold many a promptfooconfig.yaml, and their runs must not be taken for one suite's.
        root = next((up for up in self.path.resolve().parents if (up / ".git").exists()), self.folder.resolve())
        return Dataset(cases, name=self.path.resolve().relative_to(root).with_suffix("").as_posix(), path=self.path)

    def _tests(self, source: Any) -> Iterator[tuple[str, Row]]:
        for entry in several(source):
            if isinstance(entry, dict) and "path" not in entry:
                yield self._places.get(id(entry), [str(self.path)])[0], entry
            elif not isinstance(entry, str) or _CODE_OR_MEDIA.fullmatch(f"file://{entry}"):
                raise InputError(f"{self.path}: {public(entry)!r} is no test, and code that makes tests is not run.")
            else:
                for path in self.files(entry):
                    if path.suffix.lower() in DOCUMENTS:
                        yield from self._tests(self._listed(path))
                    else:
                        table = read_table(path)
                        yield from ((place, _from_cells(row, place) if table.flat else row) for place, row in table)

    def _listed(self, path: Path) -> list[Row]:
        if not (tests := several(self.read(path, refs=True))) or not all(isinstance(test, dict) for test in tests):
            raise InputError(f"{path} holds no list of tests. Give each `vars` and `assert`.")
        return tests

    def _expand(self, default: Row, own: Row) -> Iterator[tuple[str, str, Any, Row]]:
        test = {key: value for layer in (default, own) for key, value in layer.items() if value is not None}
        variables, options, about = (self._merged([default, own], key) for key in ("vars", "options", "metadata"))
        inherited = [] if options.get("disableDefaultAsserts") else several(default.get("assert"))
        written = inherited + several(own.get("assert"))
        asserts = [self._assertion(entry, options) for entry in written]
        if "threshold" in test and asserts:
            asserts = [{"type": "assert-set", "threshold": float(test["threshold"]), "assert": asserts}]
        choices = [self._choices(value, not options.get("disableVarExpansion")) for value in variables.values()]
        self._cases += math.prod(map(len, choices))
        if self._cases > MAX_CASES:
            raise InputError(f"the tests expand past the limit of {MAX_CASES:,} cases. Use fewer lists in vars.")
        # With one of these left out, no assertion would see what it was written for.
        beyond = [f"a test's {key}" for key in (*options, *test) if _NOT_RUN.fullmatch(key)]
        beyond += ["a test's provider"] * ("provider" in test)
        beyond += [f"the variable {v}" for values in choices for v in values if _CODE_OR_MEDIA.fullmatch(as_text(v))]
        about |= {"prefix": options.get("prefix"), "suffix": options.get("suffix")}
        about |= {"description": own.get("description"), "assert": [{"type": what} for what in beyond] or asserts}
        about, suffix = {k: v for k, v in about.items() if v}, promptfoo_suffix(own.get("description"), written)
        for values in itertools.product(*choices):
            given = promptfoo_input(named := dict(zip(variables, values, strict=True)))
            yield hashed_id(given, None), suffix, given, about | {"vars": named}

    def _merged(self, layers: list[Row], key: str) -> Row:
        parts = (part for layer in layers for part in several(layer.get(key)))
        return dict(item for p in parts for item in (self.read(*self.files(p)) if isinstance(p, str) else p).items())

    def _choices(self, value: Any, expand: bool) -> list[Any]:
        def texts(name: str) -> list[str]:
            return [read_text(p).strip() if p.suffix == ".json" else as_text(self.read(p)) for p in self.files(name)]

        values = value if expand and isinstance(value, list) and value and isinstance(value[0], str) else [value]
        return [choice for item in values for choice in (texts(item) if _is_file(item) else [item])]

    def _assertion(self, written: Row, options: Row) -> Row:
        entry = {key: value for key, value in written.items() if value is not None}
        entry |= {key: float(entry[key]) for key in ("threshold", "weight") if key in entry}
        if entry["type"] == "assert-set":
            return entry | {"assert": [self._assertion(child, options) for child in entry["assert"]]}
        if re.search("rubric|factuality|graded|similar", entry["type"]):
            entry = {k: options[k] for k in ("provider", "rubricPrompt", "factuality") if options.get(k)} | entry
        if (value := self.inlined(entry.get("value"))) != entry.get("value"):
            is_template = isinstance(value, str) and re.search(r"\{[{%#]", value)  # a file's text is taken as it is
            entry["value"] = f"{{% raw %}}{value}{{% endraw %}}" if is_template else value
        for key in entry.keys() & {"provider", "config"}:
            entry[key] = public(whole := self.inlined(entry[key]))
            self.private[digest(entry[key])] = whole
        return entry


def split_values(text: str) -> list[str]:
    return [item.strip() for row in csv.reader(text.split("\n"), skipinitialspace=True) for item in row if item.strip()]


def _from_cells(row: Row, place: str) -> Row:
    """A row of a table, in which every column is a variable unless its name starts with two underscores."""
    special = {name[2:]: cell for name, cell in row.items() if name.startswith("__") and as_text(cell).strip()}
    metric = {"metric": special["metric"]} if "metric" in special else {}
    asserts = [_from_cell(cell.strip()) | metric for name, cell in special.items() if name.startswith("expected")]
    test: Row = {"vars": {name: cell for name, cell in row.items() if name[:2] != "__"}, "assert": asserts}
    test |= {"description": special.get("description"), "options": special, "metadata": {}}
    for name, cell in special.items():
        try:
            if name.startswith("metadata:"):
                items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell)]
                test["metadata"][name[9:].removesuffix("[]")] = items if name.endswith("[]") else cell
            elif nth := re.fullmatch(r"threshold|config:__expected([1-9]\d*)?:threshold", name):
                for holder in [test] if name == "threshold" else asserts[int(nth[1] or 1) - 1 :][:1]:
                    holder["threshold"] = as_number(cell)
            elif not re.fullmatch(r"expected.*|metric|description|prefix|suffix|providerOutput", name):
                raise ValueError("promptfoo has no such column")
        except ValueError as error:
            raise InputError(f"{place}: __{name} is {cell!r}. {error}.") from None
    return test


def _from_cell(cell: str) -> Row:
    spelled = re.sub(r"^(fn:|eval:|(?=file://.*\.[cm]?[jt]s\b))", "javascript:", re.sub("^grade:", "llm-rubric:", cell))
    if not (found := _CELL.fullmatch(re.sub(r"^(?=file://.*\.py\b)", "python:", spelled))):
        return {"type": "equals", "value": cell}
    kind, value = found[2], (found[4] or "").strip()
    listed = split_values(value) if kind.endswith(("-any", "-all")) else value
    threshold = float(found[3]) if found[3] else {"similar": 0.8, "latency": 0.75, "cost": 0.75}.get(kind)
    return {"type": (found[1] or "") + kind, "value": listed or None, "threshold": threshold}

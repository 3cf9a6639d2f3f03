"""Tests as cases: merged with `defaultTest`, and with their variables expanded."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from evalkit.datasets.cells import as_label
from evalkit.datasets.dataset import Dataset, hashed_id
from evalkit.datasets.documents import read_text
from evalkit.datasets.names import CASE_NAMES
from evalkit.datasets.promptfoo.columns import from_columns
from evalkit.datasets.promptfoo.config import CODE_OR_MEDIA, DOCUMENTS, Promptfoo, is_file, public, several
from evalkit.datasets.promptfoo.results import id_suffix, input_of
from evalkit.datasets.tables import Row, Table, read_table
from evalkit.errors import InputError
from evalkit.records import Case, as_text, digest

MAX_CASES = 200_000
_NOT_RUN = re.compile(r"transform(Vars)?|postprocess|storeOutputAs|assertScoringFunction|prompts|provider(s|Output)")


def are_tests(table: Table) -> bool:
    first = table.rows[0] if table.rows else {}
    nested = isinstance(first.get("vars"), dict) and first.keys().isdisjoint(CASE_NAMES["input"])
    return nested or any(str(name).startswith("__expected") for name in first)


def dataset_of(source: Promptfoo) -> Dataset:
    """Ids are those that `ingest` gives promptfoo's own results."""
    if source.config.get("scenarios"):
        raise InputError(f"{source.path}: scenarios are not read. Write them as tests; a list in vars expands.")
    _, default = next(_tests(source, source.config.get("defaultTest")), ("", {}))
    made: list[tuple[Case, str]] = []
    for place, test in list(_tests(source, source.config.get("tests"))) or [(str(source.path), {})]:
        try:
            made += _expand(source, default, test, room=MAX_CASES - len(made))
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        except (TypeError, AttributeError, KeyError):
            shape = "`vars` maps names to values, and `assert` lists entries that each have a `type`."
            raise InputError(f"{place}: {shape}") from None
    # A repository may hold many a promptfooconfig.yaml, and their runs must not be taken for one suite's.
    path = source.path.resolve()
    root = next((folder for folder in path.parents if (folder / ".git").exists()), path.parent)
    return Dataset(_told_apart(made), name=path.relative_to(root).with_suffix("").as_posix(), path=source.path)


def _told_apart(made: list[tuple[Case, str]]) -> Iterator[Case]:
    """Tests that share their variables get their suffix, and those that share everything a number."""
    kinds = Counter(case_id for case_id, _ in {(case.id, suffix) for case, suffix in made})
    seen: Counter[str] = Counter()
    for case, suffix in made:
        case_id = f"{case.id}-{suffix}" if kinds[case.id] > 1 else case.id
        seen[case_id] += 1
        yield replace(case, id=f"{case_id}-{seen[case_id]}" if seen[case_id] > 1 else case_id)


def _tests(source: Promptfoo, entries: Any) -> Iterator[tuple[str, Row]]:
    """Each test with its place."""
    for entry in several(entries):
        if isinstance(entry, dict) and "path" not in entry:
            yield source.place(entry), entry
            continue
        if not isinstance(entry, str) or CODE_OR_MEDIA.fullmatch(f"file://{entry}"):
            raise InputError(f"{source.path}: {public(entry)!r} is no test, and code that makes tests is not run.")
        for path in source.files(entry):
            if path.suffix.lower() in DOCUMENTS:
                tests = several(source.read(path, refs=True))
                if not tests or not all(isinstance(test, dict) for test in tests):
                    raise InputError(f"{path} holds no list of tests. Give each `vars` and `assert`.")
                yield from _tests(source, tests)
            else:
                table = read_table(path)
                yield from ((place, from_columns(row, place) if table.flat else row) for place, row in table)


def _expand(source: Promptfoo, default: Row, own: Row, room: int) -> Iterator[tuple[Case, str]]:
    """A case for each combination of the test's variables, with the suffix that its id may need."""
    test = {key: value for layer in (default, own) for key, value in layer.items() if value is not None}
    variables, options, about = (_merged(source, default, own, key) for key in ("vars", "options", "metadata"))
    choices = [_choices(source, value, not options.get("disableVarExpansion")) for value in variables.values()]
    if math.prod(map(len, choices)) > room:
        raise InputError(f"the tests expand past the limit of {MAX_CASES:,} cases. Use fewer lists in vars.")
    inherited = [] if options.get("disableDefaultAsserts") else several(default.get("assert"))
    written = inherited + several(own.get("assert"))
    asserts = [_assertion(source, entry, options) for entry in written]
    if "threshold" in test and asserts:
        asserts = [{"type": "assert-set", "threshold": float(test["threshold"]), "assert": asserts}]
    # With one of these left out, no assertion would see what it was written for.
    beyond = [f"a test's {key}" for key in (*options, *test) if _NOT_RUN.fullmatch(key)]
    if "provider" in test:
        beyond.append("a test's provider")
    beyond += [f"the variable {v}" for values in choices for v in values if CODE_OR_MEDIA.fullmatch(as_text(v))]
    category, suffix = as_label(about.pop("category", None)), id_suffix(own.get("description"), written)
    about |= {"prefix": options.get("prefix"), "suffix": options.get("suffix")}
    about |= {"description": own.get("description"), "assert": [{"type": what} for what in beyond] or asserts}
    about = {key: value for key, value in about.items() if value not in (None, "", [])}
    for values in itertools.product(*choices):
        named = dict(zip(variables, values, strict=True))
        given = input_of(named)
        yield Case(hashed_id(given, None), given, category=category, metadata=about | {"vars": named}), suffix


def _merged(source: Promptfoo, default: Row, own: Row, key: str) -> Row:
    merged: Row = {}
    for part in several(default.get(key)) + several(own.get(key)):
        merged.update((source.read(*source.files(part)) if isinstance(part, str) else part).items())
    return merged


def _choices(source: Promptfoo, value: Any, expand: bool) -> list[Any]:
    def texts(name: str) -> list[str]:
        return [read_text(p).strip() if p.suffix == ".json" else as_text(source.read(p)) for p in source.files(name)]

    values = value if expand and isinstance(value, list) and value and isinstance(value[0], str) else [value]
    return [choice for item in values for choice in (texts(item) if is_file(item) else [item])]


def _assertion(source: Promptfoo, written: Row, options: Row) -> Row:
    entry = {key: value for key, value in written.items() if value is not None}
    entry |= {key: float(entry[key]) for key in ("threshold", "weight") if key in entry}
    if entry["type"] == "assert-set":
        return entry | {"assert": [_assertion(source, child, options) for child in entry["assert"]]}
    if re.search("rubric|factuality|graded|similar", entry["type"]):
        entry = {k: options[k] for k in ("provider", "rubricPrompt", "factuality") if options.get(k)} | entry
    if (value := source.inlined(entry.get("value"))) != entry.get("value"):
        is_template = isinstance(value, str) and re.search(r"\{[{%#]", value)  # a file's text is taken as it is
        entry["value"] = f"{{% raw %}}{value}{{% endraw %}}" if is_template else value
    for key in entry.keys() & {"provider", "config"}:
        entry[key] = public(whole := source.inlined(entry[key]))
        source.private[digest(entry[key])] = whole
    return entry

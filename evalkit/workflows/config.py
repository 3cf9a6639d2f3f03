"""evalkit.toml, which notebooks, the command line and pytest share. Its paths are seen from its own folder."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from evalkit.errors import InputError, suggest
from evalkit.redaction import SECRET_NAME, remember
from evalkit.store.folder import project_root
from evalkit.workflows.settings import TARGET_KEYS, Alerts, GateKeys, ModelKeys, Profile, TopKeys, checked

T = TypeVar("T")
FILE = "evalkit.toml"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_LITERAL_SECRET = re.compile(r"://[^/\s:@]+:[^/\s@]+@|[?&](api[_-]?key|key|token|secret|code|sig)=[^&]", re.I)


@dataclass(frozen=True)
class Config:
    """What the file says. Targets, graders and models are made when they are asked for, so reading it runs no code."""

    root: Path
    suite: str | None = None
    cases: Path | None = None
    columns: dict[str, str] | None = None
    main_branch: str = "main"
    store: str | None = None
    gate: dict[str, Any] = field(default_factory=dict)
    alerts: Alerts = field(default_factory=Alerts)
    profiles: dict[str, Profile] = field(default_factory=dict)
    targets: dict[str, dict[str, Any]] = field(default_factory=dict)
    grader_entries: list[Any] | None = None
    judge_entry: dict[str, Any] | None = None

    def profile(self, name: str) -> Profile:
        return self._named("profile", name, self.profiles)

    def owns(self, path: str | os.PathLike[str] | None) -> bool:
        """Whether that is the file's own golden set."""
        return bool(path and self.cases and Path(path).resolve() == self.cases.resolve())

    def floors(
        self,
        path: str | Path | None,
        profile: str | None,
        categories: Collection[str],
        given: Mapping[str, float] | None,
    ) -> dict[str, float]:
        """The floors of a set, with those `given` over the file's. Only its own set must have every category."""
        if given == {}:
            return {}
        own = self.owns(path) if self.cases else bool(profile)
        listed = self.gate.get("floors", {})
        return {name: floor for name, floor in listed.items() if own or name in categories} | dict(given or {})

    def judge_model(self) -> Any:
        return self.judge_entry and _model(_expanded(self.judge_entry))

    def graders(self, entries: list[Any] | None = None, judge_model: Any = None) -> list[Callable[..., Any]] | None:
        """The file's graders, or those of a profile's `entries`. None if it names none."""
        from evalkit.graders import by_name

        if not (named := entries or self.grader_entries):
            return None
        return [by_name(self._anchored(one), model=judge_model or self.judge_model()) for one in named]

    def target(self, name: str) -> Callable[..., Any]:
        from evalkit.importing import import_function
        from evalkit.targets import chat, http, shell

        table = _expanded(self._named("target", name, self.targets))
        prompts = {key: self.root / table.pop(key) for key in ("system", "prompt") if key in table}
        if "function" in table:
            return import_function(table["function"], self.root)
        if "shell" in table:
            return shell(table.pop("shell"), cwd=self.root, **prompts, **table)
        return http(**table) if "url" in table else chat(_model(table), **prompts)

    def _named(self, noun: str, name: str, known: Mapping[str, T]) -> T:
        if name in known:
            return known[name]
        if not (self.root / FILE).is_file():
            raise InputError(
                f"The {noun} {name!r} needs an {FILE}, and {self.root} has none. `evalkit init` makes one."
            )
        others = f"It has {', '.join(known)}." if known else f"Add [{noun}s.{name}] to it."
        raise InputError(f"{self.root / FILE} has no {noun} {name!r}.{suggest(name, known)} {others}")

    def _anchored(self, entry: str | dict[str, Any]) -> Any:
        """A grader's entry that means the same in any folder of the project."""
        from evalkit.graders.naming import MAKERS
        from evalkit.importing import import_function

        if isinstance(entry, dict):
            model = {"model": _model(_expanded(entry["model"]))} if isinstance(entry.get("model"), dict) else {}
            return entry | model | {"type": self._anchored(str(entry.get("type", "")))}
        if ":" not in entry or entry.partition(":")[0] in MAKERS:
            return entry
        import_function(entry, self.root)  # which puts the project on the import path
        return str(self.root / entry) if ".py:" in entry else entry


def load_config(start: Path | None = None) -> Config:
    """The settings of the project that `start`, or the current folder, lies in. With no file, the defaults."""
    start = Path(start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if (folder / FILE).is_file():
            return _read(folder / FILE)
        if (folder / ".git").exists():
            break
    return Config(project_root(start))


def _read(path: Path) -> Config:
    from evalkit.datasets.documents import read_text

    text = read_text(path)
    try:
        return _config(path.parent, tomllib.loads(text))
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be read.") from None
    except tomllib.TOMLDecodeError as error:
        cure = "Look there for curly “quotes”, a no-break space, a ``` line or a backslash, as pasting leaves them."
        raise InputError(f"{path} is not valid TOML: {error}. {cure}") from None
    except InputError as error:
        raise InputError(f"In {path}, {error}") from None


def _config(root: Path, document: dict[str, Any]) -> Config:
    top = checked(document, TopKeys)
    targets = {name: _target(table, f"targets.{name}") for name, table in top.pop("targets", {}).items()}
    profiles = {n: Profile(**checked(table, Profile, f"profiles.{n}.")) for n, table in top.pop("profiles", {}).items()}
    for name, profile in profiles.items():
        if profile.target and profile.target not in targets:
            cure = suggest(profile.target, targets) or f" Add [targets.{profile.target}]."
            raise InputError(f"profiles.{name}.target is {profile.target!r}, and there is no such target.{cure}")
    judge, graders = top.pop("judge_model", None), top.pop("graders", None)
    for entry in (*(graders or ()), *(one for profile in profiles.values() for one in profile.graders or ())):
        if isinstance(entry, dict) and isinstance(entry.get("model"), dict):
            _model_table(entry["model"], "graders.model")
    top["gate"] = checked(top.get("gate", {}), GateKeys, "gate.")
    top["alerts"] = Alerts(**checked(top.get("alerts", {}), Alerts, "alerts."))
    top["cases"] = root / top["cases"] if "cases" in top else None
    top["judge_entry"] = judge if judge is None else _model_table(judge, "judge_model")
    return Config(root, targets=targets, profiles=profiles, grader_entries=graders, **top)


def _target(table: dict[str, Any], place: str) -> dict[str, Any]:
    kinds = [kind for kind in TARGET_KEYS if kind in table]
    if len(kinds) != 1:
        close = "" if kinds else "".join(suggest(name.lower(), TARGET_KEYS) for name in table)
        raise InputError(f"[{place}] needs exactly one of the keys {', '.join(TARGET_KEYS)}.{close}")
    return _without_secrets(checked(table, TARGET_KEYS[kinds[0]], f"{place}."), place)


def _model_table(entry: str | dict[str, Any], place: str) -> dict[str, Any]:
    table = checked({"model": entry} if isinstance(entry, str) else entry, ModelKeys, f"{place}.")
    if "model" not in table:
        raise InputError(f'{place} needs a name, as in model = "gpt-4o".')
    return _without_secrets(table, place)


def _without_secrets(table: dict[str, Any], place: str) -> dict[str, Any]:
    for name, value in table.items():
        if isinstance(value, dict):
            _without_secrets(value, f"{place}.{name}")
        elif isinstance(value, str) and "${" not in value and "{{" not in value:
            in_address = name.endswith("url") and _LITERAL_SECRET.search(value)
            if in_address or SECRET_NAME.search(name) or name.lower() in ("authorization", "cookie"):
                raise InputError(f'{place}.{name} holds a secret. Keep it in the environment, and write "${{NAME}}".')
    return table


def _variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise InputError(f"{FILE} needs the environment variable {name}. Set it, or in CI pass the secret to the job.")
    return value


def _expanded(value: Any, key: str = "") -> Any:
    """A copy with each ${NAME} filled in. A command is left to its shell, where a value stays a value."""
    if isinstance(value, dict):
        return {name: item if name == "shell" else _expanded(item, name) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    for name in _VARIABLE.findall(value):
        if SECRET_NAME.search(name) or SECRET_NAME.search(key):
            remember(_variable(name))
    return _VARIABLE.sub(lambda found: _variable(found[1]), value)


def _model(table: dict[str, Any]) -> Any:
    from evalkit.llm import as_model

    key = {"api_key": _variable(table.pop("api_key_env"))} if "api_key_env" in table else {}
    name, params = table.pop("model"), table.pop("params", {})
    return as_model(name, **params | table | key)

"""The keys of evalkit.toml. Each key's type says in words what it takes, and carries the test of it."""

from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict, get_type_hints

from evalkit.errors import InputError, suggest
from evalkit.redaction import SECRET_NAME


def _text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _share(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1


def _table(value: Any, test: Any = None) -> bool:
    return isinstance(value, dict) and (test is None or all(map(test, value.values())))


def _list(value: Any, test: Any) -> bool:
    return isinstance(value, list) and all(map(test, value))


_A_SHARE = "a share from 0 to 1, such as 0.05 for 5%"
Text = Annotated[str, "text in quotes", _text]
MaybeText = Annotated[str | None, "text in quotes", _text]
Flag = Annotated[bool, "true or false", lambda v: isinstance(v, bool)]
Count = Annotated[int | None, "a whole number above 0", lambda v: type(v) is int and v > 0]
Amount = Annotated[float | None, "a number above 0", lambda v: type(v) in (int, float) and v > 0]
Share = Annotated[float, _A_SHARE, _share]
Table = Annotated[dict[str, Any], "a table", _table]
Texts = Annotated[dict[str, str], "a table of texts", lambda v: _table(v, _text)]
Variable = Annotated[str, "the name of an environment variable", lambda v: _text(v) and v.isidentifier()]
Graders = Annotated[
    list[Any] | None, 'a list, such as ["contains"]', lambda v: v and _list(v, lambda one: _text(one) or _table(one))
]


class TopKeys(TypedDict, total=False):
    suite: Text
    cases: Text
    columns: Texts
    graders: Graders
    judge_model: Annotated[Any, "a model's name, or a table", lambda v: _text(v) or _table(v)]
    main_branch: Text
    store: Text
    targets: Annotated[Any, "tables such as [targets.staging]", lambda v: _table(v, _table)]
    profiles: Annotated[Any, "tables such as [profiles.nightly]", lambda v: _table(v, _table)]
    gate: Table
    alerts: Table


class GateKeys(TypedDict, total=False):
    max_drop: Annotated[Any, f"{_A_SHARE}, or a table of them by metric", lambda v: _share(v) or _table(v, _share)]
    floors: Annotated[Any, "a table of pass rates from 0 to 1, by category", lambda v: _table(v, _share)]
    confirm: Flag
    max_reruns: Count
    require_calibrated: Flag


class ModelKeys(TypedDict, total=False):
    model: Text
    base_url: Text
    api_key_env: Variable
    timeout: Amount
    params: Table


class ChatKeys(ModelKeys, total=False):
    system: Text
    prompt: Text


class FunctionKeys(TypedDict):
    function: Text


class ShellKeys(TypedDict, total=False):
    shell: Text
    prompt: Text
    timeout: Amount
    env: Texts


class HttpKeys(TypedDict, total=False):
    url: Text
    method: Text
    headers: Texts
    body: Table
    answer: Text
    context: Text
    tool_calls: Text
    timeout: Amount


TARGET_KEYS = {"function": FunctionKeys, "shell": ShellKeys, "model": ChatKeys, "url": HttpKeys}


@dataclass(frozen=True)
class Profile:
    """One way to run the project. `sample` asks for a subset, and `every_hours` says how often a run is due."""

    target: MaybeText = None
    sample: Count = None
    graders: Graders = None
    pairwise: Flag = False
    every_hours: Amount = None
    repeats: Count = None
    concurrency: Count = None
    rpm: Amount = None
    timeout: Amount = None
    max_cost: Amount = None
    max_minutes: Amount = None

    @property
    def options(self) -> dict[str, Any]:
        """What it says about the arguments of `run`."""
        names = ("repeats", "concurrency", "rpm", "timeout", "max_cost", "max_minutes")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Alerts:
    """`prompts` are the files whose last change an alert names, seen from the project's root."""

    dashboard_url: MaybeText = None
    slack_webhook_env: Variable = "SLACK_WEBHOOK_URL"
    pagerduty_key_env: Variable = "PAGERDUTY_ROUTING_KEY"
    pagerduty_url: Text = "https://events.pagerduty.com/v2/enqueue"
    warn_drop: Share = 0.03
    critical_drop: Share = 0.10
    prompts: Annotated[list[str], "a list of files", lambda v: _list(v, _text)] = field(default_factory=list)


def checked(table: dict[str, Any], keys: type, place: str = "") -> dict[str, Any]:
    """The table, if `keys` knows all that is in it. No message repeats a value, which could be a secret."""
    kinds = get_type_hints(keys, include_extras=True)
    for name, value in table.items():
        if name not in kinds:
            cure = suggest(name.lower(), kinds)
            if SECRET_NAME.search(name):
                cure = f" Secrets stay in the environment: the file only names the variable.{cure}"
            elif place and name in TopKeys.__annotations__:
                cure = " Move it above the first [table]."
            raise InputError(f"there is no key {place}{name}.{cure} The keys here are {', '.join(kinds)}.")
        words, test = kinds[name].__metadata__
        if not test(value):
            quoted = isinstance(value, str) and "variable" not in words
            found = " It is empty." if value in ("", []) else " It is text, in quotes." if quoted else ""
            raise InputError(f"{place}{name} must be {words}.{found}")
    return table

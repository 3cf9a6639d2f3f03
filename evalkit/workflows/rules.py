"""The gate's settings: those that a call gives, over those of evalkit.toml."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from evalkit.analysis.differences import PASS_RATE
from evalkit.analysis.findings import Finding, Floors, check_share
from evalkit.analysis.scoreboard import NO_CATEGORY
from evalkit.errors import InputError, suggest
from evalkit.store.results import Results
from evalkit.workflows.config import load_config
from evalkit.workflows.running import check_positive

MAX_DROP = 0.05
MaxDrop = float | Mapping[str, float]


@dataclass
class Rules:
    """What is not given comes from evalkit.toml, but for `confirm`: only asking for it calls the target.

    max_drop            the share by which a metric may worsen (0.05), or one for each metric, `pass_rate` and `default`
    floors              each category's lowest pass rate
    confirm             re-run the suspects, to tell a regression from noise
    target, graders     what made the run, if this process did not; by default those of evalkit.toml
    max_reruns          the most re-runs of this run, over all gates
    require_calibrated  inconclusive unless every judge is trusted
    """

    max_drop: MaxDrop | None = None
    floors: Floors = None
    confirm: bool = False
    target: Callable[..., Any] | str | None = None
    graders: Any = None
    max_reruns: int | None = None
    require_calibrated: bool | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Rules:
        known = cls.__dataclass_fields__
        for name in given.keys() - known:
            raise InputError(f"The gate has no rule {name!r}.{suggest(name, known)} It has {', '.join(known)}.")
        rules = cls(**{name: value for name, value in given.items() if value is not None})
        for name, share in _by_metric(rules.max_drop).items():
            check_share("max_drop" if name == "default" else f"max_drop of {name}", share)
        if not isinstance(rules.floors or {}, Mapping):
            raise InputError(f'floors gives a pass rate by category, as in {{"billing": 0.9}}, not {rules.floors!r}.')
        for category, floor in (rules.floors or {}).items():
            check_share(f"The floor of {category}", floor)
        check_positive("max_reruns", rules.max_reruns or None, whole=True)
        if not isinstance(rules.confirm, bool):
            raise InputError(f"confirm is True or False, not {rules.confirm!r}.")
        return rules

    def settled(self, results: Results, metrics: Collection[str]) -> tuple[Rules, list[Finding]]:
        """The rules for this run, and a note for each name in the file that fits nothing in it."""
        config, info = load_config(), results.info
        if config.suite not in (None, info.suite) and not config.owns(info.dataset_path):
            config = replace(config, gate={})
        given, listed = _by_metric(self.max_drop), _by_metric(config.gate.get("max_drop"))
        known = [PASS_RATE, "pass_rate", "default", *metrics]
        for name in (given.keys() - listed) if metrics else ():
            if name not in known:
                raise InputError(f"max_drop names {name!r}, but the run has no such metric.{suggest(name, known)}")
        categories = {name or NO_CATEGORY for name in results.case_table.column("category").to_pylist()}
        floors = config.floors(info.dataset_path, info.profile, categories, self.floors)
        notes = list(_unknown("max_drop", "metric", listed if metrics else (), known))  # another profile may have it
        if not config.cases and self.floors is None:  # so these cases may well be the ones that it means
            notes += _unknown("floors", "category", config.gate.get("floors", {}).keys() - floors, categories)
        unset = [key for key in ("max_reruns", "require_calibrated") if getattr(self, key) is None]
        rest: dict[str, Any] = {key: config.gate.get(key) for key in unset}
        return replace(self, max_drop=given if "default" in given else listed | given, floors=floors, **rest), notes

    def limits(self, metrics: Collection[str]) -> dict[str, float]:
        """Each metric's tolerated drop."""
        named = _by_metric(self.max_drop)
        usual = named.get("default", MAX_DROP)
        return {PASS_RATE: named.get("pass_rate", usual)} | dict.fromkeys(metrics, usual) | named


def _by_metric(max_drop: MaxDrop | None) -> dict[str, float]:
    if max_drop is None:
        return {}
    return dict(max_drop) if isinstance(max_drop, Mapping) else {"default": max_drop}


def _unknown(key: str, noun: str, names: Collection[str], known: Collection[str]) -> Iterator[Finding]:
    for name in sorted(set(names).difference(known)):
        yield Finding("limit", "note", f"{key} names {name!r}, but the run has no such {noun}.{suggest(name, known)}")

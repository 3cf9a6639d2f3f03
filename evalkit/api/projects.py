"""A project with an evalkit.toml: `init` starts one, and `run_profile` runs it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalkit.analysis.findings import check_floors, count
from evalkit.analysis.scoreboard import NO_CATEGORY
from evalkit.api.making import project_cases, run
from evalkit.api.outcomes import Outcome, run_and_gate
from evalkit.api.runs import RunLike, StoreLike, get
from evalkit.datasets import Dataset
from evalkit.errors import InputError
from evalkit.store.folder import open_store
from evalkit.views.blocks import Banner, Block, Table, Text
from evalkit.views.shown import Shown
from evalkit.workflows.baselines import baseline_for
from evalkit.workflows.config import Config, load_config
from evalkit.workflows.sampling import quick_subset
from evalkit.workflows.settings import Profile

Target = Callable[..., Any] | str | None


def _chosen(config: Config, profile: str | None, target: Target) -> tuple[Profile, str | None]:
    """The profile, and the name of the target to run. A function given with a profile stands in for its target."""
    settings = config.profile(profile) if profile else Profile()
    name = target if isinstance(target, str) else settings.target
    if name is None and len(config.targets) == 1 and (target is None or profile):
        (name,) = config.targets
    if name is None and target is None:
        ways = "--target module:function, --shell COMMAND or --model NAME"
        if config.targets:
            ways += f", or --target with a name from evalkit.toml ({', '.join(config.targets)})"
        raise InputError(f"Say what to run, with {ways}. To resume a run, repeat its whole command with --resume.")
    return settings, name


def profile_cases(
    profile: str | None,
    cases: Any = None,
    target: Target = None,
    *,
    columns: Mapping[str, str] | None = None,
    baseline: RunLike | None = None,
    floors: Mapping[str, float] | None = None,
    suite: str | None = None,
    store: StoreLike = None,
) -> Dataset:
    """The cases that a profile runs. A part of a set is not sampled again."""
    config = load_config()
    dataset = project_cases(config, cases, columns)
    settings, target_name = _chosen(config, profile, target)
    if len(dataset) < len(dataset.all_ids):
        return dataset
    categories = {case.category or NO_CATEGORY for case in dataset}
    floors = config.floors(dataset.path, profile, categories, floors)
    check_floors(floors, categories)  # in a sample, the gate could not tell a typo from a category left out
    if not settings.sample:
        return dataset
    suite = suite or config.suite or dataset.name or "default"
    if baseline is None or baseline == "baseline":
        known = baseline_for(open_store(store), suite, target_name)
    else:
        known = get(baseline, suite=suite, store=store).results
    return quick_subset(dataset, settings.sample, known, floors)


def run_profile(
    profile: str | None = None,
    *,
    cases: Any = None,
    target: Target = None,
    graders: Any = None,
    columns: Mapping[str, str] | None = None,
    baseline: RunLike | None = None,
    confirm: bool | None = None,
    max_drop: float | Mapping[str, float] | None = None,
    floors: Mapping[str, float] | None = None,
    out: str | os.PathLike[str] | None = None,
    suite: str | None = None,
    store: StoreLike = None,
    **options: Any,
) -> Outcome:
    """What `evalkit run --profile` does: run, gate against the approved baseline, and confirm the suspects.

    Any argument overrides evalkit.toml, and the options are those of `run`.
    """
    config = load_config()
    settings, target_name = _chosen(config, profile, target)
    place: dict[str, Any] = {"suite": suite or config.suite, "store": store}
    dataset = profile_cases(profile, cases, target, columns=columns, baseline=baseline, floors=floors, **place)
    place["suite"] = place["suite"] or dataset.name
    options = settings.options | {name: value for name, value in options.items() if value is not None}
    options.setdefault("name", Path(out).stem if out else profile or target_name)
    function = target if callable(target) else config.target(str(target_name))
    if graders is None and (profile or cases is None):
        graders = config.graders(settings.graders, options.get("judge_model"))
    judge = (options.get("judge_model") or config.judge_model()) if settings.pairwise else None
    confirm = config.gate.get("confirm", True) if confirm is None else confirm
    outcome = run_and_gate(
        lambda: run(dataset, function, graders, profile=profile, target_name=target_name, **place, **options),
        baseline=baseline,
        rules={"confirm": confirm, "max_drop": max_drop, "floors": floors},
        out=out,
        source=dataset.path,
        pairwise_model=judge,
        **place,
        **{name: options[name] for name in ("concurrency", "rpm", "max_cost", "max_minutes") if name in options},
    )
    if settings.pairwise and (judge is None or outcome.comparison is None):
        lacking = "a judge_model in evalkit.toml" if judge is None else "a baseline"
        outcome.notes.append(f"Pairwise judging was left out: it needs {lacking}.")
    return outcome


@dataclass(repr=False)
class Starter(Shown):
    """What `init` did. `kept` lists the files that were already there."""

    folder: Path
    written: list[str]
    kept: list[str]
    cautions: list[str]

    def _blocks(self) -> list[Block]:
        def grouped(names: list[str]) -> list[str]:
            tops = Counter(n.split("/")[0] if n.startswith(("data/", "notebooks/")) else n for n in names)
            return [top if top in names else f"{top}/ ({count(n, 'file')})" for top, n in tops.items()]

        rows = [[name, "written"] for name in grouped(self.written)]
        rows += [[name, "already there, left as it is"] for name in grouped(self.kept)]
        more = "To merge one by hand, run `evalkit init` in an empty folder." if self.kept else ""
        steps = "Next: `evalkit run --profile pr_check` runs the example, and evalkit.toml takes your own application."
        return [
            Banner(f"A starter project in {self.folder}", "good"),
            Table(["file", "state"], rows, more=more),
            *(Text(caution, "warn") for caution in self.cautions),
            Text(steps),
        ]

    def _summary(self) -> dict[str, Any]:
        return vars(self)


def init(folder: str | os.PathLike[str] = ".", *, source: str | None = None) -> Starter:
    """Write a working project: evalkit.toml, an example, notebooks, and CI files for GitHub and GitLab.

    Nothing is overwritten. `source` is the git URL or path from which CI installs evalkit. By default it is the URL
    that this copy came from, or else a wheel of this copy, put in ci/.
    """
    from evalkit.workflows.starting import cautions, write_starter

    path = Path(folder).expanduser().resolve()
    written, kept = write_starter(path, source)
    return Starter(path, written, kept, cautions(path, written))

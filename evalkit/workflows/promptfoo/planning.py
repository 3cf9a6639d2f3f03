"""Turns a config into a target and a grader for each prompt and provider, before any call is paid for."""

from __future__ import annotations

import sys
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

from evalkit.datasets import Dataset
from evalkit.datasets.promptfoo import Promptfoo, dataset_of, several
from evalkit.errors import InputError
from evalkit.workflows.promptfoo.prompts import Unsupported, read_prompts
from evalkit.workflows.promptfoo.providers import read_provider, target_of
from evalkit.workflows.promptfoo.scoring import Assertions


def plan(source: Promptfoo, providers: Any, judge: Any) -> tuple[Dataset, dict[str, Any], list[str]]:
    """The cases, each run's target and grader by its name, and a sentence on each part that is left out."""
    config, dataset, targets = source.config, dataset_of(source), dict[str, Any]()
    unsupported = [f"the config's {key}" for key in ("extensions", "redteam") if config.get(key)]
    given = several(providers or config.get("providers") or config.get("targets"))
    entries = [entry for item in given for entry in several(source.inlined(item) if isinstance(item, str) else item)]
    for (number, written), entry in product(enumerate(several(config.get("prompts") or "{{prompt}}"), 1), entries):
        try:
            for prompt, provider in product(read_prompts(source, written, number), [read_provider(source, entry)]):
                if any(fnmatchcase(prompt.label, only) for only in several(provider.get("prompts", "*"))):
                    name = f"{prompt.label} / {provider['label']}"
                    if name in targets:
                        name += f" {len(targets) + 1}"
                    targets[name] = target_of(source, provider, prompt, dataset), prompt
        except Unsupported as error:
            unsupported.append(str(error))
    left_out = [f"Cannot be run here: {what}." for what in dict.fromkeys(unsupported)]
    if not targets:
        raise InputError(f"{source.path} has no prompt and provider to run. {' '.join(left_out) or 'Name one.'}")
    models = [model for target, _ in targets.values() for model in several(target.evalkit_spec.parts.get("model"))]
    for model in models:
        model.check()
    assertions = Assertions(source, dataset, judge, *models[:1])  # one judge for all, so that the runs compare
    dataset.notices += dict.fromkeys(source.notices)
    return dataset, {name: (target, assertions.grader(prompt)) for name, (target, prompt) in targets.items()}, left_out


def graders_of(dataset: Dataset, judge: Any) -> list[Any]:
    """The assertions of promptfoo's tests, for a target that is the user's own."""
    source = Promptfoo(Path(dataset.path or ""))
    dataset_of(source)  # which reads the judges' settings
    grader = Assertions(source, dataset, judge).grader()
    sys.stderr.writelines(f"{notice}\n" for notice in source.notices)
    return [grader]

"""`evalkit demo`: two hidden regressions in the example project."""

from __future__ import annotations

import shlex
import sys
import tempfile
from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli.common import Json, emit


def demo(
    store: Annotated[str | None, typer.Option(help="Keep the runs in this store. By default none are kept.")] = None,
    as_json: Json = False,
) -> None:
    """Run two example applications, and find what their second versions broke."""
    from evalkit.importing import import_function
    from evalkit.views.blocks import Heading, Text
    from evalkit.views.terminal import show
    from evalkit.workflows.bundled import bundled

    data = bundled("data")
    with tempfile.TemporaryDirectory() as scratch:
        support, triage = [], []
        for version in ("v1", "v2"):
            bot = import_function(f"support_bot.py:{version}", data)
            graders = [ek.contains(), ek.excludes()]
            support.append(
                ek.run(data / "support.jsonl", bot, graders, name=f"support-{version}", store=store or scratch)
            )
            command = shlex.join([sys.executable, str(data / "triage_agent.py")])
            agent = ek.shell(command, prompt=data / "prompts" / f"triage-{version}.md")
            triage.append(
                ek.run(data / "triage.jsonl", agent, [ek.fields()], name=f"triage-{version}", store=store or scratch)
            )
        bots, agents = ek.compare(*support), ek.compare(*triage)
        if as_json:
            return emit(
                {"support": bots, "support_gate": bots.gate(), "triage": agents, "triage_gate": agents.gate()}, True
            )
        bots._most = support[0]._most_failed = 3
        return show(
            [
                Heading("1. A support bot that retrieves from a knowledge base, as it is today"),
                *support[0]._blocks(),
                Heading("2. Its next version has the same total. Is it as good?"),
                *bots._blocks(),
                Text(f"No: {len(bots.broke)} answers that were right are now wrong, and the gate blocks it.", "bad"),
                Heading("3. An issue-triage command, before and after an edit to its prompt"),
                *agents._blocks(),
                *agents.gate()._blocks(),
                Heading("Next"),
                Text("`evalkit init` writes a starter project. `evalkit run --help` shows how to run your own cases."),
            ]
        )

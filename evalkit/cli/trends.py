"""The commands that watch runs over time: trend and alert."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from evalkit.cli.common import Json, StorePath, Suite, emit
from evalkit.errors import InputError

PICTURES = (".png", ".svg", ".pdf")


def trend(
    suite: Suite = None,
    metric: Annotated[str | None, typer.Option(help="One metric, instead of all.")] = None,
    category: Annotated[str | None, typer.Option(help="One category, instead of the whole set.")] = None,
    profile: Annotated[str | None, typer.Option(help="The series of this profile.")] = None,
    target: Annotated[str | None, typer.Option(help="The series of this target.")] = None,
    branch: Annotated[str | None, typer.Option(help="The series of this branch.")] = None,
    scheduled: Annotated[bool | None, typer.Option("--scheduled/--unscheduled", help="Which kind of runs.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add the cases and commits behind a decline.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Also save the plot: .png, .svg or .pdf.")] = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Show how quality has moved over time, and which alerts stand."""
    from evalkit.api.trends import history

    if plot and plot.suffix.lower() not in PICTURES:
        raise InputError(f"A plot cannot be saved as {plot.name}. End its name with one of {', '.join(PICTURES)}.")
    series: dict[str, Any] = {"profile": profile, "target": target, "branch": branch, "scheduled": scheduled}
    found = history(suite, metric=metric, category=category, store=store, **series)
    if plot:
        from evalkit.store.files import replacing

        with replacing(plot) as temporary:
            found.plot().figure.savefig(temporary, format=plot.suffix[1:].lower(), dpi=150)
    emit({"history": found, "decline": found.explain()} if explain else found, as_json)


def alert(
    suite: Suite = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the messages; send and record nothing.")] = False,
    gate: Annotated[str | None, typer.Option(metavar="RUN", help="Also alert if the gate blocks this run.")] = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Tell Slack and PagerDuty what is newly wrong and what has recovered. A failed delivery still exits 0."""
    from evalkit.api import trends
    from evalkit.api.comparisons import compare

    run = verdict = None
    if gate:
        comparison = compare("baseline", gate, store=store)
        run, verdict = comparison.candidate, comparison.gate(confirm=False)
    emit(trends.alert(suite, dry_run=dry_run, verdict=verdict, run=run, store=store), as_json)

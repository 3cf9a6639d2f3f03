"""Labels without Jupyter: evalkit labels export, import and tags."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli.common import Columns, Json, StorePath, assignments, emit, print_json

app = typer.Typer(help="Send out sheets to label, and take them in.", no_args_is_help=True)
RunName = Annotated[str, typer.Argument(help="A name, id, id prefix, latest or baseline.")]
Scale = Annotated[tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="A scale, not pass or fail.")]
Classes = Annotated[list[str] | None, typer.Option("--class", help="One of your own classes. May be repeated.")]


@app.command()
def export(
    run: RunName,
    file: Annotated[Path, typer.Argument(help="The sheet to write: .xlsx or .csv.")],
    metric: Annotated[str, typer.Option(help="What is to be judged.")],
    n: Annotated[int | None, typer.Option("--n", "-n", help="How many outputs. By default all.")] = None,
    queue: Annotated[str, typer.Option(help="random, failures or disagreements.")] = "random",
    scale: Scale = None,
    classes: Classes = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Write a sheet of outputs to label, with no scores in it."""
    path = ek.export_labels(
        run, file, metric=metric, n=n, queue=queue, scale=scale, classes=classes or None, store=store
    )
    if as_json:
        print_json({"path": path})
    else:
        print(f"Wrote {path}. Once its label column is filled in: evalkit labels import FILE --annotator NAME")


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="A sheet that came back, or any table with id and label.")],
    run: Annotated[str | None, typer.Option(help="The run that was labelled. An exported sheet knows it.")] = None,
    metric: Annotated[str | None, typer.Option(help="What was judged. An exported sheet knows it.")] = None,
    annotator: Annotated[str | None, typer.Option(help="Who labelled. An exported sheet needs it.")] = None,
    random: Annotated[bool, typer.Option("--random", help="The rows were drawn at random.")] = False,
    scale: Scale = None,
    classes: Classes = None,
    columns: Columns = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take back what the same command saved.")] = False,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Save a sheet's labels: all of them, or at any fault none."""
    added = ek.add_labels(
        run,
        file,
        metric=metric,
        annotator=annotator,
        random=random,
        scale=scale,
        classes=classes or None,
        columns=assignments("--column", columns),
        undo=undo,
        store=store,
    )
    emit(added, as_json)


@app.command()
def tags(
    run: RunName = "latest",
    metric: Annotated[str | None, typer.Option(help="Count only the labels for this metric.")] = None,
    store: StorePath = None,
    as_json: Json = False,
) -> None:
    """Count a run's failures by the tags that people gave them."""
    emit(ek.failure_tags(run, metric, store=store), as_json)

"""The `evalkit` command. Exit codes: 0 passed, 1 regression, 2 bad input or usage, 3 inconclusive."""

from __future__ import annotations

import io
import os
import sys
from typing import Annotated, Any

import typer

import evalkit
from evalkit.cli import (
    calibrating,
    cases,
    demo,
    gating,
    labels,
    making,
    reading,
    reports,
    starting,
    sync,
    teams,
    trends,
)
from evalkit.errors import EvalkitError
from evalkit.redaction import redact_error

CRASHED, INTERRUPTED = 70, 130

COMMANDS: dict[str, list[Any]] = {
    "Start": [demo.demo, starting.init],
    "Run": [making.run, making.ingest, making.matrix],
    "Look": [reading.runs, reading.show, gating.compare, gating.flaky, reading.sql, reports.report, reports.view],
    "Gate and watch": [gating.gate, gating.approve, trends.trend, trends.alert],
    "Cases, labels and judges": [calibrating.calibrate],
    "Share": [teams.export, teams.prune],
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")
for panel, commands in COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(cases.app, name="cases", rich_help_panel="Cases, labels and judges")
app.add_typer(labels.app, name="labels", rich_help_panel="Cases, labels and judges")
app.add_typer(sync.app, name="sync", rich_help_panel="Share")


def _version(wanted: bool) -> None:
    if wanted:
        print(f"evalkit {evalkit.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Find what a change to an LLM application broke.

    Exit codes: 0 passed, 1 regression, 2 bad input or usage, 3 inconclusive.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        code = app(prog_name="evalkit", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        code = INTERRUPTED
    except SystemExit:  # click and rich exit with 1 on a closed pipe, which must not read as a regression
        code = CRASHED
    except Exception as error:
        code = _explain(error)
    sys.exit(code or 0)


def _explain(error: Exception) -> int:
    from evalkit.views.terminal import printable

    if os.environ.get("EVALKIT_DEBUG"):
        sys.excepthook(type(error), error, error.__traceback__)
    if hasattr(error, "format_message") and hasattr(error, "show"):  # a usage error
        error.show()
        return 2
    if isinstance(error, EvalkitError):
        message, code = str(error), error.exit_code
    elif isinstance(error, OSError) and error.filename:
        message, code = f"{error.filename}: {error.strerror}. Check the path and its permissions.", 2
    else:
        cure = "This is a fault in evalkit. Set EVALKIT_DEBUG=1 for a traceback to report."
        message, code = f"{type(error).__name__}: {error}\n{cure}", CRASHED
    print(f"Error: {printable(redact_error(message))}", file=sys.stderr)
    return code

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

COMMANDS: list[Any] = [
    *(demo.demo, starting.init, making.run, making.ingest, making.matrix),
    *(reading.runs, reading.show, gating.compare, gating.gate, gating.approve, gating.flaky),
    *(calibrating.calibrate, trends.trend, trends.alert, reports.report, reports.view),
    *(reading.sql, teams.export, teams.prune),
]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in COMMANDS:
    app.command(short_help=(command.__doc__ or "").partition("\n")[0])(command)
for name, group in {"cases": cases.app, "labels": labels.app, "sync": sync.app}.items():
    app.add_typer(group, name=name)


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

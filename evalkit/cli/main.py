"""The `evalkit` command. Exit codes: 0 passed, 1 regression, 2 bad input or usage, 3 inconclusive."""

from __future__ import annotations

import importlib
import io
import os
import pkgutil
import sys
from typing import Annotated

import typer

import evalkit
from evalkit.errors import EvalkitError
from evalkit.redaction import redact_error

CRASHED, INTERRUPTED = 70, 130

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for found in pkgutil.iter_modules([os.path.dirname(__file__)]):
    if found.name not in ("main", "common"):
        module = importlib.import_module(f"evalkit.cli.{found.name}")
        for command in getattr(module, "COMMANDS", ()):
            app.command()(command)
        if hasattr(module, "app"):
            app.add_typer(module.app, name=found.name)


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

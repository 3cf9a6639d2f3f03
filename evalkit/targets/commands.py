"""`shell`: any command, as a target."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import os
import re
import shlex
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalkit.errors import CallError, InputError, Outage
from evalkit.llm.retries import checked_timeout
from evalkit.records import Spec, as_text, described, digest
from evalkit.redaction import redact_error
from evalkit.targets.limits import MAX_OUTPUT_BYTES, TOO_LARGE, without_secrets
from evalkit.targets.templates import Source, check_unchanged, read_prompt

TEMPORARY_FAILURE = 75  # EX_TEMPFAIL in sysexits.h
STDERR_BYTES = 2000
_SCRIPT = re.compile(r"[\w./-]+\.(?:py|sh|js|mjs|ts|rb)\b")


def shell(
    command: str | Sequence[Source],
    *,
    prompt: Source | None = None,
    timeout: float | None = None,
    cwd: Source | None = None,
    env: Mapping[str, str] | None = None,
) -> Callable[..., Awaitable[str]]:
    """A target that runs a command for each case, and takes what it prints for the answer.

    Standard input is the prompt, a blank line, then the case's input. Exit code 75 reports an outage, and any other
    but 0 a crash. A timeout ends the command and all that it started. `env` adds to the environment.
    """
    line = command if isinstance(command, str) else shlex.join(map(str, command))
    if not line.strip():
        raise InputError('The command is empty. Give one that reads standard input, as in "python agent.py".')
    if cwd is not None and not Path(cwd).is_dir():
        raise InputError(f"There is no folder {Path(cwd).absolute()} to run the command in. Check cwd=.")
    checked_timeout(timeout)
    text, files = read_prompt(prompt)
    opening = text.rstrip("\n") + "\n\n" if text else ""

    async def target(input: Any) -> str:
        data = (opening + as_text(input)).encode(errors="replace")
        try:
            async with asyncio.timeout(timeout):
                process = await _run(line, data, cwd=cwd, env={**os.environ, **env} if env else None)
        except TimeoutError:
            raise TimeoutError(f"The command did not finish within {timeout:g} s.") from None
        return process.answer()

    def scripts() -> dict[str, str]:
        """An edited script is another target, so that a resumed run cannot mix two versions."""
        paths = {name: Path(cwd or ".", name) for name in _SCRIPT.findall(line)}
        return {name: digest(path.read_text(errors="replace")) for name, path in paths.items() if path.is_file()}

    config = {
        "command": redact_error(line),
        "prompt": text,
        "env": without_secrets(dict(env or {})),
        "scripts": scripts,
    }
    check = functools.partial(check_unchanged, "shell", (text, files))
    return described(target, "shell", Spec("shell", config, check=check, files=files, parts={"timeout": timeout}))


class _Process(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.stdout, self.stderr = bytearray(), b""
        self.exited, self.closed = asyncio.Event(), asyncio.Event()
        self.transport: Any = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport
        _running.add(self)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd == 2:
            self.stderr = (self.stderr + data)[-STDERR_BYTES:]
        elif len(self.stdout) <= MAX_OUTPUT_BYTES:
            self.stdout += data
        else:
            self.kill()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(self.transport.get_pid(), signal.SIGKILL)
            else:
                self.transport.kill()

    def end(self) -> None:
        if self.transport:
            if not self.closed.is_set():
                self.kill()
            self.transport.close()
            _running.discard(self)

    def answer(self) -> str:
        if len(self.stdout) > MAX_OUTPUT_BYTES:
            raise CallError(f"The command printed {TOO_LARGE}")
        code = self.transport.get_returncode()
        if code == 0:
            return self.stdout.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").rstrip("\n")
        tail = bytes(self.stderr.strip() or self.stdout[-STDERR_BYTES:]).decode(errors="replace")
        if len(self.stderr) == STDERR_BYTES:
            tail = tail.split(maxsplit=1)[-1]  # the cut may have gone through a key, whose rest would not be masked
        said = "\n".join(redact_error(tail).strip().splitlines()[-10:])
        how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        raise (Outage if code == TEMPORARY_FAILURE else CallError)(
            f"The command {how}" + (f": {said}" if said else ".")
        )


_running: set[_Process] = set()


async def _run(line: str, data: bytes, **options: Any) -> _Process:
    atexit.unregister(_kill_running)
    atexit.register(_kill_running)  # in a session of its own, a command never sees the terminal's Ctrl-C
    process, loop = _Process(), asyncio.get_running_loop()
    starting = asyncio.ensure_future(loop.subprocess_shell(lambda: process, line, start_new_session=True, **options))
    try:
        await asyncio.shield(starting)
        stdin = process.transport.get_pipe_transport(0)
        stdin.write(data)
        stdin.close()
        await process.exited.wait()
        with contextlib.suppress(TimeoutError):  # something that it left in the background may hold the pipes open
            async with asyncio.timeout(1):
                await process.closed.wait()
        return process
    finally:
        starting.add_done_callback(lambda _: process.end())
        await asyncio.wait([starting])  # a call that is cancelled while it starts must not end before its command


def _kill_running() -> None:
    for process in list(_running):
        process.kill()

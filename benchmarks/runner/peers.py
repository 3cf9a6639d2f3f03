"""Installs each peer in an environment of its own, and says how to start every tool."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(__file__).parents[1] / ".peers"
TOOLS = Path(__file__).parent / "tools"
PEERS = {
    "promptfoo": ["promptfoo@0.126.0"],
    "pydantic-evals": ["pydantic-evals==2.85.0", "pydantic-ai-slim[openai]==2.85.0", "openai[aiohttp]"],
    "inspect-ai": ["inspect-ai==0.3.299", "openai[aiohttp]"],
    "deepeval": ["deepeval==4.3.1", "openai[aiohttp]"],
}
LOOPS = ["sdk-loop", "sdk-loop-aiohttp"]
QUIET = {
    "DO_NOT_TRACK": "1",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
    "PROMPTFOO_DISABLE_TELEMETRY": "1",
    "PROMPTFOO_DISABLE_UPDATE": "1",
    "PROMPTFOO_DISABLE_SHARING": "1",
    "PROMPTFOO_DISABLE_REMOTE_GENERATION": "1",
}


def install(peer):
    folder, wanted = HOME / peer, "\n".join(PEERS[peer])
    marker = folder / "installed.txt"
    if marker.exists() and marker.read_text() == wanted:
        return
    installer = "micromamba" if peer == "promptfoo" else "uv"
    if not shutil.which(installer):
        sys.exit(f"Installing {peer} needs {installer} on PATH. Install it, or leave {peer} out with --tools.")
    print(f"Installing {peer} in {folder}", file=sys.stderr)
    if peer == "promptfoo":
        steps = [
            ["micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge", "nodejs=24"],
            [folder / "bin/npm", "install", "--global", "--prefix", folder, "--no-fund", "--no-audit", *PEERS[peer]],
        ]
    else:
        steps = [
            ["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, folder],
            ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", folder, *PEERS[peer]],
        ]
    for step in steps:
        subprocess.run(step, check=True, env=os.environ | {"PATH": search_path(peer)})
    marker.write_text(wanted)


def search_path(tool):
    return f"{HOME / tool / 'bin'}{os.pathsep}{os.environ['PATH']}"


def command(tool):
    if tool == "promptfoo":
        options = ["--no-table", "--no-progress-bar", "--no-cache", "--no-write"]
        return [HOME / tool / "bin/promptfoo", "eval", "-c", TOOLS / "with_promptfoo.mjs", *options]
    if tool in LOOPS:
        return [sys.executable, TOOLS / "with_sdk.py", tool]
    python = HOME / tool / "bin/python" if tool in PEERS else sys.executable
    return [python, TOOLS / f"with_{tool.replace('-', '_')}.py"]

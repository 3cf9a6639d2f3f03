"""Which commit a run was made from, and what set it off."""

from __future__ import annotations

import os
import subprocess
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from evalkit.engine.progress import in_notebook

INTERFACE: ContextVar[str | None] = ContextVar("evalkit_interface", default=None)  # "cli" or "pytest"
_EVENTS = {
    "pull_request_target": "pull_request",
    "merge_group": "pull_request",
    "merge_request_event": "pull_request",
    "external_pull_request_event": "pull_request",
    "workflow_dispatch": "manual",
    "web": "manual",
}


def git(*arguments: str, cwd: Path | None = None) -> str | None:
    """What git prints, or None where there is no git or no answer."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", errors="replace", timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None


def provenance() -> dict[str, Any]:
    """A run header's commit, branch and trigger. CI checks out a detached HEAD, so its variables come first."""
    lines = (git("status", "--porcelain=v2", "--branch", "--untracked-files=no") or "").splitlines()
    said = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    commit, branch = (None if said.get(key, "(")[0] == "(" else said[key] for key in ("branch.oid", "branch.head"))
    env = os.environ.get
    event = None
    if env("GITHUB_ACTIONS") == "true":
        commit, event = env("GITHUB_SHA") or commit, env("GITHUB_EVENT_NAME")
        branch = env("GITHUB_HEAD_REF") or env("GITHUB_REF_NAME") or branch
        event = "pull_request" if env("GITHUB_HEAD_REF") else event
    elif env("GITLAB_CI") == "true":
        commit, event = env("CI_COMMIT_SHA") or commit, env("CI_PIPELINE_SOURCE")
        branch = env("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME") or env("CI_COMMIT_REF_NAME") or branch
        event = "pull_request" if env("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME") else event
    ci = "true" in (env("GITHUB_ACTIONS"), env("GITLAB_CI"), env("CI"))
    local = INTERFACE.get() or ("notebook" if in_notebook() else "script")
    return {
        "commit_sha": commit,
        "branch": branch,
        "dirty": any(not line.startswith("# ") for line in lines) if lines else None,
        "triggered_by": _EVENTS.get(event, event) if event else local,
        "ci": ci,
    }

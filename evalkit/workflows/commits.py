"""The commits between two runs, and who changed which line of a prompt."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evalkit.store.results import RunInfo
from evalkit.workflows.provenance import git

_BLAMED = re.compile(r"^([0-9a-f]{40,64}) \d+ (\d+).*\nauthor (.*)\n((?:[^\t].*\n)*)\t(.*)", re.MULTILINE)


@dataclass
class Commit:
    sha: str
    author: str
    subject: str


@dataclass
class PromptLine:
    """A line that `sha` wrote or, if it has no `number`, removed."""

    file: str
    number: int | None
    sha: str
    author: str
    text: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.number}" if self.number else f"{self.file}, removed"


@dataclass
class Changes:
    """`note` says why there are no commits, or what they leave out."""

    commits: list[Commit] = field(default_factory=list)
    lines: list[PromptLine] = field(default_factory=list)
    note: str = ""


def changes_between(old: RunInfo, new: RunInfo, root: Path, prompts: Iterable[str] = ()) -> Changes:
    """The prompts are the files that the target read, and those that `prompts` names or matches under `root`."""
    start, end = old.commit_sha or "", new.commit_sha or ""
    if not all(re.fullmatch("[0-9a-f]{7,64}", sha) for sha in (start, end)):
        return Changes(note="No commits can be listed: the runs did not both record one.")
    edits = "Edits that were not committed may play a part." if old.dirty or new.dirty else ""
    if start == end:
        cause = edits or "Look for the cause in the model, the data or a service."
        return Changes(note=f"Both runs were made from commit {end[:7]}. {cause}")
    log = git("log", "--format=%h%x00%aN%x00%s", f"{start}..{end}", "--", cwd=root)
    if log is None:
        return Changes(note=f"This checkout lacks the commits {start[:7]}..{end[:7]}. In CI, fetch the whole history.")
    # A relative path was given from the run's working folder, which may lie anywhere under the root.
    read = (f if Path(f).is_absolute() else f":(glob)**/{f.replace('../', '')}" for f in new.target.get("files", ()))
    diff = ("diff", "--name-only", "--relative", "-z", start, end, "--")
    files = dict.fromkeys(name for p in (*read, *prompts) for name in (git(*diff, str(p), cwd=root) or "").split("\0"))
    lines = [line for name in files if name for line in _changed_lines(name, start, end, root)]
    return Changes([Commit(*row.split("\0", 2)) for row in log.split("\n") if row], lines, edits)


def _changed_lines(file: str, start: str, end: str, root: Path) -> Iterator[PromptLine]:
    blame = git("blame", "--line-porcelain", f"{start}..{end}", "--", file, cwd=root) or ""
    present = set()
    for sha, number, author, fields, text in _BLAMED.findall(blame):
        present.add(text)
        if "boundary" not in fields.split("\n") and text.strip():
            yield PromptLine(file, int(number), sha[:7], author, text)
    # Blame cannot see a deleted line, and a dropped instruction is as likely a cause as a new one.
    gone = set((git("show", f"{start}:./{file}", cwd=root) or "").split("\n")) - present
    log = git("log", "-p", "-U0", "--no-color", "--format=%x00%H %aN", f"{start}..{end}", "--", file, cwd=root) or ""
    for patch in log.split("\0")[1:]:
        sha, _, author = patch.partition("\n")[0].partition(" ")
        for text in re.findall(r"^-(.*\S.*)", patch.partition("\n@@")[2], re.MULTILINE):
            if text in gone:
                gone.remove(text)
                yield PromptLine(file, None, sha[:7], author, text)

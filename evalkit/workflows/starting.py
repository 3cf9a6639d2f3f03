"""Writes the starter project."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import re
import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from evalkit.errors import InputError
from evalkit.redaction import redact_error
from evalkit.store.files import write_failure
from evalkit.workflows.bundled import bundled
from evalkit.workflows.provenance import git

_PACKAGE = Path(__file__).parent.parent
_DISTRIBUTION = "evalkit-lab"
_OWN_STORE = """\
# The example's runs stay apart. Without the next line, a notebook shares the project's store with the command line.
%env EVALKIT_STORE=../.evalkit/.examples

"""
_TEMPLATES = {
    "evalkit.toml": "evalkit.toml",
    "ci/requirements.txt": "requirements.txt",
    ".github/workflows/evals-pr.yml": "github-pr.yml",
    ".github/workflows/evals-main.yml": "github-main.yml",
    ".gitlab-ci.yml": "gitlab.yml",
    ".evalkit/.gitignore": "store.gitignore",
}


def write_starter(folder: Path, source: str | None) -> tuple[list[str], list[str]]:
    """The files that were written, and those that were already there and stay as they are."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for the project.")
    files = {f"{part}/{name}": content for part in ("data", "notebooks") for name, content in _files(bundled(part))}
    files |= {name: _with_own_store(content) for name, content in files.items() if name.endswith(".ipynb")}
    requirement, wheel = _installer(source)
    values = {"MAIN_BRANCH": _main_branch(folder), "PYTHON": "{}.{}".format(*sys.version_info), "SOURCE": requirement}
    for name, template in _TEMPLATES.items():
        text = (_PACKAGE / "templates" / template).read_text(encoding="utf-8")
        files[name] = re.sub(r"@([A-Z_]+)@", lambda found: values[found[1]], text).encode()
    if wheel:
        files[requirement.removeprefix("./")] = wheel
    kept = [name for name in files if (folder / name).exists() or (folder / name).is_symlink()]
    written = [name for name in files if name not in kept]
    for name in written:
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with open(folder / name, "xb") as file:
                file.write(files[name])
        except OSError as error:
            raise write_failure(folder / name, error) from error
    return written, kept


def cautions(folder: Path, written: list[str]) -> list[str]:
    """What in the repository would keep the starter from working."""
    found = []
    needed = [".evalkit/logs", *(name for name in written if not name.startswith((".evalkit", "notebooks")))]
    if ignored := (git("check-ignore", "--", *needed, cwd=folder) or "").splitlines():
        what = "Labels and baselines live in .evalkit, and CI needs the other files"
        found.append(f"Git ignores {', '.join(ignored[:5])}. {what}: take them out of your .gitignore.")
    if prefix := (git("rev-parse", "--show-prefix", cwd=folder) or "").strip():
        found.append(f"CI files are read only at a repository's top. Move them there, and run their steps in {prefix}.")
    return found


def _files(folder: Path) -> list[tuple[str, bytes]]:
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    wanted = (path for path in paths if not any(part[0] == "." or part == "__pycache__" for part in path.parts))
    return [(path.as_posix(), (folder / path).read_bytes()) for path in wanted]


def _with_own_store(content: bytes) -> bytes:
    """The notebook with a first line of code that keeps its example runs out of the project's history."""
    notebook = json.loads(content)
    cell = next(cell for cell in notebook["cells"] if cell["cell_type"] == "code")
    cell["source"] = _OWN_STORE + "".join(cell["source"])
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode()


def _main_branch(folder: Path) -> str:
    default = git("symbolic-ref", "--short", "refs/remotes/origin/HEAD", cwd=folder)
    current, branches = (git("branch", option, cwd=folder) or "" for option in ("--show-current", "--list"))
    usual = [name for name in ("main", "master", "trunk") if name in f"{current} {branches}".split()]
    name = default.strip().removeprefix("origin/") if default else next(iter(usual), "main")
    return name if re.fullmatch(r"[\w./-]+", name) else "main"


def _installer(source: str | None) -> tuple[str, bytes | None]:
    """The line that installs evalkit in CI, and the wheel that it names, if one has to go with it."""
    if source is not None:
        if not re.fullmatch(r"(git\+\w+://|\.{0,2}/)\S*", source) or redact_error(source) != source:
            raise InputError(
                "The source must be a git URL with no password in it, such as git+https://HOST/evalkit.git@TAG, or a "
                "path such as ./vendor/evalkit. The package named evalkit on PyPI is another project."
            )
        return (f"{_DISTRIBUTION} @ {source}" if source.startswith("git+") else source), None
    installed = distribution(_DISTRIBUTION)
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if "vcs_info" in origin and origin["url"].startswith("https://") and "@" not in origin["url"]:
        return f"{_DISTRIBUTION} @ git+{origin['url']}@{origin['vcs_info']['commit_id']}", None
    # No CI machine can see the folder that this copy came from, so the copy itself goes into the project.
    stem = f"evalkit_lab-{installed.version}"
    entries = {f"evalkit/{name}": content for name, content in _files(_PACKAGE)}
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        entries[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    return f"./ci/{stem}-py3-none-any.whl", _wheel(entries, f"{stem}.dist-info/RECORD")


def _wheel(entries: dict[str, bytes], record: str) -> bytes:
    lines, packed = [], io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in entries.items():
            wheel.writestr(name, content)
            hashed = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            lines.append(f"{name},sha256={hashed},{len(content)}\n")
        wheel.writestr(record, "".join([*lines, f"{record},,\n"]))
    return packed.getvalue()

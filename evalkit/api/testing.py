"""The one run behind a marked pytest function."""

from __future__ import annotations

import pickle
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalkit.analysis.findings import run_findings
from evalkit.api.making import run
from evalkit.api.projects import profile_cases, run_profile
from evalkit.api.runs import Run
from evalkit.errors import EvalkitError, InputError
from evalkit.records import Case, digest
from evalkit.redaction import redact_error
from evalkit.store.tables import output_of
from evalkit.views.ci import Tested, case_tests, gate_test
from evalkit.views.scoreboards import fraction
from evalkit.workflows.config import load_config
from evalkit.workflows.provenance import INTERFACE


@dataclass
class Answer:
    """What a test's body gets: the case, and its first trial's output, scores by metric, and latency."""

    case: Case
    output: Any
    scores: dict[str, float | None]
    latency_s: float | None


@dataclass
class _Made:
    tests: dict[str | None, Tested] = field(default_factory=dict)  # None is the gate's
    answers: dict[str | None, Answer] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)
    error: str | None = None


class Batch:
    """`folder` is the test file's. With a `profile` or a `baseline` it is `gated`: only what blocks is a failure."""

    def __init__(
        self, folder: Path, test: str, cases: Any = None, target: Any = None, graders: Any = None, **options: Any
    ) -> None:
        self._profile = options.pop("profile", None)
        self.gated = bool(self._profile) or options.get("baseline") is not None
        if target is None and not self._profile:
            raise InputError('The mark needs a target, as in evalkit("cases.json", target=answer), or a profile=.')
        if isinstance(cases, str | Path) and (folder / cases).exists():
            cases = folder / cases
        self._root, self._target, self._graders = load_config(folder).root, target, graders
        self._root = self._root if (self._root / "evalkit.toml").exists() else Path.cwd()
        self._options: dict[str, Any] = {"name": self._profile or test} | options
        keys = ("baseline", "floors", "suite", "store")
        known = {key: options[key] for key in keys if key in options} | {"columns": self._options.pop("columns", None)}
        with chdir(self._root):
            self.dataset = profile_cases(self._profile, cases, target, **known)
        self._made: _Made | None = None

    @property
    def done(self) -> bool:
        return self._made is not None

    def run(self, ids: list[str | None], shared: Path | None, key: str) -> None:
        """Run the selected cases. Of the processes that have one `shared` folder, only the first does."""
        if shared is None:
            self._made = self._make(ids)
            return
        from filelock import FileLock

        path = shared / f"evalkit-{digest(key)}"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                path.write_bytes(pickle.dumps(self._make(ids)))
            self._made = pickle.loads(path.read_bytes())

    def result(self, case_id: str | None) -> tuple[Tested, Answer | None]:
        assert self._made is not None
        if self._made.error:
            return Tested("", "", "error", self._made.error), None
        return self._made.tests[case_id], self._made.answers.get(case_id)

    def take_summary(self) -> list[str]:
        assert self._made is not None
        lines, self._made.summary = self._made.summary, []
        return lines

    def _make(self, ids: list[str | None]) -> _Made:
        dataset = self.dataset if None in ids else self.dataset.subset(map(str, ids))  # the gate needs every case
        interface = INTERFACE.set("pytest")
        try:
            with chdir(self._root):
                if self.gated:
                    given = {"cases": dataset, "target": self._target, "graders": self._graders}
                    outcome = run_profile(self._profile, **given, **self._options)
                    made = _made(outcome.run, outcome.verdict.findings, outcome.comparison is not None)
                    made.summary += outcome.notes
                    return made
                alone = run(dataset, self._target, self._graders, **self._options)
                return _made(alone, list(run_findings(alone.results)), False)
        except Exception as error:  # told by every test, so that the run is not tried once for each
            return _Made(error=redact_error(str(error) if isinstance(error, EvalkitError) else repr(error)))
        finally:
            INTERFACE.reset(interface)


def _made(made: Run, findings: list[Any], gated: bool) -> _Made:
    results = made.results
    found = _Made({test.name: test for test in case_tests(results, findings, gated=gated)})
    found.tests[None] = gate_test(findings)
    for case_id, case in results.cases.items():
        outputs, scores = results.rows(case_id)
        if outputs:
            values = {score["metric"]: score["value"] for score in scores if score["trial"] == outputs[0]["trial"]}
            first = output_of(outputs[0])
            found.answers[case_id] = Answer(case, first.value, values, first.latency_s)
    found.summary = [f"{made.name} passed {fraction(made._board.overall.rate)}. `evalkit show {made.id}` has the rest."]
    return found

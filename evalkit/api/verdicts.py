"""What the gate answers."""

from __future__ import annotations

from typing import Any

from evalkit.analysis.differences import Diff
from evalkit.analysis.findings import EXIT_CODES, Finding, Floors, diff_findings, run_findings, status
from evalkit.store.folder import Store
from evalkit.store.results import Results
from evalkit.views.blocks import Block
from evalkit.views.shown import Shown
from evalkit.views.verdicts import verdict_blocks


class Verdict(Shown):
    """`status` is `"pass"`, `"regression"` or `"inconclusive"`, and `findings` says why."""

    def __init__(self, findings: list[Finding], subject: str) -> None:
        self.findings = findings
        self.status = status(findings)
        self.exit_code = EXIT_CODES[self.status]
        self._subject = subject

    def check(self) -> None:
        """Raise `AssertionError` unless it passed."""
        __tracebackhide__ = True
        if self.status != "pass":
            raise AssertionError(repr(self))

    def __bool__(self) -> bool:
        return self.status == "pass"  # so that `assert diff.gate()` can fail

    def _blocks(self) -> list[Block]:
        return verdict_blocks(self.findings, self._subject)

    def _summary(self) -> dict[str, Any]:
        return {"status": self.status, "exit_code": self.exit_code, "findings": self.findings}


def gate_run(store: Store, results: Results, *, floors: Floors = None) -> Verdict:
    return Verdict(list(run_findings(results, floors)), f"{results.info.name}, with no baseline")


def gate_diff(store: Store, diff: Diff, *, max_drop: float = 0.05, floors: Floors = None) -> Verdict:
    old, new = diff.baseline.info, diff.candidate.info
    return Verdict(diff_findings(diff, max_drop, floors), f"{new.name} ({new.id}) against {old.name} ({old.id})")

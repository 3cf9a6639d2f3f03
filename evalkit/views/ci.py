"""A run as tests, for JUnit XML and pytest, and as a summary that fits a pull request."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from evalkit.analysis.findings import Finding, status
from evalkit.analysis.tallies import Detail, Tally, detail, tally
from evalkit.store.results import Results
from evalkit.views.blocks import Block, clip
from evalkit.views.markdown import to_markdown
from evalkit.views.terminal import printable
from evalkit.views.verdicts import Command

MOST_BYTES = 65_000  # GitHub refuses a longer comment
_STATES = {"pass": "passed", "regression": "failure", "inconclusive": "error"}


@dataclass
class Tested:
    """`state` is passed, failure, error, skipped (there is no verdict) or tolerated (it fails, and does not block)."""

    name: str
    group: str
    state: str
    headline: str = ""
    evidence: str = ""

    @property
    def message(self) -> str:
        return printable(f"{self.headline}\n{self.evidence}".strip())


def case_tests(results: Results, findings: Sequence[Finding], *, gated: bool) -> list[Tested]:
    """A test for each case. Where there was a baseline to be `gated` against, only what blocks is a failure."""
    about: dict[str, list[Finding]] = {}
    for finding in findings:
        for case_id in finding.cases:
            about.setdefault(case_id, []).append(finding)
    tests = []
    for case_id, case in tally(results).items():
        said = about.get(case_id, [])
        state, headline = _state(case, said, gated, results.info.stop_reason)
        trial = detail(results, case_id) if state != "passed" and case.verdicts else None
        headline = " ".join(map(str, said)) or headline or clip(trial.why if trial else "", 120)
        group = ".".join(filter(None, [results.info.suite, case.category]))
        tests.append(Tested(case_id, group, state, headline, _evidence(trial) if trial else ""))
    return tests


def _state(case: Tally, findings: list[Finding], gated: bool, stop_reason: str | None) -> tuple[str, str]:
    if status(findings) != "pass":
        return _STATES[status(findings)], ""
    if not case.verdicts:
        return "error", f"Not run, as {stop_reason}."
    if failed := case.verdicts.count(False):
        if gated:
            return "tolerated", "It fails, but that is no regression from the baseline."
        return "failure", f"It failed {failed} of {len(case.verdicts)} trials." if len(case.verdicts) > 1 else ""
    if case.errors:
        return "tolerated" if gated else "error", "A grader failed, so the case has no verdict."
    return ("passed", "") if True in case.verdicts else ("skipped", "No grader with a pass mark suits this case.")


def _evidence(case: Detail) -> str:
    parts = {"input": case.input, "expected": case.expected, "output": case.output, "reason": case.why or None}
    return "\n".join(f"{name + ':':10}{clip(text, 600)}" for name, text in parts.items() if text is not None)


def gate_test(findings: Sequence[Finding]) -> Tested:
    """The verdict as one more test, since a drop or a floor belongs to no one case."""
    outcome = status(findings)
    blocking = [str(finding) for finding in findings if finding.effect != "note"]
    return Tested("gate", "evalkit", _STATES[outcome], f"Gate: {outcome}", "\n".join(blocking[:50]))


def to_junit(suite: str, tests: Sequence[Tested]) -> bytes:
    def text(value: str) -> str:
        return re.sub("[\ufffe\uffff]", "\ufffd", printable(value))

    tags = ["skipped" if test.state == "tolerated" else test.state for test in tests]
    counts = Counter(tags)
    totals = {"tests": len(tests), "failures": counts["failure"], "errors": counts["error"]}
    figures = {name: str(n) for name, n in (totals | {"skipped": counts["skipped"]}).items()}
    root = ElementTree.Element("testsuites")
    parent = ElementTree.SubElement(root, "testsuite", figures, name=text(suite))
    for test, tag in zip(tests, tags, strict=True):
        element = ElementTree.SubElement(parent, "testcase", classname=text(test.group), name=text(test.name))
        if tag != "passed":
            ElementTree.SubElement(element, tag, message=text(clip(test.headline, 300))).text = text(test.message)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def _markdown(block: Block) -> str:
    """A command is fenced, so that it can be copied as it is, unless a case's id could break out of the fence."""
    if isinstance(block, Command) and block.text.isprintable() and not re.search("[`<@]", block.text):
        return f"```sh\n{block.text.strip()}\n```\n"
    return to_markdown([block])


def to_summary(blocks: list[Block]) -> str:
    whole = "\n".join(map(_markdown, blocks)).encode()
    if len(whole) > MOST_BYTES:
        whole = whole[:MOST_BYTES].rpartition(b"\n")[0] + b"\n\nThe rest is in the job's log and in result.json.\n"
    return whole.decode()

"""Presents the gate's verdict."""

from __future__ import annotations

from evalkit.analysis.findings import Finding, status
from evalkit.views.blocks import Banner, Block, Text

_TONES = {"pass": "good", "regression": "bad", "inconclusive": "warn", "note": "muted"}
_SENTENCES = {
    "pass": "Gate: pass",
    "regression": "Gate: regression",
    "inconclusive": "Gate: inconclusive",
}


def verdict_blocks(findings: list[Finding], subject: str, most: int = 10) -> list[Block]:
    outcome = status(findings)
    blocks: list[Block] = [Banner(_SENTENCES[outcome], _TONES[outcome], subject)]
    by_rule: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        by_rule.setdefault((finding.rule, finding.effect), []).append(finding)
    for (_, effect), alike in by_rule.items():
        blocks += [Text(f"• {finding.message}", _TONES[effect]) for finding in alike[:most]]
        if len(alike) > most:
            blocks.append(Text(f"• {len(alike) - most:,} more like these.", _TONES[effect]))
    return blocks

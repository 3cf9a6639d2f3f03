"""Whether two runs were measured alike: the same cases, the same references and the same graders."""

from __future__ import annotations

from dataclasses import dataclass

from evalkit.store.results import Results
from evalkit.store.tables import pick


@dataclass
class Rulers:
    """How a candidate's cases and metrics stand to a baseline's."""

    alike: list[str]  # metrics that the same grader measured in both
    changed: list[str]
    new: list[str]
    dropped: list[str]
    edited: list[str]  # cases whose reference changed
    other_input: list[str]

    @property
    def differ(self) -> bool:
        return bool(self.changed or self.new or self.dropped or self.edited)


def rulers(baseline: Results, candidate: Results) -> Rulers:
    old, new = baseline.info.metrics, candidate.info.metrics
    alike = [name for name in new if name in old and old[name].fingerprint == new[name].fingerprint]
    # A plain function's metrics show only in what it returned, so one run may lack some that the other has.
    same_grader = {name for name, ruler in candidate.info.graders.items() if baseline.info.graders.get(name) == ruler}
    alike += [n for n, m in (old | new).items() if (n not in old or n not in new) and m.grader in same_grader]
    # In ingested outputs, the context and the spare columns describe the application's work, not the case.
    live = not (baseline.info.ingested or candidate.info.ingested)
    reads_metadata = live and any(metric.reads_metadata for metric in new.values())
    columns = ("case_id", "input_hash", "context_hash", "reference_hash", "metadata_hash")
    before = {row[0]: row for row in pick(baseline.case_table, *columns)}
    edited, other_input = [], []
    for row in pick(candidate.case_table, *columns):
        was = before.get(row[0], row)
        if was[1] != row[1] or (live and was[2] != row[2]):
            other_input.append(row[0])
        elif was[3] != row[3] or (reads_metadata and was[4] != row[4]):
            edited.append(row[0])
    return Rulers(
        alike=alike,
        changed=[name for name in new if name in old and name not in alike],
        new=[name for name in new if name not in old and name not in alike],
        dropped=[name for name in old if name not in new and name not in alike],
        edited=edited,
        other_input=other_input,
    )

"""Simulated runs and labels as version 0.1.0 stored them. Never write these files again: all versions read them."""

import shutil
from pathlib import Path

import pytest

import evalkit as ek

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def released_store(tmp_path):
    shutil.copytree(HERE / "format-1", tmp_path / "store")


def test_every_run_opens_whole():
    runs = ek.runs()
    assert dict(zip(runs.name, runs.status, strict=True)) == {
        "killed": "unfinished",
        "v2": "finished",
        "v1": "finished",
        "pruned": "finished",
    }
    assert [len(ek.get(name).outputs) for name in runs.name] == [2, 5, 10, 1]
    assert ek.sql("select count(*), sum(value) from scores").values.tolist() == [[31, 59]]
    last = ek.get("v2").outputs.iloc[-1]
    assert (last.output, last.context, last.cost_usd) == ('{"ok":true}', '["retrieved"]', 0.01)
    assert ek.get("v1").summary(by="difficulty").pass_rate.to_dict() == {"(none)": 1, "easy": 0.75, "all": 0.8}


def test_the_baseline_its_reruns_and_the_labels_still_hold():
    diff = ek.compare("baseline", "v2")
    assert (diff.baseline.name, diff.broke, diff.fixed) == ("v1", ["001", "003"], ["000"])
    assert {finding.state for finding in diff.gate().findings if finding.rule == "broke"} == {"confirmed"}
    assert ek.sql("select case_id, value from labels order by 1").values.tolist() == [["000", 1], ["001", 0]]
    assert ek.calibrate("v2", "clarity").n == 2
    assert ek.history("antiga").frame.pass_rate.tolist() == [1]


def test_its_rulers_are_still_todays():
    old = ek.get("v1")
    cases = list(old.results.cases.values())
    diff = ek.compare(old, ek.run(cases, lambda case: case.expected, [ek.exact()]))
    assert (diff.diff.regraded.edited, diff.diff.regraded.changed, diff.fixed) == ([], [], ["000"])


def test_its_export_is_still_the_same_run():
    assert ek.get(HERE / "format-1.tsv").scores.equals(ek.get("v2").scores)

import json
from pathlib import Path


def test_keeping_a_set(cli):
    Path("a.csv").write_text("id,Ticket,Reference\na,First,one\nb,Second,two\n")

    def cases(command, *arguments):
        return cli("cases", command, "a.csv", "--column", "input=Ticket", *arguments)

    assert "Version 1 is frozen" in cases("freeze").stdout
    assert (cases("check").returncode, cases("check", "--strict").returncode) == (0, 1)
    added = cases("add", "--input", "Call 415-555-0132", "--expected", "three", "--id", "c", "--source", "support")
    assert "phone number" in added.stdout and "415-555-0132" not in added.stdout
    assert "\nc,Call [PHONE],three,support," in Path("a.csv").read_text()
    checked = cases("check", "--json")
    assert (checked.returncode, json.loads(checked.stdout)["problems"][0]["kind"]) == (1, "edited")
    assert "Retired a" in cases("retire", "a", "--reason", "gone").stdout
    diff = json.loads(cases("diff", "--json").stdout)
    assert (diff["added"], diff["retired"], diff["changed"]) == (["c"], {"a": "gone"}, {})
    assert "1 of 2 cases not reviewed for 90 days" in cases("stale").stdout
    unknown = cases("retire", "z", "--reason", "gone")
    assert unknown.returncode == 2 and "no case 'z'" in unknown.stderr

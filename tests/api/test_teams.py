import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import evalkit as ek
from evalkit.errors import InputError, StoreError
from evalkit.store.addresses import public, reaching
from evalkit.store.databases import influx_lines
from evalkit.store.folder import open_store
from evalkit.store.labels import Label, save_labels
from evalkit.store.ledger import Ledger
from evalkit.store.results import RunInfo
from evalkit.workflows.baselines import LOG
from tests.support.servers import postgres

PASSWORD = "dummy-Pass-0123"
CASES = [{"id": f"c{n}", "input": f"q{n}", "expected": f"q{n}", "category": "ab"[n % 2]} for n in range(4)]


@pytest.fixture(scope="module")
def server():
    with postgres(PASSWORD) as url:
        yield url


@pytest.fixture
def ask(server):
    import psycopg

    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute("drop table if exists eval_results, eval_runs")
        yield lambda query: connection.execute(query).fetchall()


def night(days_ago, size=20, wrong=0, **options):
    text = random.Random(days_ago)
    rows = [
        {
            "id": f"c{n}",
            "input": f"q{n}",
            "category": "ab"[n % 2],
            "output": text.randbytes(500).hex(),
            "good": n >= wrong,
        }
        for n in range(size)
    ]
    at = datetime.now(UTC) - timedelta(days=days_ago)
    return ek.ingest(rows, name="nightly", graders=[], scores=["good"], at=at, triggered_by="schedule", **options)


def test_export_adds_what_is_new_and_replaces_a_resumed_run(server, ask, cli):
    def target(question):
        return ek.Output(question, cost_usd=1)

    run = ek.run(CASES, target, [ek.exact()], max_cost=2, concurrency=1)
    done = cli("export", server)
    assert done.stdout.startswith("Wrote 1 run to postgresql://127.0.0.1") and PASSWORD not in done.stdout
    assert ask("select status, (select count(*) from eval_results) from eval_runs") == [("unfinished", 2)]
    versions = ask("select xmin::text from eval_results")
    assert ek.export(server).to_dict() == {"to": public(server), "written": 0, "unchanged": 1}
    assert ask("select xmin::text from eval_results") == versions
    ek.run(CASES, target, [ek.exact()], resume=run)
    other = ek.run(CASES, lambda question: "no", [ek.exact()], repeats=2)
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(lambda _: ek.export(server).to_dict()["written"], range(3))) == [0, 0, 2]
    figures = "run_id, r.status, pass_rate, count(*), avg((scores->'exact'->>'value')::float8)"
    found = ask(f"select {figures} from eval_runs r join eval_results using (run_id) group by 1 order by started_at")
    assert found == [(run.id, "finished", 1, 4, 1), (other.id, "finished", 0, 8, 0)]


def test_any_text_reaches_postgres_as_text(server, ask):
    text = "a\0b \\u0000 \\\0 \t\n\\N '); drop table eval_runs; -- 日本語"
    cases = [{"id": "x", "input": text, "category": "c\0"}]
    ek.run(cases, lambda question: text, [lambda output: ek.Score(True, reason=output)], name="n\0")
    ek.export(server)
    assert ask("select output, scores->'lambda'->>'reason' from eval_results") == [(text.replace("\0", "\ufffd"),) * 2]


def test_pruning_takes_no_text_out_of_postgres(server, ask):
    run = night(100)
    ek.export(server)
    ek.prune(90, keep=0)
    assert ek.export(server).to_dict()["written"] == 0
    assert ask("select output from eval_results where case_id = 'c0'") == [(run.outputs.output[0],)]


def test_every_query_of_the_dashboard_runs(server, ask):
    night(2, wrong=5), night(200), night(1, suite="other")
    ek.run(CASES, lambda question: ek.Output(question, cost_usd=0.5), [ek.exact()]).grade([ek.contains_expected()])
    ek.export(server), ek.export("grafana.json")
    dashboard, values = json.loads(Path("grafana.json").read_text(encoding="utf-8")), {}

    def answer(query):
        query = query.replace("$__timeFilter(started_at)", "started_at between now() - interval '90 days' and now()")
        return ask(re.sub(r"\$\{(\w+):sqlstring\}", lambda found: values[found[1]], query))

    for variable in dashboard["templating"]["list"][1:]:
        options = answer(variable["query"])
        values[variable["name"]] = ",".join(f"'{row[0]}'" for row in options[: None if variable.get("multi") else 1])
    panels = {panel["title"]: answer(panel["targets"][0]["rawSql"]) for panel in dashboard["panels"]}
    assert all(any(row[-1] is not None or len(row) > 3 for row in rows) for rows in panels.values())
    assert [row[2] for row in panels["Pass rate"]] == [0.75, 1]
    assert [row[2] for row in panels["Cost of a run"]] == [None, 2]
    assert [row[0] for row in panels["Cases that fail most"]] == ["c0", "c1", "c2", "c3", "c4"]


def test_a_refused_export_hides_the_password(server):
    with pytest.raises(StoreError, match="authentication failed") as raised:
        ek.export(server.replace(PASSWORD, "Wrong-0123"))
    assert "Wrong" not in str(raised.value)
    for destination in ("mysql://a:Wrong@127.0.0.1/b", "runs.csv"):
        with pytest.raises(InputError, match="Export to a postgresql") as raised:
            ek.export(destination)
        assert "Wrong" not in str(raised.value)


@given(st.text("XY@/:#?%=", min_size=1), st.sampled_from(["db://u:{}@host/a", "db://host/a?password={}"]))
def test_no_piece_of_a_password_is_told(password, shape):
    url = shape.format(password)
    with pytest.raises(StoreError) as raised, reaching(url, "", ""):
        raise OSError(f"bad {url} or {password.rpartition('@')[2]}")
    assert not {"X", "Y"} & set(str(raised.value))


def test_line_protocol_has_a_point_for_each_run_category_and_metric():
    run = ek.ingest(
        [{"input": "q", "output": "a", "category": "a b,c=d", "good": True}],
        name="n",
        scores=["good"],
        graders=[],
        at="2026-01-01",
    )
    ek.export("runs.lp")
    tags, at = f"run_id={run.id},suite=default", "1767225600000000000"
    lines = [re.sub(r",(target|triggered_by)=(\\ |\w)+", "", line) for line in Path("runs.lp").read_text().splitlines()]
    assert lines[0].startswith(f"eval_runs,{tags} pass_rate=1.0,n=1.0,")
    assert lines[1:] == [
        f"eval_metrics,metric=good,{tags} mean=1.0 {at}",
        rf"eval_categories,category=a\ b\,c\=d,{tags} pass_rate=1.0,n=1.0,cases=1.0,cache_hit_rate=0.0 {at}",
        rf"eval_category_metrics,category=a\ b\,c\=d,metric=good,{tags} mean=1.0 {at}",
    ]


@given(st.text(' ,=\\\n\r"aé'))
def test_no_name_can_break_a_line(name):
    summary = {"pass_rate": 0.5, "cost_usd": None, "metrics": {}, "categories": {}}
    line = "".join(influx_lines(RunInfo("n", name, id="a1", summary=summary)))
    series, numbers, _ = re.split(r"(?<!\\) ", line)
    assert len(line.splitlines()) == 1 and numbers == "pass_rate=0.5"
    assert [len(re.split(r"(?<!\\)=", tag)) for tag in re.split(r"(?<!\\),", series)[1:]] == [2] * (1 + bool(name))


def sizes():
    return {path: path.stat().st_size for path in open_store().root.rglob("*.parquet")}


def test_pruning_leaves_the_trend_as_it_was_and_says_what_it_freed(cli):
    for days in range(114, 100, -1):  # the set grows on the way, and then quality drops
        night(days, size=20 if days > 110 else 22, wrong=1 if days > 105 else 8)
    before, files, scores = ek.history(), sizes(), ek.sql("select run_id, case_id, value from scores order by all")
    frame, alerts, explained = before.frame, before.alerts(), before.explain().to_dict()
    plan = json.loads(cli("prune", "--older-than", 90, "--keep", 2, "--dry-run", "--json").stdout)
    assert sizes() == files and len(plan["pruned"]) == 12
    done = ek.prune(90, keep=2)
    assert done.to_dict() == plan | {"dry_run": False} and "Pruned 12 runs older than 90 days and freed" in repr(done)
    assert sum(files.values()) - sum(sizes().values()) == plan["freed_bytes"] > 120_000
    (open_store().cache_dir / "seams.json").unlink()
    after = ek.history()
    assert after.frame.equals(frame) and after.alerts() == alerts != []
    assert after.explain().to_dict()["worse"] == explained["worse"] != []
    assert ek.sql("select run_id, case_id, value from scores order by all").equals(scores)
    assert ek.runs().pruned.tolist() == [False] * 2 + [True] * 12
    assert ek.prune(90, keep=2).to_dict()["pruned"] == []


def test_pruning_leaves_baselines_and_labelled_runs_whole():
    old, approved, pooled, adding, elsewhere, labelled, recent = (night(days) for days in (*range(106, 100, -1), 5))
    approved.approve()
    store = open_store()
    base = store.log(LOG)[0]
    store.append(LOG, [base | {"run_id": elsewhere.id, "branch": "another", "pooled": [pooled.id]}])
    store.append(LOG, [{"action": "add", "run_id": adding.id, "baseline": approved.id, "cases": ["c1"]}])
    save_labels(store, [Label("c0", "i", "o", "good", "someone", 1, "pass", run_id=labelled.id)])
    files = {path: size for path, size in sizes().items() if old.id not in str(path)}
    done = ek.prune(90, keep=0).to_dict()
    assert done["pruned"] == [old.id] and files.items() <= sizes().items()
    assert done["kept"] == {
        "labelled": [labelled.id],
        "part of a baseline": [elsewhere.id, adding.id, pooled.id, approved.id],
    }
    assert ek.get(recent.id).outputs.equals(recent.outputs)


def test_a_pruned_run_shows_and_compares_and_refuses_what_needs_its_text():
    def target(question):
        return question if question != "q1" else 1 / 0

    run = ek.run(CASES, target, [ek.exact()], name="old")
    ek.prune(0, keep=0)
    pruned, new = ek.get("old"), ek.run(CASES, lambda question: "no", [ek.exact()])
    assert pruned.pass_rate == 0.75 and pruned.summary().equals(run.summary()) and "was pruned on" in repr(pruned)
    assert ek.compare("old", new).broke == ek.compare(run, new).broke == ["c0", "c2", "c3"]
    for use in (
        lambda: pruned.grade([ek.contains_expected()]),
        lambda: pruned.export("old.tsv"),
        lambda: ek.run(CASES, target, [ek.exact()], resume="old"),
    ):
        with pytest.raises(InputError, match=f"{run.id} was pruned"):
            use()
    assert len(ek.runs()) == 2


def test_confirming_never_calls_the_target_with_a_pruned_case():
    asked = []
    ek.run(CASES, lambda question: question, [ek.exact()], name="good")
    ek.run(CASES, lambda question: asked.append(question) or "no", [ek.exact()], name="bad")
    ek.prune(0, keep=0)
    assert "pruned" in repr(ek.compare("good", "bad").gate(confirm=True))
    assert len(asked) == len(CASES)


def test_a_killed_run_is_pruned_too_and_a_live_one_is_not():
    store, results = open_store(), night(100).results
    info = replace(results.info, status="running", finished_at=None, summary={}, revision=2)
    with store.writing(info.id), store.journal(info, Ledger.of(results, info.graders)):
        assert ek.prune(90, keep=0).to_dict()["kept"] == {"still running": [info.id]}
    assert ek.prune(90, keep=0).to_dict()["pruned"] == [info.id]
    assert (ek.runs().status[0], ek.get(info.id).pass_rate) == ("unfinished", 1)
    assert list(store.root.rglob("journal*")) == []


def test_pruning_refuses_a_misspelt_suite_and_a_negative_age():
    night(100, suite="support")
    with pytest.raises(InputError, match="Did you mean 'support'"):
        ek.prune(1, suite="suport")
    with pytest.raises(InputError, match="older_than must be"):
        ek.prune(-1)

from concurrent.futures import ThreadPoolExecutor

import pytest

from evalkit.errors import InputError, Outage, StoreError
from evalkit.store.folder import open_store
from evalkit.workflows.syncing import pull, push
from tests.support.repos import NO_USER_SETTINGS, git, new_repository, publish
from tests.support.sets import numbered, run_failing

WHERE = ("origin", "evalkit-store")


@pytest.fixture
def work(tmp_path, monkeypatch):
    work, _ = new_repository(tmp_path)
    publish(work)
    monkeypatch.chdir(work)
    for name, value in NO_USER_SETTINGS.items():
        monkeypatch.setenv(name, value)
    return work


def test_runs_and_logs_travel_and_the_checkout_is_untouched(work, tmp_path):
    git(work, "config", "core.autocrlf", "true")
    (work / "staged.txt").write_text("work in progress")
    git(work, "add", "staged.txt")
    ours, theirs = open_store(work / ".evalkit"), open_store(tmp_path / "theirs")
    assert pull(theirs, *WHERE) is None
    run = run_failing(numbered(3), ["c1"], store=ours)
    ours.append("labels", [{"n": 1}])
    ours.cache_dir.mkdir(exist_ok=True)
    (ours.cache_dir / "calls.sqlite").write_text("private")
    assert push(ours, *WHERE) == pull(theirs, *WHERE) == 6
    assert theirs.read(theirs.infos()[0]).outputs == run.results.outputs
    assert not theirs.cache_dir.exists()

    ours.append("labels", [{"n": 2}])
    assert push(ours, *WHERE) == 1
    assert push(theirs, *WHERE) == 0  # its shorter copy of the log does not replace the longer
    assert pull(theirs, *WHERE) == 1 and [record["n"] for record in theirs.log("labels")] == [1, 2]
    assert git(work, "status", "--short").splitlines() == ["A  staged.txt", "?? .evalkit/"]


def test_jobs_that_push_at_once_lose_nothing(work, tmp_path, cli):
    names = [f"job{n}" for n in range(4)]
    for name in names:
        git(tmp_path, "clone", "remote.git", name)
        run_failing(numbered(2), name=name, store=tmp_path / f"{name}-store")

    def job(name):
        return cli("sync", "push", "--store", tmp_path / f"{name}-store", cwd=tmp_path / name)

    with ThreadPoolExecutor(4) as pool:
        assert [done.stderr for done in pool.map(job, names) if done.returncode] == []
    pull(open_store(), *WHERE)
    assert sorted(info.name for info in open_store().infos()) == names


def test_a_push_that_loses_the_race_is_made_again(work, tmp_path):
    run_failing(numbered(2), name="first", store=tmp_path / "first")
    push(open_store(tmp_path / "first"), "origin", "rival")
    hook = work / ".git/hooks/pre-push"
    hook.write_text(f'#!/bin/sh\nrm "$0"\ngit --git-dir="{tmp_path}/remote.git" branch evalkit-store rival\n')
    hook.chmod(0o755)
    run_failing(numbered(2), name="second")
    push(open_store(), *WHERE)
    pull(open_store(tmp_path / "third"), *WHERE)
    assert [info.name for info in open_store(tmp_path / "third").infos()] == ["first", "second"]


def test_a_store_on_a_server_is_refused_before_it_is_opened(work, cli):
    done = cli("sync", "push", "--store", "nosuchscheme://bucket")
    assert done.returncode == 2 and "shared already" in done.stderr


def test_failures_name_their_cause(work, tmp_path, monkeypatch):
    run_failing(numbered(2))
    with pytest.raises(Outage, match="gone.git cannot be used"):
        pull(open_store(), str(tmp_path / "gone.git"), "evalkit-store")
    with pytest.raises(InputError, match="main does not hold a store"):
        push(open_store(), "origin", "main")
    hook = tmp_path / "remote.git/hooks/pre-receive"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    with pytest.raises(StoreError, match="right to write"):
        push(open_store(), *WHERE)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="not in a git repository"):
        pull(open_store(), *WHERE)

"""Makes each case of a golden set a test. Until a test carries the `evalkit` mark, this imports nothing but pytest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from evalkit.api.testing import Batch


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "evalkit(cases, target, graders, profile=, baseline=, **options): a test for each case, as one run"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if not (mark := metafunc.definition.get_closest_marker("evalkit")):
        return
    from evalkit.api.testing import Batch
    from evalkit.errors import EvalkitError

    try:
        batch = Batch(metafunc.definition.path.parent, metafunc.function.__name__, *mark.args, **mark.kwargs)
    except EvalkitError as error:
        raise pytest.Collector.CollectError(f"{metafunc.definition.nodeid}: {error}") from None
    if "answer" not in metafunc.fixturenames:
        metafunc.fixturenames.append("answer")
    ids: list[str | None] = [*(case.id for case in batch.dataset), *[None] * batch.gated]
    metafunc.parametrize("answer", [_Slot(batch, i) for i in ids], ids=[i or "gate" for i in ids])


class _Slot:
    """Stands for a case's answer until the run is made. With no case, it stands for the gate's verdict."""

    def __init__(self, batch: Batch, case_id: str | None) -> None:
        self.batch, self.case_id = batch, case_id


def _slot(item: pytest.Item) -> _Slot | None:
    found = getattr(getattr(item, "callspec", None), "params", {}).get("answer")
    return found if isinstance(found, _Slot) else None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """The graders' verdict comes first, and the test's own body runs only on a case that did not fail."""
    if not (slot := _slot(pyfuncitem)):
        return None
    batch, config = slot.batch, pyfuncitem.config
    if not batch.done:
        wanted = [s.case_id for item in pyfuncitem.session.items if (s := _slot(item)) and s.batch is batch]
        shared = None
        if hasattr(config, "workerinput"):  # under xdist, one worker makes the run for all
            shared = pyfuncitem._request.getfixturevalue("tmp_path_factory").getbasetemp().parent
        batch.run(wanted, shared, pyfuncitem.nodeid.partition("[")[0])
    tested, answer = batch.result(slot.case_id)
    pyfuncitem.user_properties += [("evalkit", line) for line in batch.take_summary()]
    if tested.state in ("failure", "error"):
        pytest.fail(tested.message, pytrace=False)
    if tested.state == "tolerated":
        pytest.xfail(tested.headline)
    if tested.state == "skipped" and "answer" not in pyfuncitem._fixtureinfo.argnames:
        pytest.skip(tested.headline)
    pyfuncitem.funcargs["answer"] = answer
    return True if slot.case_id is None else None


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = (report for group in terminalreporter.stats.values() for report in group)
    told = (text for report in reports for key, text in getattr(report, "user_properties", ()) if key == "evalkit")
    for line in dict.fromkeys(told):
        terminalreporter.write_line(f"evalkit: {line}")

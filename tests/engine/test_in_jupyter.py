import pytest

from tests.support.jupyter import jupyter_lab

SLOW_RUN = """
import asyncio, evalkit as ek

async def bot(question):
    if question == "q30":
        await asyncio.sleep(600)
    return question

def grade():
    return ek.run([{"input": f"q{i}", "expected": f"q{i}"} for i in range(31)], bot, [ek.exact()], name="slow")
"""
START = """(source) => {
    const notebook = window.jupyterapp.shell.currentWidget.content;
    notebook.widgets.at(-1).model.sharedModel.setSource(source);
    notebook.activeCellIndex = notebook.widgets.length - 1;
    window.jupyterapp.commands.execute("notebook:run-cell-and-select-next");
}"""


@pytest.mark.browser
def test_the_interrupt_button_keeps_finished_cases(tmp_path):
    with jupyter_lab(tmp_path) as lab:
        page = lab.open(SLOW_RUN)
        page.evaluate(START, "grade()")
        page.get_by_text("30/31").wait_for()
        lab.command("notebook:interrupt-kernel")
        page.get_by_text("All finished calls are saved").wait_for()
        lab.wait_for_kernel()
        assert lab.run("ek.get('slow').status, len(ek.get('slow').outputs)") == "('unfinished', 30)"
        assert lab.run("ek.run(['a'], bot, [lambda output: True], progress=False).pass_rate") == "1.0"

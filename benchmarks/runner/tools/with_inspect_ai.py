"""No display, no live log or live scores, and a large log buffer, as its guide to performance advises."""

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import includes, match, model_graded_qa
from inspect_ai.solver import generate, solver
from job import CONCURRENCY, LOCAL, MODEL, read_cases, shout


@solver
def local_function():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("local", shout(state.input_text))
        return state

    return solve


samples = [
    Sample(case["input"], id=case["id"], target=case["expected"] if LOCAL else case["expected_terms"])
    for case in read_cases()
]
if LOCAL:
    task = inspect_ai.Task(samples, solver=local_function(), scorer=match("exact"))
    model = {"model": None}
else:
    task = inspect_ai.Task(samples, solver=generate(), scorer=[includes(), model_graded_qa()])
    model = {"model": f"openai/{MODEL}", "model_args": {"responses_api": False}, "max_connections": CONCURRENCY}
quiet = {"display": "none", "log_realtime": False, "score_display": False, "log_buffer": 1000}
[log] = inspect_ai.eval(task, fail_on_error=False, **model, **quiet)
print(min(round(score.metrics["accuracy"].value * score.scored_samples) for score in log.results.scores), "passed")

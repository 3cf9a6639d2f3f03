"""Outputs from one shared client on aiohttp, since it calls no target itself. No display and no cache.

G-Eval is given its steps, so that it makes one call for each case.
"""

import asyncio

from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig, ErrorConfig
from deepeval.metrics import ExactMatchMetric, GEval, PatternMatchMetric
from deepeval.models import OpenAIModel
from deepeval.test_case import LLMTestCase, SingleTurnParams
from job import CONCURRENCY, LOCAL, MODEL, RUBRIC, ask, fast_client, read_cases, shout
from openai import DefaultAioHttpClient

cases = read_cases()
pace = AsyncConfig(max_concurrent=CONCURRENCY) if CONCURRENCY else AsyncConfig()


async def generate():
    places = asyncio.Semaphore(pace.max_concurrent)

    async def answer(case):
        async with places:
            return await ask(client, case["input"])

    async with fast_client() as client:
        return await asyncio.gather(*map(answer, cases))


if LOCAL:
    outputs, metrics = [shout(case["input"]) for case in cases], [ExactMatchMetric()]
else:
    outputs = asyncio.run(generate())
    seen = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT, SingleTurnParams.EXPECTED_OUTPUT]
    model = OpenAIModel(MODEL, async_http_client=DefaultAioHttpClient())
    metrics = [PatternMatchMetric(".*Paris.*"), GEval("correctness", seen, evaluation_steps=[RUBRIC], model=model)]
result = evaluate(
    [
        LLMTestCase(input=case["input"], actual_output=output, expected_output=case["expected"])
        for case, output in zip(cases, outputs, strict=True)
    ],
    metrics,
    async_config=pace,
    display_config=DisplayConfig(show_indicator=False, print_results=False, inspect_after_run=False),
    cache_config=CacheConfig(write_cache=False),
    error_config=ErrorConfig(ignore_errors=True),
)
print(sum(test.success for test in result.test_results), "passed")

"""An async task, one shared client on aiohttp, no progress bar, and no report printed or saved."""

import asyncio

from job import CONCURRENCY, LOCAL, MODEL, RUBRIC, ask, fast_client, read_cases, shout
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, EqualsExpected, LLMJudge


async def main():
    evaluators = [EqualsExpected()]
    if not LOCAL:
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        client = fast_client()
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
        evaluators = [Contains("Paris"), LLMJudge(RUBRIC, model, include_input=True, include_expected_output=True)]

    async def task(question):
        return shout(question) if LOCAL else await ask(client, question)

    cases = [Case(name=case["id"], inputs=case["input"], expected_output=case["expected"]) for case in read_cases()]
    dataset = Dataset(name="benchmark", cases=cases, evaluators=evaluators)
    report = await dataset.evaluate(task, max_concurrency=CONCURRENCY, progress=False)
    passes = [sum(check.value for check in case.assertions.values()) for case in report.cases]
    print(passes.count(len(evaluators)), "passed")
    if not LOCAL:
        await client.close()


asyncio.run(main())

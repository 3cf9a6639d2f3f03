"""The loop that a user would write by hand. It saves nothing."""

import asyncio
import json
import sys

import openai
from job import CONCURRENCY, RUBRIC, ask, fast_client, read_cases

FIELDS = {"reason": {"type": "string"}, "passed": {"type": "boolean"}}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS), "additionalProperties": False}
FORMAT = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": SCHEMA, "strict": True}}


async def main():
    places = asyncio.Semaphore(CONCURRENCY)

    async def evaluate(case):
        async with places:
            output = await ask(client, case["input"])
            prompt = f"{RUBRIC}\nAsked: {case['input']}\nReference: {case['expected']}\nAnswer: {output}"
            verdict = json.loads(await ask(client, prompt, response_format=FORMAT))
        return verdict["passed"] and all(term in output for term in case["expected_terms"])

    async with fast_client() if sys.argv[1].endswith("aiohttp") else openai.AsyncOpenAI() as client:
        print(sum(await asyncio.gather(*map(evaluate, read_cases()))), "passed")


asyncio.run(main())

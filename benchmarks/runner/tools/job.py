"""The job that every Python tool is given."""

import json
import os

MODEL = "gpt-4o-mini"  # the target's and the judge's, so that a limit on calls in flight means the same to every tool
RUBRIC = "The answer agrees with the reference."
LOCAL = bool(os.environ["BENCHMARK_LOCAL"])
CONCURRENCY = int(os.environ["BENCHMARK_CONCURRENCY"] or 0) or None


def read_cases():
    with open("cases.jsonl") as file:
        return [json.loads(line) for line in file]


def shout(input):
    return input.upper()


def fast_client():
    import openai

    return openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient())


async def ask(client, text, **params):
    messages = [{"role": "user", "content": text}]
    completion = await client.chat.completions.create(model=MODEL, messages=messages, temperature=0, **params)
    return completion.choices[0].message.content

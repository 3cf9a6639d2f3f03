import asyncio
import urllib.request

import aiohttp
import httpx2
import openai
import pytest
import requests
from hypothesis import given, strategies as st

from evalkit.errors import AccessError, CallError, Filtered, Outage
from evalkit.llm.failures import Problem, classify
from tests.support.provider import DROP, HANG, error


def with_openai(url, timeout):
    with openai.OpenAI(base_url=url, max_retries=0, timeout=timeout) as client:
        client.chat.completions.create(model="m", messages=[])


def with_aiohttp(url, timeout):
    async def post():
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout), raise_for_status=True) as session:
            await session.post(url)

    asyncio.run(post())


CLIENTS = {
    "openai": with_openai,
    "aiohttp": with_aiohttp,
    "httpx": lambda url, timeout: httpx2.post(url, timeout=timeout).raise_for_status(),
    "requests": lambda url, timeout: requests.post(url, timeout=timeout).raise_for_status(),
    "urllib": lambda url, timeout: urllib.request.urlopen(url, b"", timeout),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_the_exceptions_of_real_clients(provider, client):
    model, reads_body = client == "openai", client in ("openai", "httpx", "requests")
    expected = [
        (error(401), "access"),
        (error(429), "outage"),
        (error(503), "outage"),
        (error(400), "crash"),
        (DROP, "outage"),
        (error(500), "outage" if model else "crash"),
        (error(429, "insufficient_quota"), "access" if reads_body else "outage"),
        (error(400, "content_filter"), "filtered" if reads_body else "crash"),
        (HANG, "outage" if model else "timeout"),
    ]
    for answer, kind in expected:
        provider.script(answer)
        try:
            CLIENTS[client](provider.url, 0.3 if answer is HANG else 30)
        except Exception as raised:
            assert classify(raised) == kind, repr(raised)
        else:
            pytest.fail(f"{answer} raised nothing")


def test_other_exceptions():
    errors = [AccessError(), Outage(), Filtered(), CallError(), TimeoutError(), KeyError("timeout"), BrokenPipeError()]
    assert list(map(classify, errors)) == ["access", "outage", "filtered", "crash", "timeout", "crash", "crash"]


KEYS = st.sampled_from(["error", "message", "code", "type", "param", "detail"])
JSON = st.recursive(st.none() | st.integers() | st.text(), lambda part: st.lists(part) | st.dictionaries(KEYS, part))


@given(JSON | st.binary())
def test_any_error_body_gives_one_short_line(body):
    problem = Problem.read(400, body)
    assert "\n" not in str(problem) and len(str(problem)) < 520
    assert problem.param is None or isinstance(problem.param, str)

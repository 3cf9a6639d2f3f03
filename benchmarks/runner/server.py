"""A simulated provider that costs little CPU, so that the tool under test is what gets measured."""

import asyncio
import threading

import orjson

from tests.support.provider import instance

# What a judge that asks for no schema expects to read.
VERDICTS = {
    "inspect-ai": "The answer agrees with the reference.\n\nGRADE: C",
    "promptfoo": '{"reason": "The answer agrees with the reference.", "pass": true, "score": 1}',
    "deepeval": '{"reason": "The answer agrees with the reference.", "score": 10}',
}


class Server:
    """Answers after `latency` seconds, and with 429 and `Retry-After: 1` above `limit` requests in flight."""

    def __init__(self, tool, latency, limit):
        self.tool, self.latency, self.limit = tool, latency, limit
        self.in_flight = self.peak = self.answered = self.refused = 0

    def __enter__(self):
        self.loop = asyncio.new_event_loop()
        opening = self.loop.create_server(lambda: Connection(self), "127.0.0.1", 0, backlog=4096)
        self.listener = self.loop.run_until_complete(opening)
        self.origin = f"http://127.0.0.1:{self.listener.sockets[0].getsockname()[1]}"
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.listener.close()
        self.loop.close()

    def completion(self, request):
        last = request["messages"][-1]["content"]
        last = last if isinstance(last, str) else last[0]["text"]
        message = {"role": "assistant", "content": None}
        if last.startswith("Question "):
            message["content"] = f"The code for {last.split()[1]} is Paris."
        elif schema := request.get("response_format", {}).get("json_schema"):
            message["content"] = orjson.dumps(instance(schema["schema"])).decode()
        elif request.get("tools"):
            tool = request["tools"][0]["function"]
            verdict = {"reason": "The answer agrees with the reference.", "pass": True, "score": 1}
            call = {"name": tool["name"], "arguments": orjson.dumps(verdict).decode()}
            message["tool_calls"] = [{"id": "call_0", "type": "function", "function": call}]
        else:
            message["content"] = VERDICTS[self.tool]
        self.answered += 1
        asked = 20 + self.answered % 500
        return {
            "id": f"chatcmpl-{self.answered}",
            "object": "chat.completion",
            "created": 1700000000,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": asked, "completion_tokens": 12, "total_tokens": asked + 12},
        }


class Connection(asyncio.Protocol):
    def __init__(self, server):
        self.server, self.buffer = server, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.buffer += data
        head, ended, body = self.buffer.partition(b"\r\n\r\n")
        if not ended or len(body) < int(head.lower().partition(b"content-length:")[2].split(b"\r")[0] or 0):
            return
        self.buffer, server = b"", self.server
        if not head.startswith(b"POST /v1/chat/completions"):  # as every tool's proxy, it also ends any call home
            self.send(403, {"error": {"message": "Only chat completions are served."}})
            self.transport.close()
        elif server.limit and server.in_flight >= server.limit:
            server.refused += 1
            error = {"message": "Rate limit reached.", "type": "requests", "code": "rate_limit_exceeded"}
            self.send(429, {"error": error}, b"retry-after: 1\r\n")
        else:
            server.in_flight += 1
            server.peak = max(server.peak, server.in_flight)
            server.loop.call_later(server.latency, self.answer, orjson.loads(body))

    def answer(self, request):
        self.server.in_flight -= 1
        self.send(200, self.server.completion(request))

    def send(self, status, body, headers=b""):
        content = orjson.dumps(body)
        head = b"HTTP/1.1 %d Reply\r\ncontent-type: application/json\r\ncontent-length: %d\r\n" % (status, len(content))
        if not self.transport.is_closing():
            self.transport.write(head + headers + b"\r\n" + content)

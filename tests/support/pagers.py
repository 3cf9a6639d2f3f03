"""Slack's incoming webhook and PagerDuty's Events API v2 on loopback. Each refuses what the real one documents."""

import json
import re
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROUTING_KEY = "R0UT1NGKEY0123456789abcdef012345"
WEBHOOK_PATH = "/services/T0001/B0001/s3cretWebhookT0ken0123456"


class Receiver:
    """`script` holds (status, body, headers) for the next requests, or None to drop the connection."""

    path = ""

    def __init__(self):
        self.accepted, self.refused, self.times, self.script = [], [], [], deque()

    def __enter__(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.times.append(time.monotonic())
                answer = receiver.script.popleft() if receiver.script else receiver.answer(self.path, body)
                if answer:
                    self.reply(*answer)

            def do_GET(self):
                self.reply(200, "a page", {})

            def reply(self, status, text, headers):
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(text.encode())}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{self.path}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, body):
        try:
            assert path == self.path
            reply = self.take(payload := json.loads(body), len(body))
        except (AssertionError, KeyError, ValueError) as error:
            self.refused.append(error)
            return 400, "invalid_payload", {}
        self.accepted.append(payload)
        return reply


def length(text):
    return len(text.encode("utf-16-le")) // 2


class Slack(Receiver):
    path = WEBHOOK_PATH
    gap = 1.0

    def answer(self, path, body):
        if len(self.times) > 1 and self.times[-1] - self.times[-2] < self.gap:
            return 429, "rate_limited", {"Retry-After": 1}
        return super().answer(path, body)

    def take(self, payload, size):
        assert 0 < length(payload["text"]) <= 40_000 and len(payload.get("blocks", [])) <= 50
        texts = [payload["text"]]
        for block in payload.get("blocks", []):
            texts.append(block["text"]["text"])
            assert 0 < length(texts[-1]) <= {"header": 150, "section": 3000}[block["type"]]
            assert block["type"] != "header" or block["text"]["type"] == "plain_text"
        assert not any(re.search(r"<[!@#]|&(?!amp;|lt;|gt;)", text) for text in texts), "unescaped text"
        return 200, "ok", {}

    @property
    def titles(self):
        return [payload["blocks"][0]["text"]["text"] for payload in self.accepted]

    def text(self, place=-1):
        return "\n".join(block["text"]["text"] for block in self.accepted[place]["blocks"])


class PagerDuty(Receiver):
    path = "/v2/enqueue"

    def __init__(self):
        super().__init__()
        self.open = set()

    def take(self, event, size):
        assert size <= 512_000 and event["routing_key"] == ROUTING_KEY and 0 < len(event["dedup_key"]) <= 255
        if event["event_action"] == "trigger":
            payload = event["payload"]
            assert 0 < len(payload["summary"]) <= 1024 and payload["source"]
            assert payload["severity"] in ("critical", "error", "warning", "info")
            assert all(link["href"] for link in event.get("links", []))
            self.open.add(event["dedup_key"])
        else:
            assert event["event_action"] == "resolve"
            self.open.discard(event["dedup_key"])
        return 202, json.dumps({"status": "success", "dedup_key": event["dedup_key"]}), {}

    @property
    def actions(self):
        return [event["event_action"] for event in self.accepted]

"""Slack's incoming webhooks and PagerDuty's Events API v2: their payloads, their limits, and when to try again."""

from __future__ import annotations

import re
import time
import urllib.request
from html import escape
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

from evalkit.alerts.messages import Message, short
from evalkit.records import to_json
from evalkit.redaction import remember

PAUSES_S = (0.5, 2.0, 5.0)  # before each further attempt
LONGEST_PAUSE_S, TIMEOUT_S, SLACK_GAP_S = 60.0, 10.0, 1.0


def _slack_text(text: str, most: int) -> str:
    """Unescaped, a model's <!channel> would ping everyone. Slack counts the escaped text, in UTF-16 units."""
    units = escape(text, quote=False).encode("utf-16-le", errors="replace")
    if len(units) <= 2 * most:
        return units.decode("utf-16-le")
    return re.sub(r"&\w*$", "", units[: 2 * most - 2].decode("utf-16-le", errors="ignore")) + "…"


def slack_payload(message: Message) -> dict[str, Any]:
    def block(kind: str, *lines: str, most: int = 3000) -> dict[str, Any]:
        text = "\n".join(_slack_text(line, most // len(lines) - 1) for line in lines)
        return {"type": kind, "text": {"type": "plain_text", "text": text, "emoji": False}}

    def markup(text: str) -> dict[str, Any]:
        return {"type": "section", "text": {"type": "mrkdwn", "text": text}}

    title = f"{message.level.capitalize()}: {message.title}"
    blocks = [block("header", title, most=150), block("section", message.summary)]
    for heading, lines in message.sections.items():
        blocks += [markup(f"*{heading}*"), block("section", *(f"• {line}" for line in lines))]
    if message.link:
        blocks.append(markup(f"<{_slack_text(message.link.replace('|', '%7C'), 2900)}|Open the dashboard>"))
    text = _slack_text(f"{title}. {message.summary}", 3000)
    return {"text": text, "blocks": blocks, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def pagerduty_payload(message: Message, incident: str, routing_key: str) -> dict[str, Any]:
    event = {"routing_key": routing_key, "dedup_key": f"evalkit-{incident}"}
    if message.level == "resolved":
        return event | {"event_action": "resolve"}
    summary = f"{message.title}: {message.summary}"  # under 1,024 characters, as a message's parts are short
    payload = {"summary": summary, "source": "evalkit", "severity": message.level, "custom_details": message.sections}
    links = [{"href": message.link, "text": "Open the dashboard"}] if message.link else []
    return event | {"event_action": "trigger", "payload": payload, "links": links}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST arrives as an empty GET, whose 200 would pass for a delivery."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Channel:
    """`secret` is Slack's webhook URL or, given `events_url`, PagerDuty's routing key."""

    def __init__(self, secret: str, events_url: str | None = None) -> None:
        self._url = events_url or secret
        self._routing_key = secret if events_url else None
        self._free_at = 0.0
        self._down: str | None = None
        for part in (secret, secret.rpartition("/")[2]):  # a server's error may quote the path alone
            remember(part)

    def send(self, message: Message, incident: str) -> str | None:
        """None when it was accepted, else why it was not."""
        if self._down:
            return self._down
        if self._routing_key:
            return self._post(pagerduty_payload(message, incident, self._routing_key))
        time.sleep(max(0.0, self._free_at - time.monotonic()))
        failure = self._post(slack_payload(message))
        self._free_at = time.monotonic() + SLACK_GAP_S
        return failure

    def _post(self, payload: dict[str, Any]) -> str | None:
        if not re.fullmatch(r"https?://[!-~]+", self._url):
            return "its address is not an http or https URL"
        for pause in (*PAUSES_S, None):
            try:
                request = urllib.request.Request(self._url, to_json(payload), {"Content-Type": "application/json"})
                with urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT_S):
                    return None
            except HTTPError as error:
                failure = f"HTTP {error.code} {_body(error)}".strip()
                if error.code != 429 and error.code < 500:
                    return failure
                if pause is not None and (asked := error.headers.get("Retry-After", "")).isdecimal():
                    pause = float(asked)
            except (OSError, HTTPException, ValueError) as error:
                failure = short(f"no answer: {getattr(error, 'reason', error)}", 200)
            if pause is None or pause > LONGEST_PAUSE_S:
                break
            time.sleep(pause)
        self._down = failure  # later messages would only wait as long
        return failure


def _body(error: HTTPError) -> str:
    try:
        with error:
            return short(error.read(4096).decode(errors="replace"), 200)
    except (OSError, HTTPException):
        return ""

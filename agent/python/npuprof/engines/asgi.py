"""Middleware for an engine's HTTP server: when a call arrived, and the two profile routes."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Container, MutableMapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from .. import now
from . import windows
from .process import logger

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


@dataclass
class _Call:
    arrived_ns: int
    first_id: str | None = None


_call: ContextVar[_Call] = ContextVar("npuprof_call")


def arrival_ns(request_id: str, in_flight: Container[str]) -> int | None:
    """When the HTTP call that is adding this request arrived, if that is the request's arrival.

    It is for all the prompts and samples of a call, but not for the later turns of one that uses
    tools or searches beams: those begin once its first request is no longer in flight.
    """
    call = _call.get(None)
    if call is None:
        return None
    if call.first_id is None:
        call.first_id = request_id
        return call.arrived_ns
    return call.arrived_ns if call.first_id in in_flight else None


class StampArrival:
    """Goes outermost, so that reading the body and tokenizing count towards TTFT."""

    def __init__(self, app: App) -> None:
        self.app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        token = _call.set(_Call(now()))
        try:
            await self.app(scope, receive, send)
        finally:
            _call.reset(token)


class ProfileRoutes:
    """Goes innermost, behind the server's own authentication, and chains to its own routes."""

    METHODS: tuple[str, ...] = ("POST",)

    def __init__(self, app: App, folder: Path) -> None:
        self.app, self.folder = app, folder

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        route = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        is_ours = route in ("/start_profile", "/stop_profile")
        if not is_ours or scope.get("method") not in self.METHODS:
            return await self.app(scope, receive, send)
        body = await _read_body(receive)
        if body is not None:
            handler = self._start if route == "/start_profile" else self._stop
            await _respond(send, await handler(scope, body))

    def translate(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The engine's body for /start_profile, in the daemon's terms."""
        return fields

    # The engine's own profiler is slow to start and to stop: that stays outside the window.

    async def _start(self, scope: Message, body: bytes) -> windows.Answer:
        query = dict(parse_qsl(scope["query_string"].decode(errors="replace")))
        for name in query.keys() - windows.PARAMETERS:
            known = ", ".join(windows.PARAMETERS)
            message = f"unknown parameter {name[:40]!r}; the parameters are {known}"
            return windows.refusal(400, "unknown_parameter", message)
        try:
            fields = {**self.translate(_parse_body(body)), **query}
        except (ValueError, RecursionError):
            return windows.refusal(400, "bad_json", "the body is not a valid JSON object")

        status = await self._chain(scope, body)
        return _mention_engine(await asyncio.to_thread(windows.start, self.folder, fields), status)

    async def _stop(self, scope: Message, body: bytes) -> windows.Answer:
        answer = await asyncio.to_thread(windows.stop, self.folder)
        return _mention_engine(answer, await self._chain(scope, body))

    async def _chain(self, scope: Message, body: bytes) -> int:
        """Give the call to the engine's own route; 404 means that it has none."""
        unread: list[Message] = [{"type": "http.request", "body": body}]
        status = 500

        async def receive() -> Message:
            return unread.pop() if unread else {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)

        try:
            await self.app(scope, receive, send)
        except Exception:
            logger.exception("npuprof: the engine's own profiler failed")
            return 500
        return status


def _mention_engine(answer: windows.Answer, status: int) -> windows.Answer:
    if status != 404 and (status != 200 or answer.status != 200):
        answer.add_warning(f"the engine's own profiler was called too, and answered {status}")
    return answer


def _parse_body(body: bytes) -> dict[str, Any]:
    """JSON or a form, whatever the Content-Type says: `curl -d` calls both a form."""
    text = body.decode("utf-8-sig").strip()
    if not text.startswith(("{", "[")):
        return dict(parse_qsl(text))
    fields = json.loads(text)
    if not isinstance(fields, dict):
        raise ValueError
    return fields


async def _read_body(receive: Receive) -> bytes | None:
    """None if the client left first."""
    chunks = []
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
    return None


async def _respond(send: Send, answer: windows.Answer) -> None:
    body = json.dumps(answer.body).encode() + b"\n"
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})

"""The TokenizerManager, in the server or the caller of Engine(): it alone knows true arrivals."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

import npuprof

from .. import asgi, hooks
from ..hooks import Around, Hook, attributes
from . import identity, profile, releases, requests
from .releases import SEND_TOKENIZED, Layout

_HTTP_SERVER = "sglang.srt.entrypoints.http_server"

_arrived_ns: ContextVar[int | None] = ContextVar("npuprof_arrived_ns", default=None)


class Front:
    def generate_request(self, *args: Any, **kwargs: Any) -> None:
        """A call may hold many prompts and samples, which have no ids until they are sent."""
        _arrived_ns.set(asgi.arrival_ns("", ()) or npuprof.now())

    def send_one(self, tokenized_obj: Any, *args: Any, **kwargs: Any) -> None:
        if not requests.is_probe(tokenized_obj.rid):
            ids = tokenized_obj.input_ids
            count = None if ids is None else len(ids)
            npuprof.request_arrived(tokenized_obj.rid, count, time_ns=_arrived_ns.get())
            npuprof.request_submitted(tokenized_obj.rid)

    def send_many(self, tokenized_objs: Any, *args: Any, **kwargs: Any) -> None:
        for tokenized_obj in tokenized_objs:
            self.send_one(tokenized_obj)

    def send_one_of(self, obj: Any, tokenized_obj: Any, *args: Any, **kwargs: Any) -> None:
        self.send_one(tokenized_obj)

    def send_many_of(self, obj: Any, tokenized_objs: Any, *args: Any, **kwargs: Any) -> None:
        self.send_many(tokenized_objs)


# These two are wrapped on the class: the manager's dispatcher keeps the methods that it first saw.


def _handle_output(manager: Any, recv_obj: Any, *args: Any, **kwargs: Any) -> None:
    """A scheduler on another node tells its own daemon, so ours would never hear of the end."""
    if manager.server_args.nnodes > 1:
        counts = getattr(recv_obj, "completion_tokens", None)  # embeddings have none
        for i, reason in enumerate(recv_obj.finished_reasons):
            if reason is not None:
                requests.finish(recv_obj.rids[i], reason, counts[i] if counts else 0)


def _handle_abort(manager: Any, recv_obj: Any, *args: Any, **kwargs: Any) -> None:
    if recv_obj.rid in manager.rid_to_state:
        requests.finish(recv_obj.rid, recv_obj.finished_reason)


def _join(
    layout: Layout, manager: Any, server_args: Any, port_args: Any, *args: Any, **kwargs: Any
) -> Around:
    yield
    identity.join("front", layout.settings(server_args), port_args)
    hooks.attach(manager, ATTACHED, Front())


def _add_middleware(*args: Any, **kwargs: Any) -> None:
    """Inside the router, so behind authentication. The application itself may be running."""
    router = sys.modules[_HTTP_SERVER].app.router
    if not isinstance(router.middleware_stack, asgi.StampArrival):
        router.middleware_stack = asgi.StampArrival(profile.add_routes(router.middleware_stack))


_MANAGER = "sglang.srt.managers.tokenizer_manager:TokenizerManager"
_MESSAGES = "sglang.srt.managers.io_struct"
_SENT = attributes(f"{_MESSAGES}:TokenizedGenerateReqInput", "rid input_ids")

ATTACHED = (
    # Always: a call that began before the window must not take an earlier call's time.
    Hook(f"{_MANAGER}.generate_request", Front.generate_request, always=True),
    Hook(f"{_MANAGER}._send_one_request", Front.send_one_of, _SENT, before=SEND_TOKENIZED),
    Hook(f"{_MANAGER}._send_one_request", Front.send_one, _SENT, since=SEND_TOKENIZED),
    Hook(f"{_MANAGER}._send_batch_request", Front.send_many_of, before=SEND_TOKENIZED),
    Hook(f"{_MANAGER}._send_batch_request", Front.send_many, since=SEND_TOKENIZED),
)

ANCHORS = (
    *releases.anchors(f"{_MANAGER}.__init__", _join, identity.READS),
    Hook(
        f"{_MANAGER}._handle_batch_output",
        _handle_output,
        attributes(f"{_MESSAGES}:BatchStrOutput", "rids finished_reasons completion_tokens"),
    ),
    Hook(
        f"{_MANAGER}._handle_abort_req",
        _handle_abort,
        (f"{_MANAGER}.rid_to_state", *requests.ABORT_READS),
    ),
    Hook(f"{_HTTP_SERVER}:set_global_state", _add_middleware, always=True),
)

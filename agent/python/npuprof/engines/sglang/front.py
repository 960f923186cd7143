"""The TokenizerManager, in the server or the caller of Engine(): it alone knows true arrivals."""

from __future__ import annotations

import itertools
import sys
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import npuprof

from .. import asgi, hooks, process
from ..hooks import Around, Hook, attributes
from . import identity, profile, releases, requests
from .releases import SEND_TOKENIZED, Layout

_HTTP_SERVER = "sglang.srt.entrypoints.http_server"


@dataclass
class Call:
    """It may hold many prompts and samples, which have no ids until they are sent."""

    arrived_ns: int | None
    prompts: Any
    sent: int = 0

    @property
    def is_warming_up(self) -> bool:
        """Each prompt goes alone before any sample does."""
        samples = getattr(self.prompts, "parallel_sample_num", 1)
        return bool(samples > 1 and self.sent < self.prompts.batch_size)


class Sent(NamedTuple):
    arrived_ns: int | None
    submitted_ns: int
    input_tokens: int | None
    is_warm_up: bool

    def report(self, request_id: str) -> None:
        npuprof.request_arrived(request_id, self.input_tokens, time_ns=self.arrived_ns)
        npuprof.request_submitted(request_id, time_ns=self.submitted_ns)


_call: ContextVar[Call | None] = ContextVar("npuprof_call", default=None)
_held: dict[str, Sent] = {}  # those that the scheduler takes for warm-ups, until they end


class Front:
    def generate_request(self, obj: Any, *args: Any, **kwargs: Any) -> None:
        _call.set(Call(asgi.arrival_ns("", ()) or npuprof.now(), obj))

    def send_one(self, tokenized_obj: Any, *args: Any, **kwargs: Any) -> None:
        call, ids = _call.get() or Call(None, None), tokenized_obj.input_ids
        count = None if ids is None else len(ids)
        sent = Sent(call.arrived_ns, npuprof.now(), count, call.is_warming_up)
        call.sent += 1
        if requests.looks_like_warm_up(tokenized_obj):
            _held[tokenized_obj.rid] = sent
        elif not requests.is_probe(tokenized_obj.rid):
            sent.report(tokenized_obj.rid)

    def send_many(self, tokenized_objs: Any, *args: Any, **kwargs: Any) -> None:
        for tokenized_obj in tokenized_objs:
            self.send_one(tokenized_obj)

    def send_one_of(self, obj: Any, tokenized_obj: Any, *args: Any, **kwargs: Any) -> None:
        self.send_one(tokenized_obj)

    def send_many_of(self, obj: Any, tokenized_objs: Any, *args: Any, **kwargs: Any) -> None:
        self.send_many(tokenized_objs)


def _finish(request_id: str, reason: Any, output_tokens: int | None = None) -> None:
    """A warm-up that fails is all there is of its client's request."""
    if sent := _held.pop(request_id, None):
        if sent.is_warm_up and reason and reason["type"] != "abort":
            return
        sent.report(request_id)
    requests.finish(request_id, reason, output_tokens)


# These two are wrapped on the class: the manager's dispatcher keeps the methods that it first saw.


def _handle_output(manager: Any, recv_obj: Any, *args: Any, **kwargs: Any) -> None:
    """A scheduler on another node tells its own daemon, so ours would never hear of the end."""
    reasons = recv_obj.finished_reasons
    counts = getattr(recv_obj, "completion_tokens", None)  # embeddings have none
    for i in itertools.compress(itertools.count(), reasons):
        request_id = recv_obj.rids[i]
        if manager.server_args.nnodes > 1 or request_id in _held:
            _finish(request_id, reasons[i], counts[i] if counts else 0)
        elif not requests.is_probe(request_id):
            process.note_delivery(request_id)


def _handle_abort(manager: Any, recv_obj: Any, *args: Any, **kwargs: Any) -> None:
    if recv_obj.rid in manager.rid_to_state:
        _finish(recv_obj.rid, recv_obj.finished_reason)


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
_CALLED = attributes(f"{_MESSAGES}:GenerateReqInput", "batch_size parallel_sample_num")
_SENT = attributes(f"{_MESSAGES}:TokenizedGenerateReqInput", "rid input_ids sampling_params")

ATTACHED = (
    # Always: a call that began before the window must not take an earlier call's time.
    Hook(f"{_MANAGER}.generate_request", Front.generate_request, _CALLED, always=True),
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

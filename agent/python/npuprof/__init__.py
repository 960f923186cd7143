"""Record what a served model does, for npuprofd.

Every function may be called from any thread at any time, before open() and after close() too.
Times are nanoseconds of the monotonic clock, as now() gives them; None means now. A count of None
is unknown.
"""

from __future__ import annotations

import enum
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, NamedTuple

from . import _agent, _stacks
from ._agent import Span, Step, close, counter, enabled, now, span, span_begin, span_end

__version__ = _agent.VERSION
__all__ = [
    "Detail",
    "Hold",
    "Member",
    "Reply",
    "Span",
    "Step",
    "batch_begin",
    "batch_end",
    "close",
    "counter",
    "describe",
    "detail",
    "device_open",
    "enabled",
    "now",
    "open",
    "request_arrived",
    "request_finished",
    "request_preempted",
    "request_queued",
    "request_scheduled",
    "request_submitted",
    "request_tokens",
    "request_updated",
    "sample_thread",
    "span",
    "span_begin",
    "span_end",
    "span_record",
    "step_record",
    "tokens_record",
    "window_close",
    "window_open",
]

# enum npuprof_request_kind and enum npuprof_graph_mode
_ARRIVED, _SCHEDULED, _PREEMPTED, _FINISHED, _UPDATED, _SUBMITTED, _QUEUED = range(7)
_GRAPH_MODES = {None: 0, False: 1, True: 2}


class Hold(enum.IntEnum):
    """What kept the first waiting request out of a batch."""

    UNKNOWN = 0
    SEQUENCES = 1
    TOKENS = 2
    KV_BLOCKS = 3
    REMOTE_KV = 4
    ADAPTER = 5
    GRAMMAR = 6
    POLICY = 7


class Detail(enum.IntFlag):
    """What the open window asks for, beyond the default."""

    WORKER_SPANS = 1


class Member(NamedTuple):
    """A request's part in a batch. A plain tuple does as well."""

    id: str
    tokens: int
    sequence_length: int | None
    is_prefill: bool


class Reply(NamedTuple):
    """The daemon's answer, as its HTTP route would give it."""

    http_status: int
    json: dict[str, Any]
    session_file: BinaryIO | None  # after a close; the caller closes it


def open(
    instance: str | None = None,
    role: str | None = None,
    rank: int | None = None,
    *,
    instance_id: str | None = None,
    ring_size: int | None = None,
    socket_path: str | os.PathLike[str] | None = None,
) -> None:
    """Connect, and keep reconnecting in the background. It is no error if no daemon runs.

    A second call updates the instance, role and rank.
    """
    path = None if socket_path is None else os.fspath(socket_path)
    _stacks.prepare()
    _agent.open(instance, role, -1 if rank is None else rank, ring_size or 0, path, instance_id)


def describe(key: str, value: object) -> None:
    """State a fact about this process, for every session that it joins."""
    _agent.describe(key, str(value))


def detail() -> Detail:
    """What the open window asks for, beyond the default."""
    return Detail(_agent.detail())


def sample_thread(wanted: bool = True) -> bool:
    """Have the calling thread's stack sampled, or not. False if 16 others are sampled already.

    Without this call, a thread is sampled once it has called open(), or begun a batch, a Step or
    a span named "forward".
    """
    return _agent.sample_thread(bool(wanted))


def span_record(
    name: str,
    start_ns: int,
    end_ns: int | None = None,
    attributes: Mapping[str, int | float | str] | None = None,
) -> None:
    """Record a finished span. It need not nest, and may have begun on another thread."""
    _agent.span_record(name, start_ns, end_ns, dict(attributes or ()))


def request_arrived(
    id: str,
    input_tokens: int | None = None,
    *,
    time_ns: int | None = None,
    caller_id: str | None = None,
) -> None:
    """The server saw a request. Of several arrivals, the earliest counts."""
    _agent.request_record(_ARRIVED, id, time_ns, input_tokens, None, None, None, caller_id)


def request_submitted(id: str, *, time_ns: int | None = None) -> None:
    """The front end handed a request to the scheduler's process."""
    _agent.request_record(_SUBMITTED, id, time_ns)


def request_queued(id: str, *, time_ns: int | None = None) -> None:
    """The scheduler took a request into its queue."""
    _agent.request_record(_QUEUED, id, time_ns)


def request_scheduled(
    id: str,
    *,
    time_ns: int | None = None,
    input_tokens: int | None = None,
    cached_tokens: int | None = None,
) -> None:
    """A request left the queue for the first time."""
    _agent.request_record(_SCHEDULED, id, time_ns, input_tokens, None, cached_tokens)


def request_preempted(id: str, *, time_ns: int | None = None) -> None:
    """A running request went back to the queue."""
    _agent.request_record(_PREEMPTED, id, time_ns)


def request_tokens(id: str, count: int = 1, *, time_ns: int | None = None) -> None:
    """One step gave a request this many tokens."""
    _agent.tokens_record(((id, count),), time_ns)


def request_finished(
    id: str,
    reason: str | None = None,
    *,
    time_ns: int | None = None,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
) -> None:
    """A request ended: "abort" counts as aborted, "error" as failed, the rest as finished.

    output_tokens is what the client got in all, and overrides the sum of the token events.
    """
    _agent.request_record(_FINISHED, id, time_ns, input_tokens, output_tokens, None, reason)


def request_updated(
    id: str,
    *,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    cached_tokens: int | None = None,
    caller_id: str | None = None,
    remote_kv_ns: int | None = None,
) -> None:
    """Add what was learnt about a request apart from its other events."""
    counts = input_tokens, output_tokens, cached_tokens
    _agent.request_record(_UPDATED, id, None, *counts, None, caller_id, remote_kv_ns)


def tokens_record(
    outputs: Mapping[str, int] | Iterable[tuple[str, int]], *, time_ns: int | None = None
) -> None:
    """The tokens that one step gave to many requests, by request id, as one event."""
    rows = outputs.items() if isinstance(outputs, Mapping) else outputs
    _agent.tokens_record(tuple(rows), time_ns)


def batch_begin(
    members: Iterable[tuple[str, int, int | None, bool]],
    *,
    time_ns: int | None = None,
    engine_step: int | None = None,
    scheduler: int = 0,
    running: int | None = None,
    waiting: int | None = None,
    kv_usage: float | None = None,
    kv_blocks: int | None = None,
    draft_tokens: int | None = None,
    is_graph: bool | None = None,
    held_by: Hold = Hold.UNKNOWN,
) -> int:
    """Begin a batch of Members, and return a handle for batch_end(). Several may be in flight."""
    batch = (
        time_ns,
        engine_step,
        -1.0 if kv_usage is None else kv_usage,
        scheduler,
        running,
        waiting,
        kv_blocks,
        draft_tokens,
        _GRAPH_MODES[is_graph],
        held_by,
    )
    return _agent.batch_begin(batch, tuple(members))


def batch_end(
    handle: int, *, time_ns: int | None = None, accepted_tokens: int | None = None
) -> None:
    """End a batch. accepted_tokens counts the draft tokens that were kept."""
    _agent.batch_end(handle, time_ns, accepted_tokens)


def device_open() -> None:
    """From now on, time each Step on this thread's NPU too, with events of torch_npu.

    If that cannot be done, the device times are null and the session's receipt says why.
    """
    from .engines import device_events

    device_events.open()


def step_record(
    host_start_ns: int,
    host_end_ns: int | None = None,
    *,
    host_prepared_ns: int | None = None,
    host_launched_ns: int | None = None,
    device_start_ns: int | None = None,
    device_launched_ns: int | None = None,
    device_end_ns: int | None = None,
    engine_step: int | None = None,
    is_graph: bool | None = None,
    padded_tokens: int | None = None,
    is_dummy: bool = False,
) -> None:
    """Add what is known by now to this rank's step with that start. Here None is unknown."""
    host = host_start_ns, host_prepared_ns, host_launched_ns, host_end_ns
    device = device_start_ns, device_launched_ns, device_end_ns
    _agent.step_record(engine_step, *host, *device, _GRAPH_MODES[is_graph], padded_tokens, is_dummy)


def window_open(**parameters: object) -> Reply:
    """Open a window on this process's instance, with the parameters of POST /start_profile.

    This waits for the daemon, and raises OSError if it cannot be reached.
    """
    return _reply(*_agent.window_open(json.dumps(parameters)))


def window_close() -> Reply:
    """Close that window. The reply has the summary and the session file."""
    return _reply(*_agent.window_close())


def _reply(http_status: int, body: bytes, session_fd: int) -> Reply:
    session_file = os.fdopen(session_fd, "rb") if session_fd >= 0 else None
    return Reply(http_status, json.loads(body), session_file)

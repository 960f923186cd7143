"""The API server, or the caller of LLM(): it alone knows true arrivals and stop strings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import npuprof

from ... import _agent
from .. import asgi, hooks, process
from ..hooks import Around, Hook, attributes
from . import identity, profile, v0
from .releases import LAUNCHERS, V0_REMOVED, V1_RECORDED


class V1Front:
    """Watches an OutputProcessor."""

    def __init__(self, processor: Any, config: Any) -> None:
        self.states = processor.request_states
        parallel = config.parallel_config
        # A core on another node tells its own daemon, so ours would never hear of the end.
        self.has_remote_cores = parallel.data_parallel_size_local < parallel.data_parallel_size

    def add_request(self, request: Any, *args: Any, **kwargs: Any) -> Around:
        arrived_ns = asgi.arrival_ns(request.request_id, self.states)
        yield
        arrived_ns = arrived_ns or _agent.from_wall_clock(request.arrival_time)
        npuprof.request_arrived(
            request.request_id,
            self.states[request.request_id].prompt_len,
            time_ns=arrived_ns,
            caller_id=getattr(request, "external_req_id", None),
        )
        now_ns = npuprof.now()  # the caller sends it to the core next
        npuprof.span_record("tokenize", arrived_ns, now_ns, {"request": request.request_id})
        npuprof.request_submitted(request.request_id, time_ns=now_ns)

    def process_outputs(self, *args: Any, **kwargs: Any) -> Around:
        return hooks.span("detokenize")

    def finish(self, req_state: Any, finish_reason: Any, *args: Any, **kwargs: Any) -> None:
        """The core takes a stop string for an abort or a full length, and may run past it."""
        reason, detokenizer = str(finish_reason), req_state.detokenizer
        if self.has_remote_cores or (reason == "stop" and getattr(detokenizer, "stop", None)):
            tokens = len(detokenizer.output_token_ids) if detokenizer else None
            npuprof.request_finished(req_state.request_id, reason, output_tokens=tokens)
        process.note_delivery(req_state.request_id)

    def abort_requests(self, *args: Any, **kwargs: Any) -> Around:
        aborted = yield
        self._end(aborted if self.has_remote_cores else (), "abort")

    def propagate_error(self, *args: Any, **kwargs: Any) -> None:
        """The core has died."""
        self._end(self.states, "error")

    def _end(self, request_ids: Iterable[str], reason: str) -> None:
        for request_id in request_ids:
            npuprof.request_finished(request_id, reason)


class V0Front:
    """Watches an MQLLMEngineClient, whose engine takes a request's arrival from its own clock."""

    def __init__(self, client: Any) -> None:
        self.queues = client.output_queues

    def send(self, prompt: Any, params: Any, request_id: str, *args: Any, **kwargs: Any) -> None:
        if request_id in self.queues:  # it is about to be refused
            return
        arrived_ns = asgi.arrival_ns(request_id, self.queues)
        for sample_id in v0.sample_ids(request_id, params):
            npuprof.request_arrived(sample_id, time_ns=arrived_ns)
            npuprof.request_submitted(sample_id)


def _join_v1(engine: Any, *args: Any, **kwargs: Any) -> Around:
    yield
    identity.join("front", engine.vllm_config)
    processor = engine.output_processor
    hooks.attach(processor, _V1, V1Front(processor, engine.vllm_config))


def _join_early_v1(engine: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
    identity.join("front", vllm_config)
    message = f"vLLM's V1 engine is recorded from {V1_RECORDED}: upgrade, or set VLLM_USE_V1=0"
    process.warn("version", message)


def _join_v0(client: Any, ipc_path: str, engine_config: Any, *args: Any, **kwargs: Any) -> Around:
    yield
    identity.join("front", engine_config)
    hooks.attach(client, _V0, V0Front(client))


def _add_middleware(*args: Any, **kwargs: Any) -> Around:
    app = yield
    app.middleware_stack = None  # newer releases build it early; the first call builds it again
    if folder := profile.folder():
        app.add_middleware(asgi.ProfileRoutes, folder=folder)
        app.user_middleware.append(app.user_middleware.pop(0))  # from outermost to innermost
    app.add_middleware(asgi.StampArrival)


_OUTPUTS = "vllm.v1.engine.output_processor"
_CLIENT = "vllm.engine.multiprocessing.client:MQLLMEngineClient"
_ENGINES = ("vllm.v1.engine.async_llm:AsyncLLM", "vllm.v1.engine.llm_engine:LLMEngine")

_V1 = (
    Hook(
        f"{_OUTPUTS}:OutputProcessor.add_request",
        V1Front.add_request,
        (
            *attributes("vllm.v1.engine:EngineCoreRequest", "request_id arrival_time"),
            f"{_OUTPUTS}:OutputProcessor.request_states",
            f"{_OUTPUTS}:RequestState.prompt_len",
        ),
        since=V1_RECORDED,
    ),
    Hook(
        f"{_OUTPUTS}:OutputProcessor._update_stats_from_finished",
        V1Front.finish,
        (
            *attributes(f"{_OUTPUTS}:RequestState", "request_id detokenizer"),
            "vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer.stop",
            "vllm.v1.engine.detokenizer:IncrementalDetokenizer.output_token_ids",
        ),
        since=V1_RECORDED,
    ),
    Hook(
        f"{_OUTPUTS}:OutputProcessor.abort_requests",
        V1Front.abort_requests,
        attributes("vllm.config:ParallelConfig", "data_parallel_size data_parallel_size_local"),
        since=V1_RECORDED,
    ),
    Hook(f"{_OUTPUTS}:OutputProcessor.process_outputs", V1Front.process_outputs, since=V1_RECORDED),
    Hook(f"{_OUTPUTS}:OutputProcessor.propagate_error", V1Front.propagate_error, since=V1_RECORDED),
)
_V0 = (
    Hook(
        f"{_CLIENT}._process_request",
        V0Front.send,
        (f"{_CLIENT}.output_queues",),
        before=V0_REMOVED,
    ),
)

ANCHORS = (
    *(
        Hook(
            f"{engine}.__init__",
            _join_v1,
            attributes(engine, "vllm_config output_processor"),
            since=V1_RECORDED,
            always=True,
        )
        for engine in _ENGINES
    ),
    *(
        Hook(f"{engine}.__init__", _join_early_v1, before=V1_RECORDED, always=True)
        for engine in _ENGINES
    ),
    Hook(f"{_CLIENT}.__init__", _join_v0, before=V0_REMOVED, always=True),
    Hook(
        "vllm.entrypoints.openai.api_server:build_app",
        _add_middleware,
        before=LAUNCHERS,
        always=True,
    ),
    Hook(
        "vllm.entrypoints.launchers.api_server.entry:build_app",
        _add_middleware,
        since=LAUNCHERS,
        always=True,
    ),
)
ATTACHED = (*_V1, *_V0)

"""The Scheduler: requests, batches and tokens.

A step is run_batch(), which launches it, and process_batch_result(), which waits for the device,
extends each request's output_ids and streams them out. With overlap scheduling or a pipeline, other
steps are launched between the two. Their handlers are in native/sglang_*.c.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import npuprof

from ... import _agent
from .. import hooks
from ..hooks import Hook, attributes
from . import kv_usage, requests
from .releases import COMPONENT, COMPONENTS, SCHEDULER, Layout


class SchedulerRecorder(_agent.Scheduler):
    __slots__ = (
        "ended", "is_generation", "is_pipeline", "kv_blocks", "kv_usage", "scheduler",
        "speculates", "states_arrivals", "streamed_ns", "verified_tokens",
    )  # fmt: skip

    def __init__(self, scheduler: Any, layout: Layout, settings: Mapping[str, Any]) -> None:
        self.scheduler, self.is_generation = scheduler, scheduler.is_generation
        self.kv_blocks = scheduler.max_total_num_tokens // scheduler.page_size
        self.kv_usage = kv_usage.choose(scheduler, layout)
        self.is_pipeline = settings["pp_size"] > 1
        self.speculates = bool(settings["speculative_algorithm"])
        self.verified_tokens = settings["speculative_num_draft_tokens"] if self.speculates else 1
        self.states_arrivals = not _front_is_recorded(scheduler, settings)
        self.ended: list[Any] = []  # within a result, to follow its tokens
        self.streamed_ns: int | None = None

    def send_abort(self, output: Any, *args: Any, **kwargs: Any) -> None:
        """A request that ends in a queue is never streamed."""
        if type(output).__name__ == "AbortReq" and output.rid:
            requests.finish(output.rid, output.finished_reason)

    def take_prebuilt(self, batch: Any) -> None:
        """A decode instance gets a request with its cache and its first token."""
        now_ns = npuprof.now()
        _agent.sglang_note_prebuilt(self, batch.reqs)
        for req in batch.reqs:
            if not req.retracted_stain and not _is_engines_own(req):
                _admit(req, now_ns)
                npuprof.request_tokens(req.rid, len(req.output_ids), time_ns=now_ns)
                npuprof.request_updated(req.rid, remote_kv_ns=_transfer_ns(req.time_stats))

    def note_prefill(self, batch: Any, start_ns: int) -> int:
        """Returns how many of its requests are in prefill."""
        prefill_count = len(batch.reqs) - len(batch.decoding_reqs or ())
        for req in batch.reqs[:prefill_count]:
            if not (req.output_ids or req.retracted_stain or _is_engines_own(req)):
                _admit(req, start_ns)
        return prefill_count

    def finish(self, req: Any, time_ns: int) -> None:
        if requests.looks_like_warm_up(req):
            return
        tokens = len(req.output_ids_through_stop) if self.is_generation else 0
        requests.finish(req.rid, req.finished_reason.to_json(), tokens, time_ns)


def _is_engines_own(req: Any) -> bool:
    return requests.is_probe(req.rid) or requests.looks_like_warm_up(req)


def _admit(req: Any, time_ns: int) -> None:
    npuprof.request_scheduled(
        req.rid,
        time_ns=time_ns,
        input_tokens=len(req.origin_input_ids),
        cached_tokens=req.cached_tokens,
    )
    # All that a prefill and a decode server share of a request: each makes its own rid.
    if req.bootstrap_room is not None:
        npuprof.request_updated(req.rid, caller_id=f"room-{req.bootstrap_room}")


def _transfer_ns(stats: Any) -> int | None:
    start_s, end_s = stats.decode_transfer_queue_entry_time, stats.wait_queue_entry_time
    return int((end_s - start_s) * 1e9) if 0 < start_s < end_s else None


# The objects behind these three cannot be wrapped one by one: they are many, or have __slots__.

_recorder: SchedulerRecorder | None = None


def _retract(req: Any, *args: Any, **kwargs: Any) -> None:
    if _recorder and not _is_engines_own(req):
        npuprof.request_preempted(req.rid)


def _stream_output(streamer: Any, reqs: list[Any], *args: Any, **kwargs: Any) -> None:
    """The interpreter caches where a Req keeps an attribute, so this loop is slower in C."""
    if not (recorder := _recorder):
        return
    now_ns = recorder.streamed_ns = _agent.now()
    for req in reqs:
        if req.finished_reason and not req.finished_output:
            _agent.sglang_note_end(recorder, req)
            if recorder.is_landing:
                recorder.ended.append(req)
            else:
                recorder.finish(req, now_ns)


def _take_prebuilt(processor: Any, batch: Any, *args: Any, **kwargs: Any) -> None:
    if _recorder:
        _recorder.take_prebuilt(batch)


def watch(scheduler: Any, layout: Layout, settings: Mapping[str, Any]) -> None:
    global _recorder
    _recorder = SchedulerRecorder(scheduler, layout, settings)
    hooks.attach(scheduler, STEP_HOOKS, _recorder)
    hooks.attach(layout.abort_sender(scheduler), _SENDER_HOOKS, _recorder)


def _front_is_recorded(scheduler: Any, settings: Mapping[str, Any]) -> bool:
    """If so, only the front states arrivals: one that it missed is partial, not merely late."""
    return not (
        settings["node_rank"]
        or settings["tokenizer_worker_num"] > 1  # some releases load no plug-ins there
        or any(settings.get(name) for name in ("grpc_mode", "smg_grpc_mode"))
        or getattr(scheduler, "rust_server", None)
    )


FORWARD_MODE = "sglang.srt.model_executor.forward_batch_info:ForwardMode"

_REQ = "sglang.srt.managers.schedule_batch:Req"
_BATCH = "sglang.srt.managers.schedule_batch:ScheduleBatch"
_MIXIN = "sglang.srt.managers.scheduler_output_processor_mixin:SchedulerOutputProcessorMixin"
_STREAMER = f"{COMPONENT}.output_streamer:SchedulerOutputStreamer"
_PROCESSOR = f"{COMPONENT}.batch_result_processor:SchedulerBatchResultProcessor"
_END_READS = attributes(_REQ, "finished_reason finished_output output_ids_through_stop")
_PREBUILT_READS = (f"{_REQ}.time_stats",)

STEP_HOOKS = (
    Hook(
        f"{SCHEDULER}.run_batch",
        _agent.sglang_schedule,
        (
            *attributes(SCHEDULER, "forward_ct page_size running_batch running_mbs waiting_queue"),
            *attributes(SCHEDULER, "max_running_requests enable_lora"),
            f"{_BATCH}.batch_is_full",
            *attributes(_BATCH, "reqs extend_lens prefix_lens decoding_reqs seq_lens_cpu"),
            *attributes(_REQ, "rid origin_input_ids cached_tokens retracted_stain seqlen"),
            *attributes(_REQ, "bootstrap_room sampling_params"),
            *requests.WARM_UP_READS,
            f"{FORWARD_MODE}.is_extend",
            "sglang.srt.managers.utils:GenerationBatchResult.can_run_cuda_graph",
        ),
        while_off=_agent.sglang_forget,
    ),
    Hook(
        f"{SCHEDULER}.process_batch_result",
        _agent.sglang_process_batch_result,
        (f"{SCHEDULER}.is_generation", *attributes(_REQ, "output_ids finished_len")),
        while_off=_agent.sglang_forget,
    ),
    Hook(f"{SCHEDULER}._add_request_to_queue", _agent.sglang_add_request),
)
_SENDER_HOOKS = (
    Hook(
        "sglang.srt.managers.scheduler:SenderWrapper.send_output",
        SchedulerRecorder.send_abort,
        requests.ABORT_READS,
        before=COMPONENTS,
    ),
    Hook(
        f"{COMPONENT}.output_sender:SenderWrapper.send_output",
        SchedulerRecorder.send_abort,
        requests.ABORT_READS,
        since=COMPONENTS,
    ),
)

ANCHORS = (
    Hook(f"{_REQ}.reset_for_retract", _retract),
    Hook(f"{_MIXIN}.stream_output", _stream_output, _END_READS, before=COMPONENTS),
    Hook(f"{_STREAMER}.stream_output", _stream_output, _END_READS, since=COMPONENTS),
    Hook(
        f"{_MIXIN}.process_batch_result_prebuilt",
        _take_prebuilt,
        _PREBUILT_READS,
        before=COMPONENTS,
    ),
    Hook(
        f"{_PROCESSOR}.process_batch_result_prebuilt",
        _take_prebuilt,
        _PREBUILT_READS,
        since=COMPONENTS,
    ),
)
ATTACHED = (*STEP_HOOKS, *_SENDER_HOOKS)

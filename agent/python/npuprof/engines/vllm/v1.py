"""The V1 engine's scheduler: requests, batches and tokens.

The handlers of a step are in native/vllm.c. Python sees a request only at its turning points: first
scheduling, preemption and end.
"""

from __future__ import annotations

import itertools
import sys
from typing import Any

import npuprof

from ... import _agent
from .. import hooks
from ..hooks import Around, Hook, attributes
from . import holds, identity
from .releases import (
    ASCEND_SCHEDULER_COPY,
    CACHED_AS_COLUMNS,
    CONNECTOR_OUTPUT,
    CORE_ARRIVAL,
    PREEMPT_METHOD,
    V1_RECORDED,
)

_numbers = itertools.count()


class SchedulerRecorder(_agent.Scheduler):
    __slots__ = (
        "ended", "find_hold", "is_preempting", "kv_blocks", "largest_graph", "number",
        "prefill_ends", "scheduler", "speculates", "transfers",
    )  # fmt: skip

    def __init__(self, scheduler: Any) -> None:
        config = scheduler.vllm_config
        self.scheduler, self.find_hold = scheduler, holds.find
        self.number = next(_numbers)
        self.kv_blocks = config.cache_config.num_gpu_blocks
        self.largest_graph = _largest_graph(config)
        self.speculates = config.speculative_config is not None
        self.prefill_ends: dict[str, int] = {}  # of requests in prefill: the length that ends it
        self.transfers: dict[str, int] = {}  # when each request began to wait for a remote cache
        self.ended: list[Any] = []  # within an update, to follow its tokens
        self.is_preempting = False

    def enqueue(self, request: Any, *args: Any, **kwargs: Any) -> None:
        npuprof.request_queued(request.request_id)

    def free_request(self, request: Any, *args: Any, **kwargs: Any) -> None:
        if self.is_landing:
            self.ended.append(request)
        else:
            self.finish(request, None)

    def preempt_request(self, request: Any, *args: Any, **kwargs: Any) -> Around:
        self.is_preempting = True
        try:
            yield
        finally:
            self.is_preempting = False
        if not request.is_finished():  # vllm-ascend may have ended it instead
            self._preempt(request)

    def free_blocks(self, request: Any, *args: Any, **kwargs: Any) -> None:
        """Old releases, and some of vllm-ascend's schedulers, preempt with no method for it."""
        if (
            not self.is_preempting
            and request not in self.ended
            and request.status.name == "RUNNING"
        ):
            self._preempt(request)

    def begin_transfer(
        self, request: Any, blocks: Any, num_external_tokens: int, *args: Any, **kwargs: Any
    ) -> None:
        if num_external_tokens:
            self.transfers[request.request_id] = npuprof.now()

    def end_transfers(self, kv_connector_output: Any, *args: Any, **kwargs: Any) -> None:
        for request_id in kv_connector_output.finished_recving or ():
            if start_ns := self.transfers.pop(request_id, None):
                npuprof.request_updated(request_id, remote_kv_ns=npuprof.now() - start_ns)

    def catch_up(self) -> None:
        """Before the first step of a window."""
        self.transfers.clear()
        self.prefill_ends = {
            request_id: _prefill_end(request)
            for request_id, request in self.scheduler.requests.items()
            if request.num_computed_tokens < _prefill_end(request) and not request.is_finished()
        }

    def note_changes(self, output: Any, start_ns: int) -> tuple[list[str], list[int]]:
        """Returns the ids of the batch's requests, and how many of their tokens were computed."""
        for request_id in output.finished_req_ids:
            if request := self.scheduler.requests.get(request_id):
                _finish_if_dropped(request)
        if handed_back := getattr(output, "recomputed_reqs", None):
            self._finish_handed_back(handed_back)
        cached, rows = output.scheduled_cached_reqs, output.scheduled_new_reqs
        for new in rows:
            self._admit(self.scheduler.requests[new.req_id], new.num_computed_tokens, start_ns)
        if isinstance(cached, list):  # old releases have rows for these too
            rows, ids, computed = cached + rows, [], []
        else:
            ids, computed = cached.req_ids, cached.num_computed_tokens
        if not rows:
            return ids, computed
        return ids + [r.req_id for r in rows], computed + [r.num_computed_tokens for r in rows]

    def count_drafts(self, output: Any) -> int:
        return sum(map(len, output.scheduled_spec_decode_tokens.values()))

    def _admit(self, request: Any, cached_tokens: int, time_ns: int) -> None:
        self.prefill_ends[request.request_id] = _prefill_end(request)
        # Newer releases list a request that resumes among the new ones.
        if not request.num_output_tokens and not getattr(request, "num_preemptions", 0):
            npuprof.request_scheduled(
                request.request_id,
                time_ns=time_ns,
                input_tokens=request.num_prompt_tokens,
                cached_tokens=cached_tokens,
            )

    def _preempt(self, request: Any) -> None:
        npuprof.request_preempted(request.request_id)
        self.prefill_ends[request.request_id] = _prefill_end(request)

    def finish(self, request: Any, time_ns: int | None) -> None:
        self.prefill_ends.pop(request.request_id, None)
        self.transfers.pop(request.request_id, None)
        reason = str(request.get_finished_reason())
        npuprof.request_finished(request.request_id, reason, time_ns=time_ns)

    def _finish_handed_back(self, entries: list[Any]) -> None:
        """A full decode node returns requests to its proxy. Only newer vllm-ascend aborts them."""
        for entry in entries:
            request = self.scheduler.requests.get(entry.request_id)
            if request is not None and not request.is_finished():
                self.prefill_ends.pop(entry.request_id, None)
                npuprof.request_finished(entry.request_id, "abort")


def _finish_if_dropped(request: Any) -> None:
    """vllm-ascend's scheduler drops a prompt that cannot fit, and never frees or answers it."""
    if request.status.name == "FINISHED_IGNORED":
        npuprof.request_finished(request.request_id, "error")


def _prefill_end(request: Any) -> int:
    """After a preemption the output is computed again too, but for its last token."""
    return int(max(request.num_prompt_tokens, request.num_tokens - 1))


def _largest_graph(config: Any) -> int:
    """A step of more tokens surely runs eagerly. For the rest, only the worker knows."""
    if config.model_config.enforce_eager:
        return 0
    return int(max(config.compilation_config.cudagraph_capture_sizes or [sys.maxsize]))


def _join(scheduler: Any, *args: Any, **kwargs: Any) -> Around:
    yield
    identity.join("scheduler", scheduler.vllm_config)
    recorder = SchedulerRecorder(scheduler)
    hooks.attach(scheduler, SCHEDULER_HOOKS, recorder)
    hooks.attach(scheduler.kv_cache_manager, _CACHE_HOOKS, recorder)
    if scheduler.connector is not None:
        hooks.attach(scheduler.connector, _CONNECTOR_HOOKS, recorder)
        hooks.attach(scheduler, _TRANSFER_HOOKS, recorder)
    identity.describe_settings(scheduler.vllm_config, scheduler)


_SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler"
_CACHE = "vllm.v1.core.kv_cache_manager:KVCacheManager"
_OUTPUT = "vllm.v1.core.sched.output"
_REQUEST = "vllm.v1.request:Request"

_BATCH_READS = (
    *attributes(_SCHEDULER, "requests get_request_counts"),
    *attributes(_REQUEST, "num_computed_tokens num_tokens num_output_tokens status is_finished"),
    *attributes(f"{_OUTPUT}:NewRequestData", "req_id num_computed_tokens"),
    *attributes(
        f"{_OUTPUT}:SchedulerOutput",
        "scheduled_new_reqs scheduled_cached_reqs num_scheduled_tokens total_num_scheduled_tokens "
        "scheduled_spec_decode_tokens finished_req_ids",
    ),
    f"{_CACHE}.usage",
    *holds.READS,
)

SCHEDULER_HOOKS = (
    Hook(
        f"{_SCHEDULER}.add_request",
        SchedulerRecorder.enqueue,
        (f"{_REQUEST}.request_id",),
        since=V1_RECORDED,
        before=CORE_ARRIVAL,
    ),
    Hook(
        f"{_SCHEDULER}.add_request",
        _agent.vllm_add_request,
        attributes(_REQUEST, "request_id arrival_time num_prompt_tokens"),
        since=CORE_ARRIVAL,
    ),
    Hook(
        f"{_SCHEDULER}.schedule",
        _agent.vllm_schedule,
        _BATCH_READS + attributes(f"{_OUTPUT}:CachedRequestData", "req_id num_computed_tokens"),
        since=V1_RECORDED,
        before=CACHED_AS_COLUMNS,
        while_off=_agent.vllm_count_step,
    ),
    Hook(
        f"{_SCHEDULER}.schedule",
        _agent.vllm_schedule,
        _BATCH_READS + attributes(f"{_OUTPUT}:CachedRequestData", "req_ids num_computed_tokens"),
        since=CACHED_AS_COLUMNS,
        while_off=_agent.vllm_count_step,
    ),
    Hook(
        f"{_SCHEDULER}.update_from_output",
        _agent.vllm_update_from_output,
        (
            "vllm.v1.engine:EngineCoreOutputs.outputs",
            *attributes("vllm.v1.engine:EngineCoreOutput", "request_id new_token_ids"),
        ),
        since=V1_RECORDED,
    ),
    Hook(
        f"{_SCHEDULER}._free_request",
        SchedulerRecorder.free_request,
        (f"{_REQUEST}.get_finished_reason",),
        since=V1_RECORDED,
    ),
    Hook(
        f"{_SCHEDULER}._preempt_request",
        SchedulerRecorder.preempt_request,
        (f"{_REQUEST}.num_preemptions",),
        since=PREEMPT_METHOD,
    ),
)
_CACHE_HOOKS = (Hook(f"{_CACHE}.free", SchedulerRecorder.free_blocks, since=V1_RECORDED),)
_CONNECTOR_HOOKS = (
    Hook(
        "vllm.distributed.kv_transfer.kv_connector.v1.base:"
        "KVConnectorBase_V1.update_state_after_alloc",
        SchedulerRecorder.begin_transfer,
        since=CONNECTOR_OUTPUT,
    ),
)
_TRANSFER_HOOKS = (
    Hook(
        f"{_SCHEDULER}._update_from_kv_xfer_finished",
        SchedulerRecorder.end_transfers,
        ("vllm.v1.outputs:KVConnectorOutput.finished_recving",),
        since=CONNECTOR_OUTPUT,
    ),
)

ANCHORS = (
    Hook(
        f"{_SCHEDULER}.__init__",
        _join,
        (
            *attributes(_SCHEDULER, "vllm_config kv_cache_manager connector"),
            "vllm.config:CacheConfig.num_gpu_blocks",
            "vllm.config:CompilationConfig.cudagraph_capture_sizes",
            "vllm.config:ModelConfig.enforce_eager",
            "vllm.config:VllmConfig.speculative_config",
        ),
        since=V1_RECORDED,
        always=True,
    ),
)
ASCEND_ANCHOR = Hook(
    "vllm_ascend.core.recompute_scheduler:RecomputeScheduler.__init__",
    _join,
    since=ASCEND_SCHEDULER_COPY[0],
    before=ASCEND_SCHEDULER_COPY[1],
    always=True,
)
ATTACHED = (*SCHEDULER_HOOKS, *_CACHE_HOOKS, *_CONNECTOR_HOOKS, *_TRANSFER_HOOKS)

"""Why the V1 scheduler stopped admitting requests.

Its loop over the queue ends at either limit, or at a request that gets no KV blocks. It passes
over one that waits for a remote cache, a grammar or a place for its adapter, and goes on. So the
two ends of the queue tell the reason, however long it is.
"""

from __future__ import annotations

from typing import Any

from npuprof import Hold

from ..hooks import attributes

READS = (
    *attributes(
        "vllm.v1.core.sched.scheduler:Scheduler",
        "max_num_running_reqs max_num_scheduled_tokens running waiting lora_config",
    ),
    "vllm.v1.request:Request.lora_request",
)

_BY_STATUS = {
    "WAITING_FOR_REMOTE_KVS": Hold.REMOTE_KV,
    "WAITING_FOR_FSM": Hold.GRAMMAR,
    "WAITING_FOR_STRUCTURED_OUTPUT_GRAMMAR": Hold.GRAMMAR,
}
_ROOMY_USAGE = 0.8  # a watermark, or a second kind of cache, may refuse a request that would fit


def find(scheduler: Any, running: int, tokens: int) -> Hold:
    """For a batch of so many tokens that left requests waiting."""
    if running >= getattr(scheduler, "max_num_active_reqs", scheduler.max_num_running_reqs):
        return Hold.SEQUENCES
    if tokens >= scheduler.max_num_scheduled_tokens:
        return Hold.TOKENS
    waiting = (r for r in reversed(scheduler.requests.values()) if r.status.name != "RUNNING")
    newest = next((r for r in waiting if not r.is_finished()), None)
    if newest is None:
        return Hold.UNKNOWN
    head = _head(scheduler.waiting) if scheduler.waiting else newest
    if hold := _passed_over(scheduler, newest) and _passed_over(scheduler, head):
        return hold
    return _refused(scheduler, newest if _passed_over(scheduler, head) else head, tokens)


def _head(queue: Any) -> Any:
    """In 0.9.1 it is a plain deque."""
    return queue.peek_request() if hasattr(queue, "peek_request") else queue[0]


def _passed_over(scheduler: Any, request: Any) -> Hold:
    if hold := _BY_STATUS.get(request.status.name):
        return hold
    if not (scheduler.lora_config and request.lora_request):
        return Hold.UNKNOWN
    adapters = {r.lora_request.lora_int_id for r in scheduler.running if r.lora_request}
    has_place = (
        len(adapters | {request.lora_request.lora_int_id}) <= scheduler.lora_config.max_loras
    )
    return Hold.UNKNOWN if has_place else Hold.ADAPTER


def _refused(scheduler: Any, request: Any, tokens: int) -> Hold:
    config, usage = scheduler.vllm_config.cache_config, scheduler.kv_cache_manager.usage
    free_tokens = (1 - usage) * config.num_gpu_blocks * config.block_size
    if usage > _ROOMY_USAGE or free_tokens < 2 * request.num_tokens:
        return Hold.KV_BLOCKS
    # Without chunked prefill, a prompt must fit in what is left of the budget.
    is_too_long = tokens + request.num_tokens > scheduler.max_num_scheduled_tokens
    return Hold.TOKENS if is_too_long else Hold.POLICY

"""The V0 engine: an LLMEngine with a scheduler for each pipeline stage.

The engine finds stop strings itself. By default it appends a step's tokens at once, but looks at
them only while the next step runs; that is when they reach the client, and when we count them.
"""

from __future__ import annotations

import contextlib
import time
from typing import Any

import npuprof

from ... import _agent
from .. import hooks, model
from ..hooks import Around, Hook, attributes
from . import identity
from .releases import V0_REMOVED

_RECORDER = "_npuprof_recorder"  # an attribute of the engine


class EngineRecorder:
    def __init__(self, engine: Any) -> None:
        self.config = engine.vllm_config
        self.step = 0
        self.handles: dict[int, int] = {}  # of batches in flight, by id() of their metadata

    def end_batch(self, metadata: list[Any], time_ns: int, accepted_tokens: int | None) -> None:
        handle = self.handles.pop(id(metadata), 0)
        accepted_tokens = accepted_tokens if self.config.speculative_config else None
        npuprof.batch_end(handle, time_ns=time_ns, accepted_tokens=accepted_tokens)


class SchedulerRecorder:
    def __init__(self, engine: EngineRecorder, scheduler: Any, number: int) -> None:
        self.engine, self.scheduler, self.number = engine, scheduler, number

    def add_seq_group(self, seq_group: Any) -> None:
        arrived_ns = _agent.from_wall_clock(seq_group.arrival_time)
        input_tokens = len(seq_group.prompt_token_ids)
        npuprof.request_arrived(seq_group.request_id, input_tokens, time_ns=arrived_ns)
        npuprof.request_queued(seq_group.request_id, time_ns=arrived_ns)  # as V0's own metric does

    def abort_seq_group(self, *args: Any, **kwargs: Any) -> Around:
        earlier = len(self.scheduler._finished_requests_ids)
        yield
        for request_id in self.scheduler._finished_requests_ids[earlier:]:
            npuprof.request_finished(request_id, "abort")

    def preempt(self, seq_group: Any, *args: Any, **kwargs: Any) -> None:
        npuprof.request_preempted(seq_group.request_id)

    def count_step(self, result: Any) -> None:
        self.engine.handles.clear()
        if result[0]:
            self.engine.step += 1

    def schedule(self) -> Around:
        start_ns, start_time = npuprof.now(), time.time()
        metadata, outputs, _ = yield
        for group in outputs.ignored_seq_groups:  # too long to run
            _finish(group, None)
        if not metadata:
            return
        self.engine.step += 1
        members = [
            self._member(entry, scheduled.seq_group, start_ns, start_time)
            for entry, scheduled in zip(metadata, outputs.scheduled_seq_groups)
        ]
        scheduler, config = self.scheduler, self.engine.config
        blocks = getattr(scheduler.block_manager, "num_total_gpu_blocks", None)  # pooling: none
        free_blocks = scheduler.block_manager.get_num_free_gpu_blocks()
        drafts = outputs.num_lookahead_slots * (len(members) - outputs.num_prefill_groups)
        self.engine.handles[id(metadata)] = npuprof.batch_begin(
            members,
            time_ns=start_ns,
            engine_step=self.engine.step,
            scheduler=self.number,
            running=len(scheduler.running),
            waiting=len(scheduler.waiting) + len(scheduler.swapped),
            kv_usage=1 - free_blocks / blocks if blocks else None,
            kv_blocks=blocks,
            draft_tokens=drafts if config.speculative_config else None,
            is_graph=False if config.model_config.enforce_eager else None,
        )

    def _member(
        self, entry: Any, group: Any, start_ns: int, start_time: float
    ) -> tuple[str, int, int, bool]:
        tokens = entry.token_chunk_size
        length = group.first_seq.data.get_num_computed_tokens() + tokens
        if not entry.is_prompt:
            return entry.request_id, tokens, length, False

        # A chunk counts the tokens that it finds in the cache. The last is always computed.
        block_size = self.engine.config.cache_config.block_size
        cached = min(len(entry.computed_block_nums or ()) * block_size, length - 1)
        if group.metrics.first_scheduled_time >= start_time:
            npuprof.request_scheduled(
                entry.request_id,
                time_ns=start_ns,
                input_tokens=len(group.prompt_token_ids),
                cached_tokens=cached,
            )
        return entry.request_id, min(tokens, length - cached), length, True


def _finish(group: Any, time_ns: int | None) -> None:
    status = group.first_seq.status
    npuprof.request_finished(group.request_id, status.get_finished_reason(status), time_ns=time_ns)


def _advance(
    engine: Any, output: Any, seq_group_metadata_list: Any, *args: Any, **kwargs: Any
) -> None:
    getattr(engine, _RECORDER).end_batch(seq_group_metadata_list, npuprof.now(), None)


def _process_outputs(engine: Any, ctx: Any, request_id: str | None = None) -> Around:
    """With a request_id, the engine handles that request alone, and skips it later."""
    if not ctx.output_queue or not identity.is_current(engine.vllm_config.instance_id):
        return
    time_ns, step = npuprof.now(), ctx.output_queue[0]
    metadata = step.seq_group_metadata_list
    pending = []
    for index, scheduled in enumerate(step.scheduler_outputs.scheduled_seq_groups):
        group = scheduled.seq_group
        is_its_turn = index not in step.skip and request_id in (None, group.request_id)
        if is_its_turn and not group.is_finished():
            appended = step.is_async and metadata[index].do_sample
            pending.append((group, group.first_seq.get_output_len() - appended))

    # A server replies from within this call, and its client may close the window at once.
    send, is_recorded = engine.process_request_outputs_callback, False

    def record_and_send(outputs: Any) -> Any:
        nonlocal is_recorded
        with contextlib.suppress(Exception):  # it fails again below, where that is reported
            if not is_recorded:
                _record_outputs(engine, step, pending, time_ns)
                is_recorded = True
        return send(outputs)

    engine.process_request_outputs_callback = send and record_and_send
    try:
        yield
    finally:
        engine.process_request_outputs_callback = send
    if not is_recorded:
        _record_outputs(engine, step, pending, time_ns)


def _record_outputs(engine: Any, step: Any, pending: list[tuple[Any, int]], time_ns: int) -> None:
    """pending has each group, with the number of its tokens that came before this step."""
    grown = ((group.request_id, group.first_seq.get_output_len() - had) for group, had in pending)
    outputs = [output for output in grown if output[1] > 0]
    if outputs:
        npuprof.tokens_record(outputs, time_ns=time_ns)
    if step.is_last_step:
        accepted_tokens = sum(tokens - 1 for _, tokens in outputs)
        getattr(engine, _RECORDER).end_batch(step.seq_group_metadata_list, time_ns, accepted_tokens)
    for group, _ in pending:
        if group.is_finished():
            _finish(group, time_ns)


def _add_request(
    engine: Any, request_id: str, prompt: Any, params: Any, *args: Any, **kwargs: Any
) -> Around:
    """The server has reported the arrival by the time that the engine refuses a request."""
    try:
        yield
    except GeneratorExit:
        if identity.is_current(engine.vllm_config.instance_id):
            for sample_id in sample_ids(request_id, params):
                npuprof.request_finished(sample_id, "error")
        raise


def sample_ids(request_id: str, params: Any) -> list[str]:
    """What the engine calls the requests that it makes of this one."""
    count = getattr(params, "n", 1)
    return (
        [f"{request_id}_parallel_sample_{n}" for n in range(count)] if count > 1 else [request_id]
    )


def _join(engine: Any, *args: Any, **kwargs: Any) -> Around:
    yield
    identity.join("scheduler", engine.vllm_config)
    recorder = EngineRecorder(engine)
    setattr(engine, _RECORDER, recorder)
    for number, scheduler in enumerate(engine.scheduler):
        hooks.attach(scheduler, ATTACHED, SchedulerRecorder(recorder, scheduler, number))
    identity.describe_settings(engine.vllm_config, engine.scheduler[0])
    if len(engine.scheduler) > 1:  # their batches are on the same chips at once
        model.describe(lambda: {"not_covered": "pipeline parallelism in the V0 engine"})


_ENGINE = "vllm.engine.llm_engine:LLMEngine"
_SCHEDULER = "vllm.core.scheduler:Scheduler"
_GROUP = "vllm.sequence:SequenceGroup"

# The engine binds these to callbacks as it is built, so they are wrapped on its class.
ANCHORS = (
    Hook(
        f"{_ENGINE}.__init__",
        _join,
        attributes(_ENGINE, "vllm_config scheduler"),
        before=V0_REMOVED,
        always=True,
    ),
    Hook(f"{_ENGINE}.add_request", _add_request, before=V0_REMOVED),
    Hook(f"{_ENGINE}._advance_to_next_step", _advance, before=V0_REMOVED),
    Hook(
        f"{_ENGINE}._process_model_outputs",
        _process_outputs,
        (
            f"{_ENGINE}.process_request_outputs_callback",
            "vllm.engine.llm_engine:SchedulerContext.output_queue",
            *attributes(
                "vllm.engine.llm_engine:OutputData",
                "seq_group_metadata_list scheduler_outputs is_async is_last_step skip",
            ),
            *attributes(_GROUP, "is_finished first_seq"),
            *attributes("vllm.sequence:Sequence", "get_output_len status"),
            "vllm.sequence:SequenceGroupMetadata.do_sample",
            "vllm.sequence:SequenceStatus.get_finished_reason",
        ),
        before=V0_REMOVED,
    ),
)
ATTACHED = (
    Hook(
        f"{_SCHEDULER}.add_seq_group",
        SchedulerRecorder.add_seq_group,
        attributes(_GROUP, "request_id arrival_time prompt_token_ids"),
        before=V0_REMOVED,
    ),
    Hook(
        f"{_SCHEDULER}.abort_seq_group",
        SchedulerRecorder.abort_seq_group,
        (f"{_SCHEDULER}._finished_requests_ids",),
        before=V0_REMOVED,
    ),
    Hook(f"{_SCHEDULER}._preempt", SchedulerRecorder.preempt, before=V0_REMOVED),
    Hook(
        f"{_SCHEDULER}.schedule",
        SchedulerRecorder.schedule,
        (
            *attributes(_SCHEDULER, "running waiting swapped block_manager"),
            *attributes(
                "vllm.core.scheduler:SchedulerOutputs",
                "scheduled_seq_groups ignored_seq_groups num_prefill_groups num_lookahead_slots",
            ),
            *attributes(
                "vllm.sequence:SequenceGroupMetadata",
                "request_id is_prompt token_chunk_size computed_block_nums",
            ),
            *attributes(
                "vllm.core.block_manager:SelfAttnBlockSpaceManager",
                "num_total_gpu_blocks get_num_free_gpu_blocks",
            ),
            "vllm.sequence:RequestMetrics.first_scheduled_time",
            "vllm.sequence:SequenceData.get_num_computed_tokens",
        ),
        before=V0_REMOVED,
        while_off=SchedulerRecorder.count_step,
    ),
)

"""A rank's process: its place in the instance, its device, and a span for each step.

The ranks of a group all run the same scheduler on the same requests. The first speaks for them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ... import _agent, operators
from .. import device_events, hooks, process
from ..hooks import Around, Hook, attributes
from . import identity, releases, scheduler
from .releases import SCHEDULER, Layout


class RankRecorder:
    def __init__(self, engine: Any, settings: Mapping[str, Any]) -> None:
        self.engine, self.step = engine, _agent.Step()
        self.speculates = bool(settings["speculative_algorithm"])
        self.is_on_cpu = engine.tp_worker.model_runner.device == "cpu"
        self.mode: Any = None  # of a batch in run_batch() that the model has yet to get
        self.graph_runner = process.lookup(
            engine.tp_worker.model_runner, "decode_cuda_graph_runner graph_runner"
        )

    def run_batch(self, batch: Any, *args: Any, **kwargs: Any) -> Around | None:
        mode = batch.forward_mode
        if mode.is_prebuilt():  # another instance computed it
            return None
        operators.begin_step()
        self.mode = mode
        # An idle data-parallel rank keeps in step with the busy ones.
        return hooks.span("dummy_forward" if mode.is_idle() else "forward")

    def forward_batch(self, *args: Any, **kwargs: Any) -> Around | None:
        """With overlap, only this call is on the model's stream. A draft worker's calls nest."""
        mode, self.mode = self.mode, None
        return None if mode is None else self._step(mode)

    def run_model(self, *args: Any, **kwargs: Any) -> None:
        self.step.prepared()

    def _step(self, mode: Any) -> Around:
        if mode.is_idle():
            self.step.begin_dummy()
        else:
            self.step.begin(self.engine.forward_ct)
        try:
            result = yield
            is_graph = getattr(result, "can_run_cuda_graph", None)
            is_plain_decode = is_graph and not (self.speculates or mode.is_extend())
            padded = getattr(self.graph_runner, "bs", None) if is_plain_decode else None
            self.step.dispatched(is_graph, padded)
            if self.is_on_cpu:
                self.step.computed()
            else:
                self.step.launched()  # the tokens are read later, in process_batch_result()
        finally:
            self.step.end()

    def process_input_requests(self, *args: Any, **kwargs: Any) -> None:
        """Each turn of each event loop begins here, even an idle or a paused one.

        This is where SGLang stops its own profiler. When run_batch() returns, sampling may be due.
        """
        operators.between_steps()


def _is_first_of_group(ranks: Any) -> bool:
    return not (ranks.pp_rank or ranks.attn_tp_rank or getattr(ranks, "attn_cp_rank", 0))


def _describe_place(engine: Any, ranks: Any, rank: int, settings: Mapping[str, Any]) -> None:
    runner, size = engine.tp_worker.model_runner, settings["tp_size"] * settings["pp_size"]
    # Data-parallel attention divides one world. Without it, each replica is a world of its own.
    is_replica = ranks.dp_rank and settings["dp_size"] > 1
    is_replica = is_replica and not settings.get("enable_dp_attention")
    facts = {
        "world_size": size,
        "job_rank": ranks.dp_rank * size + rank if is_replica else None,
        "dp_rank": ranks.dp_rank or 0,
        "pp_rank": ranks.pp_rank,
        "device": process.physical_device(runner.gpu_id) if runner.device == "npu" else None,
    }
    process.describe(facts)


def _join(
    layout: Layout, engine: Any, server_args: Any, port_args: Any, *args: Any, **kwargs: Any
) -> Around:
    yield
    settings, ranks = layout.settings(server_args), layout.ranks(engine)
    rank = ranks.pp_rank * settings["tp_size"] + ranks.tp_rank
    operators.offer()
    identity.join("worker", settings, port_args, rank)
    if _is_first_of_group(ranks):
        identity.join("scheduler", settings, port_args, rank)
        scheduler.watch(engine, layout, settings)
        identity.describe_settings(settings, engine)
    # Outermost, so that the span ends after the batch that opens a window at its start_step.
    watch(engine, settings)
    _describe_place(engine, ranks, rank, settings)


def watch(engine: Any, settings: Mapping[str, Any]) -> None:
    recorder = RankRecorder(engine, settings)
    hooks.attach(engine, SCHEDULER_HOOKS, recorder)
    hooks.attach(engine.tp_worker, _WORKER_HOOKS, recorder)
    if engine.model_worker is engine.tp_worker:
        hooks.attach(engine.tp_worker.model_runner, _RUNNER_HOOKS, recorder)
    else:  # the draft model runs first, which is no preparation
        hooks.attach(engine.model_worker, _WORKER_HOOKS[:1], recorder)
    if engine.tp_worker.model_runner.device == "npu":
        device_events.open()


ANCHORS = releases.anchors(
    f"{SCHEDULER}.__init__",
    _join,
    (
        *identity.READS,
        *attributes(SCHEDULER, "tp_worker model_config max_running_requests max_total_num_tokens"),
        f"{SCHEDULER}.model_worker",
        *attributes("sglang.srt.model_executor.model_runner:ModelRunner", "gpu_id device"),
        "sglang.srt.configs.model_config:ModelConfig.context_len",
    ),
)
SCHEDULER_HOOKS = (
    Hook(
        f"{SCHEDULER}.run_batch",
        RankRecorder.run_batch,
        attributes(scheduler.FORWARD_MODE, "is_prebuilt is_idle"),
    ),
    Hook(f"{SCHEDULER}.process_input_requests", RankRecorder.process_input_requests, always=True),
)
_WORKER = "sglang.srt.managers.tp_worker:TpModelWorker"
_WORKER_HOOKS = (
    Hook(
        f"{_WORKER}.forward_batch_generation",
        RankRecorder.forward_batch,
        (f"{SCHEDULER}.forward_ct", f"{scheduler.FORWARD_MODE}.is_extend"),
    ),
    Hook(f"{_WORKER}.forward_batch_embedding", RankRecorder.forward_batch),
)
_RUNNER_HOOKS = (
    Hook("sglang.srt.model_executor.model_runner:ModelRunner.forward", RankRecorder.run_model),
)
ATTACHED = (*SCHEDULER_HOOKS, *_WORKER_HOOKS, *_RUNNER_HOOKS)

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
    """What the handlers in native/sglang_rank.c know of a rank."""

    __slots__ = ("engine", "graph_runner", "is_on_cpu", "speculates", "step")

    def __init__(self, engine: Any, settings: Mapping[str, Any]) -> None:
        runner = engine.tp_worker.model_runner
        self.engine, self.step = engine, _agent.Step()
        self.speculates = bool(settings["speculative_algorithm"])
        self.is_on_cpu = runner.device == "cpu"
        self.graph_runner = process.lookup(runner, "decode_cuda_graph_runner graph_runner")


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
        _agent.sglang_run_batch,
        attributes(scheduler.FORWARD_MODE, "is_prebuilt is_idle"),
    ),
    # Each turn of each event loop begins here, even an idle or a paused one. This is where SGLang
    # stops its own profiler: when run_batch() returns, sampling may be due.
    Hook(f"{SCHEDULER}.process_input_requests", _agent.between_steps, always=True),
)
_WORKER = "sglang.srt.managers.tp_worker:TpModelWorker"
_WORKER_HOOKS = (
    Hook(
        f"{_WORKER}.forward_batch_generation",
        _agent.sglang_forward_batch,
        (f"{SCHEDULER}.forward_ct", f"{scheduler.FORWARD_MODE}.is_extend"),
    ),
    Hook(f"{_WORKER}.forward_batch_embedding", _agent.sglang_forward_batch),
)
_RUNNER_HOOKS = (
    Hook("sglang.srt.model_executor.model_runner:ModelRunner.forward", _agent.note_prepared),
)
ATTACHED = (*SCHEDULER_HOOKS, *_WORKER_HOOKS, *_RUNNER_HOOKS)

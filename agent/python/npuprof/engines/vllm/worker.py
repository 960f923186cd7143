"""Workers: their ranks, their devices, and a span for each step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import _agent, operators
from .. import device_events, hooks, process
from ..hooks import Around, Hook, attributes
from . import identity, ray_graph, steps, waits
from .releases import SAMPLE_TOKENS, V0_REMOVED, V1_RECORDED
from .steps import step

_v0_instances: set[str] = set()


class WorkerRecorder:
    def __init__(self, worker: Any) -> None:
        self.worker = worker

    def init_v1_device(self, *args: Any, **kwargs: Any) -> Around:
        yield
        self._join()
        steps.watch_runner(getattr(self.worker, "model_runner", None))
        if actor := ray_graph.calling_actor():
            ray_graph.watch(actor, self.worker)
        else:
            hooks.attach(self.worker, V1_STEP_HOOKS, steps.StepRecorder(self.worker))
            hooks.attach(self.worker, _V1_DUMMY_HOOKS, self)

    def init_v0_device(self, *args: Any, **kwargs: Any) -> Around:
        yield
        self._join()
        # Not the worker's own method: above rank 0 that includes the wait for input.
        hooks.attach(self.worker.model_runner, _V0_STEP_HOOKS, self)

    def execute_v0(self, *args: Any, **kwargs: Any) -> Around:
        return self._whole_step("forward", step.begin)

    def execute_dummy_batch(self, *args: Any, **kwargs: Any) -> Around:
        """An idle data-parallel rank keeps in step with the busy ones."""
        return self._whole_step("dummy_forward", step.begin_dummy)

    def _whole_step(self, name: str, begin: Callable[[], None]) -> Around:
        operators.begin_step()
        begin()
        try:
            yield from hooks.span(name)
        finally:
            step.end()
        operators.between_steps()

    def _join(self) -> None:
        config, rank = self.worker.vllm_config, self.worker.rank
        # vllm-ascend 0.10 and 0.11 leave the worker's own at None.
        device = process.lookup(self.worker, "device model_runner.device")
        is_npu = device is not None and device.type == "npu" and device.index is not None
        facts = {
            "pp_rank": steps.stage(self.worker),
            "device": process.physical_device(device.index) if is_npu else None,
        }
        process.describe(facts)
        operators.offer(waits.is_waiting)
        identity.join("worker", config, rank)
        if is_npu:
            device_events.open()


def _watch_v1(worker: Any, *args: Any, **kwargs: Any) -> None:
    hooks.attach(worker, _V1_START_HOOKS, WorkerRecorder(worker))


def _watch_v0(worker: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
    # V1's workers derive from this class too. A second worker of an instance is its draft model.
    if hasattr(type(worker), "execute_worker") and vllm_config.instance_id not in _v0_instances:
        _v0_instances.add(vllm_config.instance_id)
        hooks.attach(worker, _V0_START_HOOKS, WorkerRecorder(worker))


_V1_BASE = "vllm.v1.worker.worker_base:WorkerBase"
_V1_WORKER = "vllm.v1.worker.gpu_worker:Worker"
_V0_BASE = "vllm.worker.worker_base:WorkerBase"
_V0_WORKER = "vllm.worker.worker:Worker"

_V1_START_HOOKS = (
    Hook(
        f"{_V1_BASE}.init_device",
        WorkerRecorder.init_v1_device,
        (
            *attributes(_V1_BASE, "vllm_config rank device"),
            "vllm.config:ModelConfig.runner_type",
            *waits.V1_READS,
        ),
        since=V1_RECORDED,
        always=True,
    ),
)
V1_STEP_HOOKS = (
    Hook(
        f"{_V1_WORKER}.execute_model",
        _agent.vllm_forward,
        ("vllm.v1.core.sched.output:SchedulerOutput.total_num_scheduled_tokens",),
        since=V1_RECORDED,
        while_off=_agent.vllm_mark_execution,
    ),
    Hook(
        f"{_V1_BASE}.sample_tokens",
        _agent.vllm_sample,
        since=SAMPLE_TOKENS,
        while_off=_agent.between_steps,
    ),
)
_V1_DUMMY_HOOKS = (
    Hook(
        f"{_V1_WORKER}.execute_dummy_batch",
        WorkerRecorder.execute_dummy_batch,
        since=V1_RECORDED,
        while_off=_agent.between_steps,
    ),
)
_V0_START_HOOKS = (
    Hook(
        f"{_V0_BASE}.init_device",
        WorkerRecorder.init_v0_device,
        attributes(_V0_WORKER, "vllm_config rank device model_runner execute_worker"),
        before=V0_REMOVED,
        always=True,
    ),
)
_V0_STEP_HOOKS = (
    Hook(
        "vllm.worker.model_runner_base:ModelRunnerBase.execute_model",
        WorkerRecorder.execute_v0,
        before=V0_REMOVED,
        while_off=_agent.between_steps,
    ),
)

# Workers of every platform call these, and only after the plug-ins have loaded.
ANCHORS = (
    Hook(f"{_V1_BASE}.__init__", _watch_v1, since=V1_RECORDED, always=True),
    Hook(f"{_V0_BASE}.__init__", _watch_v0, before=V0_REMOVED, always=True),
)
ATTACHED = (
    *_V1_START_HOOKS,
    *V1_STEP_HOOKS,
    *_V1_DUMMY_HOOKS,
    *_V0_START_HOOKS,
    *_V0_STEP_HOOKS,
    *ray_graph.HOOKS,
    *steps.HOOKS,
)

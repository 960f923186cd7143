"""Workers under Ray's compiled graph, which passes the worker by and calls its model runner.

The graph has a thread of its own, which no signal can wake. But it polls its input channel ten
times a second, and does so only between steps. Other calls come on the actor's main thread.
"""

from __future__ import annotations

import sys
import threading
import traceback
from typing import Any

from ... import _agent, operators
from .. import hooks
from ..hooks import Afterwards, Around, Hook
from . import steps
from .releases import RAY_GRAPH_REMOVED, RAY_MOVED, SAMPLE_TOKENS, V1_RECORDED

_main_thread_steps = threading.Lock()


class GraphRecorder:
    def __init__(self, worker: Any) -> None:
        self.steps = steps.StepRecorder(worker, marks_steps=False)
        self.dummy_step = _agent.Step()  # on another thread than the others

    def execute_model_ray(self, *inputs: Any) -> None:
        """Its one input is the scheduler's output, or a tuple that begins with it."""
        [step] = inputs
        scheduler_output = step[0] if isinstance(step, tuple) else step
        if scheduler_output.total_num_scheduled_tokens:
            operators.begin_step()

    def execute_model(self, *args: Any, **kwargs: Any) -> Afterwards | None:
        return None if kwargs.get("dummy_run") else _agent.vllm_forward(self.steps, *args, **kwargs)

    def sample_tokens(self, *args: Any, **kwargs: Any) -> Afterwards | None:
        return _agent.vllm_sample(self.steps)

    def execute_dummy_batch(self, *args: Any, **kwargs: Any) -> Around:
        """It starts no profiler, for the graph's thread could not stop that one."""
        with _main_thread_steps:
            self.dummy_step.begin_dummy()
            try:
                yield from hooks.span("dummy_forward")
            finally:
                self.dummy_step.end()


def _poll(channel: Any, *args: Any, **kwargs: Any) -> None:
    if _main_thread_steps.acquire(blocking=False):
        try:
            operators.between_steps()
        finally:
            _main_thread_steps.release()


def calling_actor() -> object | None:
    """The actor that is starting this worker, if a graph will drive it.

    Ray has copied its class's methods before any plug-in loads, so they cannot be wrapped there.
    """
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((each for each in callers if hasattr(type(each), "execute_model_ray")), None)


def watch(actor: object, worker: Any) -> None:
    recorder = GraphRecorder(worker)
    hooks.attach(actor, _ACTOR_HOOKS, recorder)
    hooks.attach(worker.model_runner, _RUNNER_HOOKS, recorder)
    hooks.attach(worker, _WORKER_HOOKS, recorder)
    hooks.install("ray", sys.modules["ray"].__version__, _RAY_HOOKS)


_ACTOR = "executor.ray_utils:RayWorkerWrapper.execute_model_ray"
_RUNNER = "vllm.v1.worker.gpu_model_runner:GPUModelRunner"

# fmt: off
_ACTOR_HOOKS = (
    Hook(f"vllm.{_ACTOR}", GraphRecorder.execute_model_ray, since=V1_RECORDED, before=RAY_MOVED),
    Hook(f"vllm.v1.{_ACTOR}", GraphRecorder.execute_model_ray,
         since=RAY_MOVED, before=RAY_GRAPH_REMOVED),
)
_RUNNER_HOOKS = (
    Hook(f"{_RUNNER}.execute_model", GraphRecorder.execute_model,
         since=V1_RECORDED, before=RAY_GRAPH_REMOVED),
    Hook(f"{_RUNNER}.sample_tokens", GraphRecorder.sample_tokens,
         since=SAMPLE_TOKENS, before=RAY_GRAPH_REMOVED),
)
_WORKER_HOOKS = (
    Hook("vllm.v1.worker.gpu_worker:Worker.execute_dummy_batch", GraphRecorder.execute_dummy_batch,
         since=V1_RECORDED, before=RAY_GRAPH_REMOVED, always=True),
)
_RAY_HOOKS = (
    Hook("ray.experimental.channel.shared_memory_channel:Channel.read", _poll, always=True),
)
# fmt: on
HOOKS = (*_ACTOR_HOOKS, *_RUNNER_HOOKS, *_WORKER_HOOKS, *_RAY_HOOKS)

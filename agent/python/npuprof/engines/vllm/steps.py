"""A worker's step: which batch it computes, and whether the model runner replays a graph for it."""

from __future__ import annotations

import functools
from typing import Any

from ... import _agent
from .. import hooks, process
from ..hooks import Around, Hook, attributes
from .releases import (
    CONTEXT_FUNCTION,
    DISPATCH_FUNCTION,
    DISPATCHER,
    DISPATCHER_REMOVED,
    SAMPLE_TOKENS,
    V1_RECORDED,
)

# vllm-ascend's runners that replay graphs of their own, whatever vLLM's dispatcher says.
_OWN_GRAPHS = ("vllm_ascend.torchair", "vllm_ascend.xlite")

step = _agent.Step()


class StepRecorder:
    """What the handlers in native/vllm_worker.c know of a worker."""

    __slots__ = ("has_next_stage", "marks_steps", "samples_apart", "step")

    def __init__(self, worker: Any, marks_steps: bool = True) -> None:
        config = worker.vllm_config
        self.step, self.marks_steps = step, marks_steps  # for npuprof.operators
        # Whether sample_tokens() follows an execute_model() that returned None.
        self.samples_apart = (
            hasattr(worker, "sample_tokens") and config.model_config.runner_type != "pooling"
        )
        # Whether another rank follows, so that this one has waited for no result.
        self.has_next_stage = stage(worker) < config.parallel_config.pipeline_parallel_size - 1


def stage(worker: Any) -> int:
    parallel = worker.vllm_config.parallel_config
    stage_size = parallel.world_size // parallel.pipeline_parallel_size
    return int(worker.rank % parallel.world_size // stage_size)


class RunnerRecorder:
    step = step

    def run_model(self, *args: Any, **kwargs: Any) -> Around:
        step.prepared()
        return self.forward()

    def forward(self, *args: Any, **kwargs: Any) -> Around:
        """The same call of the worker goes on to sample, and so to wait for the device."""
        yield
        step.launched()


# For hooks on modules and classes, which have no recorder of their own.
_dispatch = functools.partial(_agent.vllm_dispatch, RunnerRecorder())
_prepare = functools.partial(_agent.note_prepared, RunnerRecorder())


@functools.cache
def _install(table: tuple[Hook, ...]) -> None:
    """Once, and only in a worker: by then vllm-ascend has put its own functions in place."""
    hooks.install("vllm", None, table)


def watch_runner(runner: Any) -> None:
    modules = [each.__module__ for each in type(runner).__mro__]
    dispatcher = process.lookup(runner, "aclgraph_dispatcher cudagraph_dispatcher")
    if "vllm_ascend.worker.model_runner_v1" in modules:
        hooks.attach(runner, _ASCEND_HOOKS, RunnerRecorder())
    if any(module.startswith(("vllm.v1.worker.gpu", "vllm_ascend.")) for module in modules):
        _install(_CONTEXT_HOOKS)
    if _V2_RUNNER in modules:
        _install(_V2_HOOKS)
    elif dispatcher is not None and not modules[0].startswith(_OWN_GRAPHS):
        hooks.attach(dispatcher, _DISPATCHER_HOOKS, RunnerRecorder())


_V2_RUNNER = "vllm.v1.worker.gpu.model_runner"
_ASCEND_RUNNER = "vllm_ascend.worker.model_runner_v1:NPUModelRunner"

# fmt: off
_DISPATCHER_HOOKS = (
    Hook("vllm.v1.cudagraph_dispatcher:CudagraphDispatcher.dispatch", _agent.vllm_dispatch,
         ("vllm.forward_context:BatchDescriptor.num_tokens",),
         since=DISPATCHER, before=DISPATCHER_REMOVED),
)
_CONTEXT_HOOKS = (
    Hook("vllm.forward_context:create_forward_context", _prepare, since=CONTEXT_FUNCTION),
)
_V2_HOOKS = (
    Hook(f"{_V2_RUNNER}:dispatch_cg_and_sync_dp", _dispatch,
         attributes("vllm.v1.worker.gpu.cudagraph_utils:BatchExecutionDescriptor",
                    "cg_mode num_tokens"),
         since=DISPATCH_FUNCTION),
    Hook("vllm.v1.worker.gpu.cudagraph_utils:CudaGraphManager.run_fullgraph", _prepare,
         since=DISPATCH_FUNCTION),
)
_ASCEND_HOOKS = (
    Hook(f"{_ASCEND_RUNNER}._process_reqs", RunnerRecorder.forward,
         since=V1_RECORDED, before=DISPATCHER),
    Hook(f"{_ASCEND_RUNNER}._generate_process_reqs_hidden_states", RunnerRecorder.run_model,
         since=DISPATCHER, before=SAMPLE_TOKENS),
)
# fmt: on
HOOKS = (*_DISPATCHER_HOOKS, *_CONTEXT_HOOKS, *_V2_HOOKS, *_ASCEND_HOOKS)

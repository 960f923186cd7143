"""Wraps an engine's functions as it imports them: to pace its model, and to run planted work."""

import functools
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import sites

ENGINE = os.environ["BLIND_ENGINE"]
# They lie inside the functions that a profiler would wrap, so the order of wrapping is no matter.
FUNCTIONS = {
    "vllm": {
        "forward": "vllm.model_executor.models.llama:LlamaModel.forward",
        "admit": "vllm.v1.engine.processor:Processor._validate_params",
        "schedule": "vllm.v1.core.sched.scheduler:Scheduler._update_after_schedule",
        "prepare": "vllm.v1.worker.gpu_model_runner:GPUModelRunner._prepare_inputs",
        "sample": "vllm.v1.sample.sampler:Sampler.sample",
        "between": "vllm.v1.engine.core:EngineCore.post_step",
        "detokenize": "vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer.update",
    },
    "ascend": {
        "admit": "vllm.v1.engine.input_processor:InputProcessor._validate_params",
        "prepare": "vllm_ascend.worker.v2.model_runner:NPUModelRunner._prepare_inputs_impl",
        "sample": "vllm.v1.worker.gpu.model_runner:GPUModelRunner.sample",
    },
    "sglang": {
        "forward": "sglang.srt.models.llama:LlamaModel.forward",
        "admit": "sglang.srt.managers.tokenizer_manager:TokenizerManager._validate_one_request",
        "schedule": "sglang.srt.managers.scheduler:Scheduler.update_running_batch",
        "sample": "sglang.srt.layers.sampler:Sampler.forward",
        "detokenize": "sglang.srt.managers.detokenizer_manager:"
        "DetokenizerManager._decode_batch_token_id_output",
    },
}[ENGINE]


def with_site(site: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        sites.visit(site)
        if site == "forward":
            sites.wait_for_device(kwargs["positions"] if "positions" in kwargs else args[2])
        return function(*args, **kwargs)

    return wrapper


class Finder:
    def __init__(self) -> None:
        self.pending = {place.partition(":")[0]: site for site, place in FUNCTIONS.items()}
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: Any, target: Any = None) -> "ModuleSpec | None":
        if name not in self.pending or name in self.finding:
            return None
        self.finding.add(name)
        spec: Any = importlib.util.find_spec(name)
        self.finding.remove(name)
        execute, site = spec.loader.exec_module, self.pending[name]

        def execute_and_wrap(module: ModuleType) -> None:
            execute(module)
            class_name, method = FUNCTIONS[site].partition(":")[2].split(".")
            owner = getattr(module, class_name)
            setattr(owner, method, with_site(site, getattr(owner, method)))

        spec.loader.exec_module = execute_and_wrap
        return spec


sys.meta_path.insert(0, Finder())
os.sched_yield = lambda: time.sleep(5e-4)  # ranks that poll for work would take every core

# Python runs only the first sitecustomize, and the SGLang rig has one too.
later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
if hidden := PathFinder.find_spec("sitecustomize", later):
    hidden.loader.exec_module(importlib.util.module_from_spec(hidden))

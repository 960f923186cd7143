"""Which instance a vLLM process belongs to, and how that instance is set up."""

from __future__ import annotations

import multiprocessing
import os
from typing import Any

from .. import hooks, model, process, settings
from ..hooks import Around, Hook
from . import additional_config

# Each has the places in VllmConfig where releases have kept it. One that is in none is left out.
SETTINGS = {
    "model": "model_config.model",
    "dtype": "model_config.dtype",
    "quantization": "model_config.quantization",
    "max_model_len": "model_config.max_model_len",
    "enforce_eager": "model_config.enforce_eager",
    "max_num_seqs": "scheduler_config.max_num_seqs",
    "max_num_batched_tokens": "scheduler_config.max_num_batched_tokens",
    "enable_chunked_prefill": (
        "scheduler_config.chunked_prefill_enabled scheduler_config.enable_chunked_prefill"
    ),
    "async_scheduling": "scheduler_config.async_scheduling",
    "num_scheduler_steps": "scheduler_config.num_scheduler_steps",
    "scheduling_policy": "scheduler_config.policy",
    "long_prefill_token_threshold": "scheduler_config.long_prefill_token_threshold",
    "scheduler_reserve_full_isl": "scheduler_config.scheduler_reserve_full_isl",
    "watermark": "scheduler_config.watermark",
    "max_loras": "lora_config.max_loras",
    "block_size": "cache_config.block_size",
    "gpu_memory_utilization": "cache_config.gpu_memory_utilization",
    "kv_cache_memory_bytes": "cache_config.kv_cache_memory_bytes",
    "kv_cache_dtype": "cache_config.cache_dtype",
    "enable_prefix_caching": "cache_config.enable_prefix_caching",
    "tensor_parallel_size": "parallel_config.tensor_parallel_size",
    "pipeline_parallel_size": "parallel_config.pipeline_parallel_size",
    "data_parallel_size": "parallel_config.data_parallel_size",
    "enable_expert_parallel": "parallel_config.enable_expert_parallel",
    "enable_eplb": "parallel_config.enable_eplb",
    "cudagraph_mode": "compilation_config.cudagraph_mode.name",
    "cudagraph_capture_sizes": "compilation_config.cudagraph_capture_sizes",
    "speculative_method": "speculative_config.method",
    "num_speculative_tokens": "speculative_config.num_speculative_tokens",
    "kv_connector": "kv_transfer_config.kv_connector",
    "kv_role": "kv_transfer_config.kv_role",
    "additional_config": "additional_config",
}
VARIABLES = (
    "HCCL_OP_EXPANSION_MODE",
    "OMP_NUM_THREADS",
    "TASK_QUEUE_ENABLE",
    "VLLM_ASCEND_BALANCE_SCHEDULING",
)
PACKAGES = ("vllm_ascend", "torch", "torch_npu")

_INHERITED_ID = "NPUPROF_VLLM_INSTANCE_ID"

_joined_id = ""


def join(role: str, config: Any, rank: int | None = None) -> None:
    """Call it before attaching hooks: those of an earlier engine in this process are detached."""
    global _joined_id
    if _joined_id and not is_current(config.instance_id):
        _leave()
    instance = str(config.model_config.served_model_name)
    instance_id = _joined_id = config.instance_id
    if _is_one_of_several_servers():
        instance_id = os.environ.get(_INHERITED_ID, instance_id)
    if role != "front":
        parallel = config.parallel_config
        dp_rank = process.lookup(parallel, "data_parallel_index data_parallel_rank")
        size = parallel.world_size
        job_rank = dp_rank * size + rank % size if dp_rank and rank is not None else None
        process.describe({"world_size": size, "dp_rank": dp_rank, "job_rank": job_rank})
    process.join(role, instance, instance_id, rank)


def is_current(instance_id: str) -> bool:
    """A process is part of one instance: of several LLM() objects, the latest."""
    return instance_id == _joined_id


def _leave() -> None:
    """Each LLM() numbers its requests from 0, so two under one name would mix them."""
    hooks.detach_all()
    if process.has_role("scheduler"):
        process.warn(
            "earlier_engine",
            "a process is one instance, so of the engines in this one only the latest is recorded; "
            "give each a process of its own, as V1 does unless VLLM_ENABLE_V1_MULTIPROCESSING=0",
        )


def describe_settings(config: Any, scheduler: object) -> None:
    facts = {name: process.lookup(config, paths) for name, paths in SETTINGS.items()}
    facts["scheduler_cls"] = f"{type(scheduler).__module__}.{type(scheduler).__name__}"
    settings.describe(facts, additional_config.KEYS, PACKAGES, VARIABLES)
    model.describe(lambda: model_facts(config))


def model_facts(config: Any) -> dict[str, object]:
    def get(paths: str) -> Any:
        return process.lookup(config, paths)

    deployment = {
        "dtype": str(config.model_config.dtype),
        "kv_cache_dtype": get("cache_config.cache_dtype"),
        "pooling": get("model_config.runner_type") == "pooling" or None,
        "tensor_parallel_size": get("parallel_config.tensor_parallel_size"),
        "pipeline_parallel_size": get("parallel_config.pipeline_parallel_size"),
        "experts_shared_by": get("parallel_config.data_parallel_size"),
        "expert_parallel": get("parallel_config.enable_expert_parallel"),
        "not_covered": _find_uncovered(config),
    }
    quantization, modelslim = (
        get("model_config.quantization"),
        get("quant_config.quant_description"),
    )
    return deployment | model.facts_of(config.model_config.hf_config, quantization, modelslim)


def _find_uncovered(config: Any) -> str | None:
    """A way to divide the work that the count of FLOPs and bytes does not follow."""

    def is_used(path: str) -> bool:
        return bool((process.lookup(config, path) or 1) > 1)

    extra = process.lookup(config, "additional_config") or {}
    sizes = {**extra, **(extra.get("finegrained_tp_config") or {})}
    if any(is_used(f"parallel_config.{p}_context_parallel_size") for p in ("prefill", "decode")):
        return "context parallelism"
    if any(key.endswith("_tensor_parallel_size") and (sizes[key] or 1) > 1 for key in sizes):
        return "a tensor parallel size for single layers"
    if is_used("scheduler_config.num_scheduler_steps"):
        return "multi-step scheduling"
    return None


def _is_one_of_several_servers() -> bool:
    return multiprocessing.current_process().name.startswith("ApiServer_")


def _hand_down_id(engine_args: Any, *args: Any, **kwargs: Any) -> Around:
    """With --api-server-count, each server makes a configuration, and so an id, of its own."""
    config = yield
    if not _is_one_of_several_servers():
        os.environ[_INHERITED_ID] = config.instance_id


def _id_from_socket(ipc_path: str) -> str:
    return ipc_path[-12:]  # it ends in a UUID


def _share_id_in_engine(engine: Any, ipc_path: str, *args: Any, **kwargs: Any) -> None:
    """In 0.7 the server and its engine do that too. All they share is a socket's path."""
    kwargs["vllm_config"].instance_id = _id_from_socket(ipc_path)


def _share_id_in_server(
    client: Any, ipc_path: str, engine_config: Any, *args: Any, **kwargs: Any
) -> None:
    engine_config.instance_id = _id_from_socket(ipc_path)


ANCHORS = (
    Hook(
        "vllm.engine.arg_utils:EngineArgs.create_engine_config",
        _hand_down_id,
        (
            "vllm.config:VllmConfig.instance_id",
            "vllm.config:ModelConfig.served_model_name",
            "vllm.config:ParallelConfig.world_size",
        ),
        always=True,
    ),
    Hook(
        "vllm.engine.multiprocessing.engine:MQLLMEngine.__init__",
        _share_id_in_engine,
        before="0.8.0",
        always=True,
    ),
    Hook(
        "vllm.engine.multiprocessing.client:MQLLMEngineClient.__init__",
        _share_id_in_server,
        before="0.8.0",
        always=True,
    ),
)
ATTACHED = ()

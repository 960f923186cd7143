"""Which instance an SGLang process belongs to, and how that instance is set up."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Mapping
from typing import Any

from .. import model, process
from ..settings import describe

# By SGLang's names for them. One that a release lacks is left out.
SETTINGS = (
    "attention_backend",
    "attn_cp_size",
    "attn_dp_size",
    "chunked_prefill_size",
    "context_length",
    "cuda_graph_bs",
    "cuda_graph_config",
    "cuda_graph_max_bs",
    "cuda_graph_max_bs_decode",
    "disable_cuda_graph",
    "disable_decode_cuda_graph",
    "disable_overlap_schedule",
    "disable_radix_cache",
    "disaggregation_mode",
    "disaggregation_transfer_backend",
    "dp_size",
    "dtype",
    "enable_dp_attention",
    "enable_eplb",
    "enable_hierarchical_cache",
    "enable_mixed_chunk",
    "enable_priority_scheduling",
    "ep_size",
    "kv_cache_dtype",
    "load_balance_method",
    "max_loras_per_batch",
    "max_prefill_tokens",
    "max_queued_requests",
    "max_running_requests",
    "mem_fraction_static",
    "model_path",
    "moe_a2a_backend",
    "nnodes",
    "page_size",
    "pp_size",
    "quantization",
    "schedule_conservativeness",
    "schedule_policy",
    "speculative_algorithm",
    "speculative_num_draft_tokens",
    "speculative_num_steps",
    "stream_interval",
    "tokenizer_worker_num",
    "tp_size",
)
# Within cuda_graph_config.
NESTED_KEYS = (
    "backend",
    "bs",
    "decode",
    "full_prefill_max_req",
    "full_prefill_prefix_chunk_tokens",
    "max_bs",
    "max_context_size",
    "max_seq_len",
    "prefill",
    "tc_compiler",
)
VARIABLES = (
    "HCCL_OP_EXPANSION_MODE",
    "OMP_NUM_THREADS",
    "SGLANG_SET_CPU_AFFINITY",
    "TASK_QUEUE_ENABLE",
)
PACKAGES = ("sgl_kernel_npu", "torch", "torch_npu")

READS = ("sglang.srt.server_args:PortArgs.detokenizer_ipc_name",)


def join(role: str, settings: Mapping[str, Any], port_args: Any, rank: int | None = None) -> None:
    """Of a server's sockets, only the detokenizer's has one name in all its processes."""
    instance = str(settings["served_model_name"] or settings["model_path"])
    process.join(role, instance, id_from_address(port_args.detokenizer_ipc_name), rank)


def id_from_address(address: str) -> str:
    """With DP attention it is a port of the loopback, and each container may have its own."""
    if address.startswith("tcp://127."):
        with contextlib.suppress(OSError):
            address += os.readlink("/proc/self/ns/net")
    return hashlib.sha256(address.encode()).hexdigest()[:12]


def describe_settings(settings: Mapping[str, Any], scheduler: Any) -> None:
    facts = {name: settings.get(name) for name in SETTINGS}
    # Left open, these are worked out from the model and the memory.
    facts["context_length"] = scheduler.model_config.context_len
    facts["max_running_requests"] = scheduler.max_running_requests
    facts["max_total_tokens"] = scheduler.max_total_num_tokens
    describe(facts, NESTED_KEYS, PACKAGES, VARIABLES)
    model.describe(lambda: model_facts(settings, scheduler))


def model_facts(settings: Mapping[str, Any], scheduler: Any) -> dict[str, object]:
    """Data-parallel attention gives each scheduler a part of the ranks, which share all else."""

    def size(name: str) -> int:
        return int(settings.get(name) or 1)

    config = scheduler.model_config
    groups = max(
        size("attn_dp_size"), size("dp_size") if settings.get("enable_dp_attention") else 1
    )
    is_split_further = any(size(name) > 1 for name in ("attn_cp_size", "dcp_size", "moe_dp_size"))
    deployment = {
        "dtype": str(config.dtype),
        "kv_cache_dtype": settings.get("kv_cache_dtype"),
        "pooling": not config.is_generation or None,
        "tensor_parallel_size": size("tp_size") // groups,
        "pipeline_parallel_size": size("pp_size"),
        "experts_shared_by": groups,
        "mlp_shared_by": 1 if settings.get("moe_dense_tp_size") == 1 else groups,
        "lm_head_shared_by": 1 if settings.get("enable_dp_lm_head") else groups,
        "expert_parallel": size("ep_size") > 1,
        "not_covered": "context parallelism or moe_dp_size" if is_split_further else None,
    }
    modelslim = process.lookup(
        scheduler.tp_worker.model_runner, "model.quant_config.quant_description"
    )
    return deployment | model.facts_of(config.hf_config, config.quantization, modelslim)

"""Prints, as JSON, steps of real models with their FLOPs and bytes as others count them.

It runs in the rig of vLLM 0.35. Each model's facts come from the plug-in's own code.
"""

import json
from types import SimpleNamespace as Fields

import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModelForCausalLM
from vllm.config import ModelConfig
from vllm.v1.metrics import perf

from npuprof.engines.vllm.identity import model_facts

# fmt: off
TINY = {
    "num_hidden_layers": 3, "hidden_size": 64, "intermediate_size": 176, "vocab_size": 300,
    "num_attention_heads": 8, "num_key_value_heads": 2, "pad_token_id": 0,
}
HEADS = {"head_dim": 24}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 40}
DEEPSEEK = EXPERTS | {"n_routed_experts": 8, "n_shared_experts": 2, "first_k_dense_replace": 1,
                      "n_group": 1, "topk_group": 1}
LATENT = DEEPSEEK | {"num_key_value_heads": 8, "kv_lora_rank": 16, "qk_nope_head_dim": 12,
                     "qk_rope_head_dim": 4, "v_head_dim": 20}
TINY_MODELS = {
    "llama": {"num_key_value_heads": 8},
    "mistral": {"sliding_window": 16},
    "qwen2": {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 2},
    "qwen3": HEADS,
    "gemma": HEADS,
    "gemma2": HEADS | {"sliding_window": 16},
    "gemma3_text": HEADS | {"sliding_window": 16, "num_hidden_layers": 6},
    "phi3": {}, "glm": HEADS, "glm4": HEADS, "granite": {}, "olmo2": {}, "seed_oss": HEADS,
    "ernie4_5": HEADS, "internlm3": HEADS,
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": EXPERTS | {"num_experts": 8, "shared_expert_intermediate_size": 96,
                            "mlp_only_layers": [1]},
    "qwen3_moe": EXPERTS | {"num_experts": 8, "decoder_sparse_step": 2},
    "minimax_m2": HEADS | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "glm4_moe": DEEPSEEK | HEADS,
    "deepseek_v2": LATENT | {"q_lora_rank": None},
    "deepseek_v3": LATENT | {"q_lora_rank": 24},
}

# The published sizes of Llama 2 7B, Mistral 7B, Qwen3 8B, Qwen3 30B-A3B and DeepSeek V3.
QWEN3 = {"num_hidden_layers": 36, "hidden_size": 4096, "intermediate_size": 12288,
         "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 151936}
QWEN3_MOE = {"num_hidden_layers": 48, "hidden_size": 2048, "num_attention_heads": 32,
             "num_key_value_heads": 4, "head_dim": 128, "num_experts": 128,
             "num_experts_per_tok": 8, "moe_intermediate_size": 768, "vocab_size": 151936}
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4}}
FP8 = {"quantization_config": {"quant_method": "fp8", "modules_to_not_convert": ["lm_head"]}}
FULL_MODELS = {
    "dense": ("llama", {}, {}),
    "sliding window": ("mistral", {"sliding_window": 4096}, {}),
    "grouped, TP 2, PP 2": ("qwen3", QWEN3, {"tp": 2, "pp": 2}),
    "more ranks than key heads": ("qwen3", QWEN3, {"tp": 16}),
    "4-bit weights": ("qwen3", QWEN3 | AWQ, {}),
    "8-bit weights and cache": ("qwen3", QWEN3 | FP8, {"cache": "fp8_e4m3"}),
    "experts, TP 2": ("qwen3_moe", QWEN3_MOE, {"tp": 2}),
    "experts, EP 4": ("qwen3_moe", QWEN3_MOE, {"tp": 4, "ep": True}),
    "latent, TP 4": ("deepseek_v3", {"moe_layer_freq": 1}, {"tp": 4}),
}
# Of (tokens, length, is_prefill). They keep clear of vLLM's known faults: it ignores the causal
# mask, and takes every routed token to find an expert of its own.
FULL_STEPS = [
    [(512, 512, True)] * 2,
    [(256, 3000, True)],
    [(1, 6000, False)],
    [(1, 1000 + 50 * n, False) for n in range(128)],
    [(256, 2048, True), *[(1, 1500, False)] * 40],
]
# fmt: on


def vllm_config(config, tp=1, pp=1, ep=False, cache="auto"):
    """ModelConfig's own constructor would start a process to inspect the model."""
    method = getattr(config, "quantization_config", {}).get("quant_method")
    model = object.__new__(ModelConfig)
    vars(model).update(
        hf_config=config, hf_text_config=config, dtype=torch.bfloat16, quantization=method
    )
    model.model_arch_config = model.get_model_arch_config()
    return Fields(
        model_config=model,
        quant_config=method and Fields(get_name=lambda: method),
        cache_config=Fields(cache_dtype=cache),
        parallel_config=Fields(
            tensor_parallel_size=tp,
            pipeline_parallel_size=pp,
            data_parallel_size=1,
            enable_expert_parallel=ep,
        ),
    )


def count_with_torch(model, tokens, cache):
    """Without two things that transformers does and the model does not need.

    It multiplies what the mask hides, whose weights come out as 0. And it expands all the cached
    latents again at each step.
    """
    with FlopCounterMode(display=False) as counter:
        inputs = torch.randint(1, 300, (1, tokens))
        output = model(inputs, past_key_values=cache, logits_to_keep=1, output_attentions=True)
    seen = sum(int(weights.count_nonzero()) for weights in output.attentions)
    hidden = 1 - seen / sum(weights.numel() for weights in output.attentions)
    counts, cache = counter.get_flop_counts(), output.past_key_values
    attention = counts["Global"][torch.ops.aten.bmm]
    expanding = sum(sum(n.values()) for name, n in counts.items() if name.endswith(".kv_b_proj"))
    again = 1 - tokens / cache.get_seq_length()
    return counter.get_total_flops() - hidden * attention - again * expanding, cache


def tiny_cases():
    """A prompt in two chunks, as after a hit in the prefix cache, and then a decode."""
    for kind, sizes in TINY_MODELS.items():
        config = AutoConfig.for_model(kind, **TINY | sizes)
        facts, cache, length = model_facts(vllm_config(config)), None, 0
        model = AutoModelForCausalLM.from_config(
            config, attn_implementation="eager", experts_implementation="eager"
        )
        for tokens in 60, 40, 1:
            flops, cache = count_with_torch(model.eval().requires_grad_(False), tokens, cache)
            length += tokens
            members = [(tokens, length, tokens > 1)]
            yield {"name": f"torch: {kind}", "facts": facts, "members": members, "flops": flops}


def full_cases():
    for name, (kind, sizes, layout) in FULL_MODELS.items():
        config = vllm_config(AutoConfig.for_model(kind, **sizes), **layout)
        metrics, chips = perf.ModelMetrics(config), layout.get("tp", 1) * layout.get("pp", 1)
        assert len(metrics.metrics) == 3, "vLLM left a part of the model out"
        for members in FULL_STEPS:
            step = perf.ExecutionContext()
            for member in members:
                step.add(*member)
            parts = (
                metrics.get_num_flops_breakdown(step),
                metrics.get_read_bytes_breakdown(step),
                metrics.get_write_bytes_breakdown(step),
            )
            # Only the last stage has the output layer, which vLLM gives to each.
            flops, *moved = (
                sum(n / layout.get("pp", 1) if "unembed" in key else n for key, n in part.items())
                for part in parts
            )
            counts = {"flops": chips * flops, "bytes": chips * sum(moved)}
            yield {
                "name": f"vLLM: {name}",
                "facts": model_facts(config),
                "members": members,
            } | counts


torch.manual_seed(1)
torch.set_num_threads(1)
print(json.dumps([*tiny_cases(), *full_cases()]))

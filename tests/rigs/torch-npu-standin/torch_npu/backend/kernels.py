"""The operators that a dense decoder needs, in plain PyTorch, each with a kernel on the device."""

import functools

import torch

from .. import standin
from . import replay

__all__ = [
    "__getattr__",
    "_npu_fused_infer_attention_score_get_max_workspace",
    "_npu_matmul_add_fp32",
    "npu_add_rms_norm",
    "npu_fused_infer_attention_score",
    "npu_rms_norm",
    "npu_scatter_pa_kv_cache",
    "npu_swiglu",
    "npu_top_k_top_p",
]

_linear = torch.nn.functional.linear


def launch(name, rows):
    """Replace this to choose what kernels cost. In a replay they must cost the host nothing."""
    standin.launch(name, device_us=5)


def kernel(name):
    """The function's first tensor has a row for each token."""

    def decorate(function):
        @replay.captured_whole
        @functools.wraps(function)
        def call(*arguments, **options):
            if not replay.capturing:
                launch(name, len([*arguments, *options.values()][0]))
            return function(*arguments, **options)

        return call

    return decorate


@kernel("MatMulV2")
def linear(x, weight, bias=None):
    return _linear(x, weight, bias)


@kernel("RmsNorm")
def npu_rms_norm(x, gamma, epsilon=1e-6):
    return torch.rms_norm(x, gamma.shape, gamma, epsilon), None


@kernel("AddRmsNorm")
def npu_add_rms_norm(x, residual, gamma, epsilon=1e-6):
    total = x + residual
    return torch.rms_norm(total, gamma.shape, gamma, epsilon), None, total


@kernel("SwiGlu")
def npu_swiglu(x, dim=-1):
    gate, up = x.chunk(2, dim)
    return torch.nn.functional.silu(gate) * up


@kernel("ScatterPaKvCache")
def npu_scatter_pa_kv_cache(key, value, key_cache, value_cache, slot_mapping, cache_mode):
    is_used = slot_mapping >= 0
    slots, block_size = slot_mapping[is_used], key_cache.shape[1]
    key_cache[slots // block_size, slots % block_size] = key[is_used]
    value_cache[slots // block_size, slots % block_size] = value[is_used]


@kernel("ApplyTopKTopP")
def npu_top_k_top_p(logits, p, k):
    return logits  # enough for a greedy sampler


def _attend(query, key, value, scale):
    """Of one sequence, whose last tokens are the query's."""
    heads = [
        x.reshape(len(x), -1, query.shape[-1]).transpose(0, 1)[None] for x in (query, key, value)
    ]
    mask = None
    if len(query) > 1:
        mask = torch.ones(len(query), len(key), dtype=torch.bool).tril(len(key) - len(query))
    attention = torch.nn.functional.scaled_dot_product_attention
    return attention(*heads, mask, scale=scale, enable_gqa=True)[0].transpose(0, 1)


@kernel("FusedInferAttentionScore")
def npu_fused_infer_attention_score(
    query,
    key,
    value,
    *,
    actual_seq_lengths,
    actual_seq_lengths_kv,
    block_table,
    scale,
    out=None,
    **options,
):
    """Causal, in the layout TND."""
    output = out[0].zero_() if out else torch.zeros_like(query)
    starts = [0, *actual_seq_lengths]
    for index, (start, end, length) in enumerate(zip(starts, starts[1:], actual_seq_lengths_kv)):
        if block_table is None:
            context = key[start:end], value[start:end]
        else:
            blocks = block_table[index, : -(-length // key.shape[1])]
            context = [cache[blocks].flatten(0, 1)[:length] for cache in (key, value)]
        if 0 < end - start <= length:  # the rest is padding
            output[start:end] = _attend(query[start:end], *context, scale)
    return output, None


npu_fused_infer_attention_score.out = npu_fused_infer_attention_score


def _npu_fused_infer_attention_score_get_max_workspace(**options):
    return torch.empty(1)


def _npu_matmul_add_fp32(x, weight, total):
    total += x.float().T @ weight.float()


def __getattr__(name):
    """The other operators can be imported."""
    if not name.startswith(("npu_", "_npu_")):
        raise AttributeError(f"the stand-in for torch_npu has no {name}")

    def refuse(*arguments, **options):
        raise NotImplementedError(f"the stand-in for torch_npu cannot compute {name}")

    return refuse

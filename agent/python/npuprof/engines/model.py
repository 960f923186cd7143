"""A model's shape and formats, as the facts from which its FLOPs and bytes are counted."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Mapping
from typing import Any

from . import process

# Of the model's configuration, by the names that transformers has for them.
_WORDS = (
    "model_type num_hidden_layers hidden_size intermediate_size vocab_size "
    "num_attention_heads num_key_value_heads head_dim "
    "q_lora_rank kv_lora_rank qk_nope_head_dim qk_rope_head_dim v_head_dim "
    "sliding_window use_sliding_window max_window_layers sliding_window_pattern layer_types "
    "n_routed_experts num_experts num_local_experts num_experts_per_tok moe_intermediate_size "
    "n_shared_experts shared_expert_intermediate_size "
    "first_k_dense_replace moe_layer_freq decoder_sparse_step mlp_only_layers"
)
KEYS = _WORDS.split()

_MATRIX = re.compile(
    r"(?:layers\.(?P<layer>\d+)\..*?(?P<owner>shared_expert|experts)?(?:s?\.|\.\d+\.))?"
    r"(?P<name>(?:q|k|v|o|qkv|q_a|q_b|kv_b|gate|up|gate_up|down)_proj|kv_a_proj_with_mqa"
    r"|wqkv|wo|w[123]|lm_head)\.weight$"
)
_OWNERS = {"shared_expert": "shared_experts.", "experts": "experts.", None: ""}
_SCHEME = re.compile(r"[A-Z0-9_]{1,32}")
# What a quantiser may leave out without changing any layer's matrices.
_NO_LAYER_MATRIX = re.compile(r"lm_head|embed|norm|gate\$?$|e_score_correction_bias")

_stated: set[str] = set()


def describe(find_facts: Callable[[], Mapping[str, object]]) -> None:
    """A configuration that cannot be read costs only this count."""
    try:
        facts = {key: value for key, value in find_facts().items() if value is not None}
    except Exception as error:
        facts = {"not_covered": f"a configuration that gives a {type(error).__name__}"}
    # An earlier engine in this process may have stated more.
    process.describe(dict.fromkeys(_stated, "") | facts, prefix="model.")
    _stated.update(facts)


def facts_of(
    config: Any, quantization: str | None, modelslim: Mapping[str, Any] | None
) -> dict[str, object]:
    """`config` is transformers', and `modelslim` the checkpoint's quant_model_description.json."""
    facts: dict[str, object] = {key: _plain(getattr(config, key, None)) for key in KEYS}
    facts["quantization"] = quantization
    if modelslim:
        facts |= _modelslim_formats(modelslim, getattr(config, "num_hidden_layers", 0))
    elif quantization:
        facts["format"] = _uniform_format(getattr(config, "quantization_config", None) or {})
    return {key: value for key, value in facts.items() if value is not None}


def _plain(value: object) -> object:
    """Numbers and names alone. Anything else is stated as unusable, and so counts nothing."""
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    is_name = isinstance(value, str) and re.fullmatch(r"[\w-]{1,64}", value)
    return value if is_name or value is None or isinstance(value, int) else "?"


def _modelslim_formats(description: Mapping[str, Any], layers: int) -> dict[str, object]:
    """Ascend's quantiser names a scheme for each tensor. Layers past the last only draft."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for tensor, scheme in description.items():
        match = _MATRIX.search(tensor) if tensor.endswith(".weight") else None
        if match and int(match["layer"] or 0) < layers:
            is_plain = isinstance(scheme, str) and _SCHEME.fullmatch(scheme)
            counts[_OWNERS[match["owner"]] + match["name"]][scheme if is_plain else "?"] += 1

    facts: dict[str, object] = {
        f"format.{name}": " ".join(f"{scheme}:{count}" for scheme, count in schemes.items())
        for name, schemes in counts.items()
    }
    if "C8" in (description.get("kv_cache_type"), description.get("kv_quant_type")):
        facts["kv_cache_dtype"] = "int8"
    if description.get("fa_quant_type"):  # whether it is used depends on the chip and the role
        facts["not_covered"] = "quantised attention"
    return facts


def _uniform_format(settings: Any) -> str | None:
    """The one scheme of all the layers' matrices, if there is one."""
    settings = settings if isinstance(settings, Mapping) else vars(settings)
    method, groups = settings.get("quant_method"), settings.get("config_groups") or {}
    spared = [
        name
        for key in ("modules_to_not_convert", "ignored_layers", "ignore", "dynamic")
        for name in settings.get(key) or ()
    ]
    if not all(_NO_LAYER_MATRIX.search(name) for name in spared):
        return None
    if method == "fp8":
        return "W8A8_FP8"
    if method in ("awq", "gptq"):
        return f"W{int(settings.get('bits') or settings['w_bit'])}A16"
    if method == "compressed-tensors" and len(groups) == 1 and not settings.get("sparsity_config"):
        (group,) = groups.values()
        if group.get("targets") == ["Linear"] and not settings.get("kv_cache_scheme"):
            inputs = group.get("input_activations") or {"num_bits": 16}
            return f"W{int(group['weights']['num_bits'])}A{int(inputs['num_bits'])}"
    return None

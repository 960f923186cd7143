"""make_model.py SOURCE DIR: the CPU rig's model, twice as wide, with zeros in the second half.

It answers as its source does. Split between two ranks, it leaves the second nothing to add, so the
answers are still right although the stand-in's collectives carry no data.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

SPLIT_SIZES = "num_attention_heads", "num_key_value_heads", "intermediate_size", "vocab_size"


def widen(name: str, weight: np.ndarray) -> np.ndarray:
    if weight.ndim == 1:
        return weight
    axis = 1 if "o_proj" in name or "down_proj" in name else 0
    return np.concatenate([weight, np.zeros_like(weight)], axis)


def main() -> None:
    source, folder = map(Path, sys.argv[1:])
    shutil.copytree(source, folder, dirs_exist_ok=True)
    config = json.loads((source / "config.json").read_text())
    config.update({size: 2 * config[size] for size in SPLIT_SIZES})
    # The same network, under a name for which vLLM has code of its own.
    config.update(architectures=["MistralForCausalLM"], model_type="mistral", sliding_window=None)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    weights = load_file(source / "model.safetensors")
    widened = {name: widen(name, weight) for name, weight in weights.items()}
    save_file(widened, folder / "model.safetensors", {"format": "pt"})


if __name__ == "__main__":
    main()

"""A stand-in for torch_npu, with the real one's names, signatures and rules: see ../README.md."""

import sys

import torch

from . import npu, profiler, standin

__all__ = ["npu", "profiler", "standin"]

torch.npu = sys.modules["torch.npu"] = npu

"""A stand-in for torch_npu's profiler, with the real one's names, signatures and rules."""

from types import SimpleNamespace

from . import profiler

__all__ = ["npu", "profiler"]

npu = SimpleNamespace(is_initialized=lambda: True)

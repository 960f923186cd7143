"""torch_npu's profiler and PyTorch's own, behind one start and stop."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

PYTORCH_TRACE = "worker.pt.trace.json"

# msprof sets these in the programs that it runs, and torch_npu's profiler then does nothing.
_MSPROF_VARIABLES = ("PROFILING_MODE", "PROFILER_SAMPLECONFIG")


class RefusalError(Exception):
    """Why this process cannot be profiled now."""


class Profiler:
    """torch.profiler. Only the process that ran it can write its trace, so stop() does."""

    def __init__(self, torch: Any, api: Any) -> None:
        self.torch, self.api = torch, api
        self._undo = contextlib.ExitStack()

    def start(self, order: Mapping[str, Any], folder: str, make_way: Callable[[], None]) -> None:
        """make_way() is called if the engine starts a profiler of its own before stop()."""
        if self._is_another_on():
            raise RefusalError("another profiler is on in this process; stop that one first")
        with contextlib.ExitStack() as undo:
            self._profile = self.api.profile(
                record_shapes=order["shapes"],
                profile_memory=order["memory"],
                with_stack=order["stacks"],
                **self._options(order, folder, undo),
            )
            self._settle()
            self._profile.start()
            self._precede_other_starts(make_way, undo)
            self._undo = undo.pop_all()

    def stop(self) -> None:
        with self._undo:
            try:
                self._settle()
            finally:
                self._profile.stop()
        del self._profile  # it holds every event

    def _settle(self) -> None:
        """Comes before each start and stop."""

    def _is_another_on(self) -> bool:
        autograd = self.torch.autograd
        is_on_elsewhere = getattr(autograd.profiler, "_is_profiler_enabled", False)
        return bool(is_on_elsewhere or autograd._profiler_enabled())

    def _options(
        self, order: Mapping[str, Any], folder: str, undo: contextlib.ExitStack
    ) -> dict[str, Any]:
        path = os.path.join(folder, PYTORCH_TRACE)
        return {"on_trace_ready": lambda profile: profile.export_chrome_trace(path)}

    def _precede_other_starts(self, first: Callable[[], None], undo: contextlib.ExitStack) -> None:
        """A second profiler would raise into the engine, or crash it."""
        original = self.api.profile.start

        def start(*args: Any, **kwargs: Any) -> Any:
            first()
            return original(*args, **kwargs)

        self.api.profile.start = start
        undo.callback(setattr, self.api.profile, "start", original)


class NpuProfiler(Profiler):
    """torch_npu.profiler. It leaves raw data, for the vendor's parser."""

    def _settle(self) -> None:
        """The profiler synchronises too, but would swallow the failure of a queued operator."""
        self.torch.npu.synchronize()

    def _is_another_on(self) -> bool:
        for name in _MSPROF_VARIABLES:
            if os.environ.get(name):
                raise RefusalError(
                    f"{name} is set, which gives the device to msprof; start the engine without it"
                )
        return getattr(_path_keeper(), "is_prof_inited", False) or super()._is_another_on()

    def _options(
        self, order: Mapping[str, Any], folder: str, undo: contextlib.ExitStack
    ) -> dict[str, Any]:
        api, level = self.api, order["level"]
        if not hasattr(api.AiCMetrics, order["aic_metrics"]):
            raise RefusalError(f"this torch_npu has no aic_metrics {order['aic_metrics']}")
        if keeper := _path_keeper():
            undo.callback(vars(keeper).update, dict(vars(keeper)))
        return {
            "activities": [api.ProfilerActivity.CPU, api.ProfilerActivity.NPU],
            "on_trace_ready": api.tensorboard_trace_handler(folder, analyse_flag=False),
            "experimental_config": api._ExperimentalConfig(
                profiler_level=getattr(api.ProfilerLevel, level),
                aic_metrics=getattr(api.AiCMetrics, order["aic_metrics"]),
                msprof_tx=level == "Level_none",  # marks are all that this level records
            ),
        }


def _path_keeper() -> Any:
    """torch_npu keeps one output folder for all its profilers, the engine's own included."""
    for name in ("_profiler_path_creator", "profiler_path_creator"):
        if module := sys.modules.get(f"torch_npu.profiler.{name}"):
            return module.ProfPathCreator()
    return None


def choose_profiler() -> Profiler:
    """By what the engine has loaded: importing either package here would stall it for seconds."""
    torch, torch_npu = sys.modules.get("torch"), sys.modules.get("torch_npu")
    if not torch:
        raise RefusalError("this process does not use PyTorch")
    if torch_npu and torch_npu.npu.is_initialized():
        return NpuProfiler(torch, torch_npu.profiler)
    return Profiler(torch, torch.profiler)

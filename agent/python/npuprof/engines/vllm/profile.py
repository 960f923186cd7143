"""VLLM_SERVICE_PROFILER_DIR: the engine's own start and stop drive the daemon."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from .. import process, windows
from ..hooks import Function, Hook

VARIABLE = "VLLM_SERVICE_PROFILER_DIR"


def folder() -> Path | None:
    """Where sessions go, if the variable is set."""
    name = os.environ.get(VARIABLE)
    return Path(os.path.expanduser(name)) if name else None


def declare_variable() -> None:
    """Newer releases warn of a VLLM_ variable that they do not know, or refuse to start."""
    from vllm import envs

    # No value: the engine hashes these into the key of its compilation cache.
    envs.environment_variables.setdefault(VARIABLE, lambda: None)


def _has_own_profiler(llm: Any) -> bool:
    """Without one, the engine's start_profile() raises."""
    configured = process.lookup(llm, "llm_engine.vllm_config.profiler_config.profiler")
    return bool(configured or os.environ.get("VLLM_TORCH_PROFILER_DIR"))


def _start_profile(original: Function, llm: Any, *args: Any, **kwargs: Any) -> None:
    if _has_own_profiler(llm):
        original(llm, *args, **kwargs)
    windows.ask(folder(), lambda target: windows.start(target, {}))


def _stop_profile(original: Function, llm: Any, *args: Any, **kwargs: Any) -> None:
    windows.ask(folder(), windows.stop)
    if _has_own_profiler(llm):
        original(llm, *args, **kwargs)


ANCHORS = (
    Hook("vllm.entrypoints.llm:LLM.start_profile", _start_profile, replaces=True),
    Hook("vllm.entrypoints.llm:LLM.stop_profile", _stop_profile, replaces=True),
)
ATTACHED = ()

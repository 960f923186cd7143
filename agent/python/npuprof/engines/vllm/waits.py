"""Where a thread that runs the model blocks while it has no work, as its stack shows it."""

from __future__ import annotations

import traceback
from types import FrameType

# A function of vLLM, and the one that it calls to wait.
_WAITS = {
    ("_process_input_queue", "get"),  # V1: a core with the worker inside
    ("worker_busy_loop", "dequeue"),  # V1: a worker's own process
    ("run_engine_loop", "poll"),  # V0: the engine
    ("_run_worker_process", "get"),  # V0: a worker above rank 0
}
V1_READS = (
    "vllm.v1.engine.core:EngineCoreProc._process_input_queue",
    "vllm.v1.executor.multiproc_executor:WorkerProc.worker_busy_loop",
)


def is_waiting(innermost: FrameType) -> bool:
    """Also true of a thread that is not in vLLM at all: a script between calls, or a Ray actor."""
    callee, is_in_vllm = "", False
    for frame, _ in traceback.walk_stack(innermost):
        name = frame.f_code.co_name
        if str(frame.f_globals.get("__name__")).startswith(("vllm.", "vllm_ascend.")):
            if (name, callee) in _WAITS:
                return True
            is_in_vllm = True
        callee = name
    return not is_in_vllm

"""Gives each step the costs that the knobs ask for, and marks it on the timeline."""

import functools
import inspect
import json
import os
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from torch_npu import npu, standin
from torch_npu.backend import replay

MATMULS_PER_STEP = 9  # four in each of two layers, and the logits
KERNELS_PER_MATMUL = 8  # so that no kernel is a large part of a step, as in a model of many layers
TOOL_ID = 4  # for sys.monitoring


@dataclass
class Knobs:
    """See ../../README.md."""

    device_ms: float = 20
    token_us: float = 0
    launch_ms: float = 0
    prepare_ms: float = 0
    spin: bool = False
    hang: str = None


knobs = Knobs(device_ms=0)  # until the first step
step = 0


def read_knobs():
    path = os.environ.get("ASCEND_RIG_KNOBS")
    chosen = json.loads(Path(path).read_text()) if path else {}
    by_rank = chosen.pop("ranks", {})
    return Knobs(**chosen | by_rank.get(str(npu.current_device()), {}))


def wait_for_release():
    while read_knobs().hang:
        time.sleep(0.02)


def hang_midway():
    place, knobs.hang = knobs.hang, None
    if place == "host":
        wait_for_release()
    elif place == "device":
        standin.stall()
        threading.Thread(target=lambda: (wait_for_release(), standin.resume()), daemon=True).start()


def launch(name, rows):
    watch_the_worker()
    if name != "MatMulV2":
        standin.launch(name, device_us=5)
        return
    hang_midway()
    count = MATMULS_PER_STEP * KERNELS_PER_MATMUL
    device_us = (knobs.device_ms * 1000 + knobs.token_us * rows) / count
    host_us = 0 if replay.replaying else knobs.launch_ms * 1000 / count
    standin.launch(name, device_us, host_us, KERNELS_PER_MATMUL, knobs.spin)


def has_tokens(frame):
    return frame.f_locals["scheduler_output"].total_num_scheduled_tokens > 0


def receive_step(frame):
    global knobs
    if has_tokens(frame):
        knobs = read_knobs()
        if knobs.hang == "before":
            wait_for_release()


def begin_step(frame):
    global step
    if has_tokens(frame):
        step += 1
        standin.set_step(step)
        marker.record()
        if knobs.prepare_ms:
            standin.launch("Prepare", 5, knobs.prepare_ms * 1000, spin=knobs.spin)


def end_step(frame):
    marker.record()
    standin.set_step(0)


marker = npu.Event()


@functools.cache
def watch_the_worker():
    """The interpreter reports its calls, so that nothing in vLLM or vllm-ascend is replaced."""
    from vllm.v1.worker.worker_base import WorkerWrapperBase
    from vllm_ascend.worker.worker import NPUWorker

    def on_event(code, *details):
        handlers[code](sys._getframe(1))

    monitoring, events, handlers = sys.monitoring, sys.monitoring.events, {}
    monitoring.use_tool_id(TOOL_ID, __name__)
    for method, event, handler in [
        (WorkerWrapperBase.execute_model, events.PY_START, receive_step),
        (NPUWorker.execute_model, events.PY_START, begin_step),
        (NPUWorker.sample_tokens, events.PY_RETURN, end_step),
    ]:
        method = inspect.unwrap(method)
        code = inspect.getclosurevars(method).nonlocals.get("method", method).__code__
        handlers[code] = handler
        monitoring.register_callback(TOOL_ID, event, on_event)
        monitoring.set_local_events(TOOL_ID, code, event)

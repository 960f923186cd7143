"""Gives the agent events of torch_npu, by which it times each step on the device.

Events are recorded through torch_npu, so that they keep their place among the operators in its task
queue. They are read through CANN's runtime, because torch_npu would drain that queue first.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import importlib
import os
import re
from typing import Any

from .. import _agent
from .._task_queue import is_launch_failure
from . import hooks
from .hooks import Around, Function, Hook
from .process import warn

_RUNTIMES = ("libacl_rt.so", "libascendcl.so")  # the second in older releases of CANN
_IDLE_EVENT = 0  # NPUPROF_DEVICE_IDLE_EVENT
# On the 310P and the first 910, a query collects no stamp, and CANN logs each refusal of one.
_OLD_CHIPS = re.compile(r"Ascend(310P.*|910[A-Za-z]*)")

_watches_captures = False


def _create_event(npu: Any, idle_stream: Any, number: int) -> tuple[Function, int]:
    """Returns what records it again, and its aclrtEvent, which it has once it is recorded."""
    event = npu.Event(enable_timing=True)
    record = functools.partial(event.record, idle_stream if number == _IDLE_EVENT else None)
    record()
    return record, int(event.npu_event)


def _fail_to_record(error: Exception) -> None:
    _give_up(error)
    if is_launch_failure(error):
        raise error


def open() -> None:
    """For the thread that runs the model, once it has chosen its device. It never raises."""
    if os.environ.get("NPUPROF_DEVICE_EVENTS") == "0":
        return
    try:
        npu = importlib.import_module("torch_npu").npu
        if _OLD_CHIPS.fullmatch(chip := npu.get_device_name()):
            raise OSError(f"an {chip} gives an event's stamp only after a wait for the device")
        readers = _find("aclrtQueryEventStatus"), _find("aclrtEventGetTimestamp")
        _watch_captures(npu)
        create = functools.partial(_create_event, npu, npu.Stream())
        _agent.device_open(create, _fail_to_record, *readers)
    except Exception as error:
        _give_up(error)


def _give_up(error: Exception) -> None:
    _agent.device_close()
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    warn("device_events", f"steps have no device times, because the events failed ({cause})")


def _find(symbol: str) -> int:
    """Only in a library that torch_npu has loaded."""
    for name in _RUNTIMES:
        try:
            function = getattr(ctypes.CDLL(name, os.RTLD_NOLOAD), symbol)
        except (OSError, AttributeError):
            continue
        return ctypes.cast(function, ctypes.c_void_p).value or 0
    raise OSError(f"the runtime of CANN has no {symbol}")


def _watch_captures(npu: Any) -> None:
    global _watches_captures
    if not _watches_captures:
        _watches_captures = True
        atexit.register(_agent.device_close)  # runs before torch_npu's, which ends the runtime
        if hasattr(npu, "NPUGraph"):
            hooks.install("torch_npu", None, HOOKS)


def _begin_capture(graph: Any, *args: Any, **kwargs: Any) -> Around:
    """During a capture no thread may query an event, and a record would go into the graph."""
    _agent.device_pause()
    try:
        yield
    except GeneratorExit:
        _agent.device_resume()
        raise


def _end_capture(graph: Any, *args: Any, **kwargs: Any) -> Around:
    try:
        yield
    finally:
        _agent.device_resume()


_GRAPH = "torch_npu.npu.graphs:NPUGraph"

HOOKS = (
    Hook(f"{_GRAPH}.capture_begin", _begin_capture, always=True),
    Hook(f"{_GRAPH}.capture_end", _end_capture, always=True),
)

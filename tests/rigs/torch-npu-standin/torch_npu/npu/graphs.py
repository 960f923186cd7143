import contextlib
import functools
from ctypes import byref, c_int, c_void_p

from .._runtime import check, logged, with_gil, without_gil
from . import streams
from .devices import is_initialized

CAPTURE_MODES = ["global", "thread_local", "relaxed"]


def is_current_stream_capturing():
    is_active = c_int()
    if is_initialized():
        handle = streams.current_stream()._handle
        check(with_gil.aclmdlRICaptureGetInfo(handle, byref(is_active), None))
    return bool(is_active.value)


def graph_pool_handle():
    return (0, 1)


class NPUGraph:
    def __init__(self):
        self._handle = c_void_p()

    @logged
    def capture_begin(self, pool=None, capture_error_mode="global"):
        if streams.current_stream() is streams.default_stream():
            raise RuntimeError("NPU graphs must be captured on a non-default stream.")
        mode = CAPTURE_MODES.index(capture_error_mode)
        without_gil.standin_drain()
        check(with_gil.aclmdlRICaptureBegin(streams.current_stream()._handle, mode))

    @logged
    def capture_end(self):
        without_gil.standin_drain()
        check(with_gil.aclmdlRICaptureEnd(streams.current_stream()._handle, byref(self._handle)))

    @logged
    def replay(self):
        if not self._handle:
            raise RuntimeError("Called NPUGraph::replay without a preceding successful capture.")
        without_gil.standin_drain()
        check(without_gil.aclmdlRIExecuteAsync(self._handle, streams.current_stream()._handle))


_capture_stream = functools.cache(streams.Stream)


@contextlib.contextmanager
def graph(npu_graph, pool=None, stream=None, capture_error_mode="global", **options):
    streams.synchronize()
    with streams.stream(stream or _capture_stream()):
        npu_graph.capture_begin(pool, capture_error_mode)
        try:
            yield
        finally:
            npu_graph.capture_end()

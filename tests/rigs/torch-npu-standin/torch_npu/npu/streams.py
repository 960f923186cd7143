"""Which calls drain the task queue, wait for the device or keep the GIL is as in torch_npu."""

import contextlib
import functools
import threading
from ctypes import byref, c_float, c_int, c_uint64, c_void_p

from .._runtime import caller, check, check_queue, logged, with_gil, without_gil
from .devices import current_device

ACL_EVENT_SYNC, ACL_EVENT_TIME_LINE = 0x1, 0x8

_thread = threading.local()


class Stream:
    def __init__(self, device=None, priority=0, **options):
        self.device_index, self.priority, self._handle = current_device(), priority, c_void_p()
        check(with_gil.aclrtCreateStream(byref(self._handle)))

    @property
    @logged
    def npu_stream(self):
        with_gil.standin_drain()
        return self._handle.value or 0

    def __hash__(self):
        return hash((self.npu_stream, self.device_index))

    def wait_event(self, event):
        event.wait(self)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    @logged
    def query(self):
        is_busy = c_int()
        with_gil.standin_drain()
        check(with_gil.aclrtStreamQuery(self._handle, byref(is_busy)))
        return not is_busy.value

    @logged
    def synchronize(self):
        without_gil.standin_drain()
        check(without_gil.aclrtSynchronizeStream(self._handle))


class Event:
    def __init__(self, enable_timing=False, blocking=False, interprocess=False):
        self._flags = ACL_EVENT_SYNC | (ACL_EVENT_TIME_LINE if enable_timing else 0)
        self._handle, self._maker = c_void_p(), caller()

    def __del__(self, destroy=with_gil.aclrtDestroyEvent):
        destroy(self._handle)

    @property
    def npu_event(self):
        return self._handle.value or 0

    @logged
    def record(self, stream=None):
        stream = stream or current_stream()
        if not self._handle:
            check(with_gil.aclrtCreateEventExWithFlag(byref(self._handle), self._flags))
        check_queue()
        check(with_gil.standin_queue_record(self._handle, stream._handle))

    def wait(self, stream=None):
        if self._handle:
            check(with_gil.standin_queue_wait((stream or current_stream())._handle, self._handle))

    @logged
    def query(self):
        if not self._handle:
            return True
        if with_gil.standin_is_queued(self._handle):
            return False
        is_complete = c_int()
        check(with_gil.aclrtQueryEventStatus(self._handle, byref(is_complete)))
        return bool(is_complete.value)

    @logged
    def synchronize(self):
        if self._handle:
            while without_gil.standin_is_queued(self._handle):
                pass
            check(without_gil.aclrtSynchronizeEvent(self._handle))

    @logged
    def elapsed_time(self, end_event):
        if not (self._handle and end_event._handle):
            raise RuntimeError("Both events must be recorded before calculating elapsed time.")
        time_ms = c_float()
        with_gil.standin_drain()
        check(with_gil.aclrtSynchronizeEvent(self._handle))
        check(with_gil.aclrtSynchronizeEvent(end_event._handle))
        check(with_gil.aclrtEventElapsedTime(byref(time_ms), self._handle, end_event._handle))
        return time_ms.value

    @logged
    def recorded_time(self):
        if not self._handle:
            raise RuntimeError("Event must be recorded before getting recorded timestamp.")
        time_us = c_uint64()
        with_gil.standin_drain()
        check(with_gil.aclrtSynchronizeEvent(self._handle))
        check(with_gil.aclrtEventGetTimestamp(self._handle, byref(time_us)))
        return time_us.value


@functools.cache
def _default_stream():
    default = Stream.__new__(Stream)
    default.device_index, default.priority, default._handle = current_device(), 0, c_void_p()
    return default


def default_stream(device=None):
    return _default_stream()


def current_stream(device=None):
    return getattr(_thread, "stream", None) or _default_stream()


def set_stream(stream):
    _thread.stream = stream


@contextlib.contextmanager
def stream(stream):
    before = current_stream()
    set_stream(stream or before)
    try:
        yield
    finally:
        set_stream(before)


@logged
def synchronize(device=None):
    current_device()
    without_gil.standin_drain()
    check_queue()
    check(without_gil.aclrtSynchronizeDevice())

"""libacl_rt.so, and who calls it."""

import ctypes
import functools
import sys
from ctypes import c_bool, c_char_p, c_int64, c_uint32, c_uint64, c_void_p

# As in torch_npu, most calls keep the GIL, however long they take.
with_gil = ctypes.PyDLL("libacl_rt.so")
without_gil = ctypes.CDLL("libacl_rt.so")

for library in with_gil, without_gil:
    library.standin_intern.argtypes = [c_char_p]
    library.standin_is_queued.restype = c_bool
    library.standin_launch.argtypes = [c_void_p, c_uint32, c_int64, c_int64, c_uint32, c_bool]
    library.standin_collective.argtypes = [c_void_p, c_uint32, c_int64, *[c_uint32] * 2, c_uint64]


@functools.cache
def intern(text):
    return with_gil.standin_intern(text.encode())


def check(error):
    if error:
        raise RuntimeError(f"NPU function error, error code is {error}")


launch_failures = []


def check_queue():
    """As in torch_npu, only the next user of the task queue hears that an operator has failed."""
    if launch_failures:
        raise RuntimeError(f"The Inner error is reported as above. {launch_failures.pop()}")


def caller():
    frame = sys._getframe(2)
    while frame.f_back:
        module = frame.f_globals.get("__name__", "")
        is_wrapper = module == "npuprof.engines.hooks"  # it only passes another's call on
        if not is_wrapper and module.partition(".")[0] not in ("torch", "torch_npu", "contextlib"):
            break
        frame = frame.f_back
    return f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}"


def logged(function):
    """The timeline gives what this does to the nearest caller outside PyTorch.

    The agent records its events from C, so those are known by who made them.
    """

    @functools.wraps(function)
    def call(*arguments, **options):
        maker = getattr(arguments[0], "_maker", "") if arguments else ""
        name = maker if maker.startswith("npuprof") else caller()
        with_gil.standin_set_caller(intern(f"{function.__qualname__} {name}"))
        try:
            return function(*arguments, **options)
        finally:
            with_gil.standin_set_caller(0)

    return call

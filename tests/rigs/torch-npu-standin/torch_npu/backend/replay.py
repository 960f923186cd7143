"""Graphs that compute: a replay runs the captured operators again, on the captured tensors."""

import contextlib
import functools

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from .. import npu
from .._runtime import with_gil

__all__ = [
    "ExternalEvent",
    "NPUGraph",
    "graph_task_group_begin",
    "graph_task_group_end",
    "graph_task_update_begin",
    "graph_task_update_end",
]

capturing = None  # a graph
replaying = None
_updating = None  # an operation


class Operation:
    def __init__(self, function, arguments, options, result=None):
        self.call = functools.partial(function, *arguments, **options)
        self.outputs = tree_leaves(result)

    def run(self):
        for output, value in zip(self.outputs, tree_leaves(self.call())):
            if isinstance(output, torch.Tensor) and output is not value:
                output.copy_(value)


def captured_whole(function):
    """A graph holds a call of `function` as one operation, whose arguments can be updated."""

    @functools.wraps(function)
    def call(*arguments, **options):
        if _updating:
            _updating.call = functools.partial(function, *arguments, **options)
            return None
        if not capturing:
            return function(*arguments, **options)
        with _disable_current_modes():
            result = function(*arguments, **options)
        capturing.operations.append(Operation(function, arguments, options, result))
        return result

    return call


def _storage(tensors):
    return tree_leaves(tensors)[0].untyped_storage().data_ptr()


class Recorder(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function.namespace != "aten":  # Python code, which a replay would not run
            with self:
                return function._op_dk(torch._C.DispatchKey.CPU, *arguments, **options)
        result = function(*arguments, **options)
        is_view = function.is_view and _storage(result) == _storage(arguments)  # reshape may copy
        if not is_view and not function.name().startswith("aten::empty"):
            capturing.operations.append(Operation(function, arguments, options, result))
        return result


class NPUGraph(npu.NPUGraph):
    def capture_begin(self, pool=None, capture_error_mode="global"):
        global capturing
        super().capture_begin(pool, capture_error_mode)
        capturing, self.operations, self._recorder = self, [], Recorder()
        self._recorder.__enter__()

    def capture_end(self):
        global capturing
        self._recorder.__exit__(None, None, None)
        capturing = None
        super().capture_end()

    def replay(self):
        super().replay()
        self._rest, self._stream = iter(self.operations), npu.current_stream()
        self.go_on()

    @contextlib.contextmanager
    def _replaying(self):
        global replaying
        replaying = self
        with_gil.standin_set_replay(self._handle)
        try:
            with npu.stream(self._stream), torch.inference_mode():
                yield
        finally:
            with_gil.standin_set_replay(None)
            replaying = None

    def go_on(self):
        """Up to the next event that the graph waits for."""
        with self._replaying():
            for operation in self._rest:
                if isinstance(operation, ExternalEvent):
                    return
                operation.run()


class ExternalEvent:
    """Holds a replay until the host has updated the next operation, in the order of the graph."""

    def wait(self, stream=None):
        self._graph = capturing
        capturing.operations.append(self)

    def reset(self, stream=None):
        pass

    def record(self, stream=None):
        self._graph.go_on()


def graph_task_group_begin(stream):
    pass


def graph_task_group_end(stream):
    return capturing.operations[-1]


def graph_task_update_begin(stream, handle):
    global _updating
    _updating = handle


def graph_task_update_end(stream):
    global _updating
    _updating = None

"""As much of triton.language as the model runner's bookkeeping uses, on NumPy."""

import builtins
import ctypes
import functools

import absent
import numpy as np

__path__ = []
__getattr__ = absent.member

int1, int8, int16, int32, int64 = map(np.dtype, ["bool", "int8", "int16", "int32", "int64"])
uint8, uint32, uint64, float32 = map(np.dtype, ["uint8", "uint32", "uint64", "float32"])

grid = program = None  # of the kernel that is running


class constexpr(int):
    def __new__(cls, value):
        return super().__new__(cls, value) if isinstance(value, int) else value

    @property
    def value(self):
        return int(self)


class pointer_type:
    def __init__(self, element_ty):
        self.element_ty = element_ty


class Block(np.ndarray):
    """A value, which is never changed in place."""

    __iadd__, __isub__, __imul__ = np.ndarray.__add__, np.ndarray.__sub__, np.ndarray.__mul__
    __iand__, __ior__ = np.ndarray.__and__, np.ndarray.__or__

    def to(self, dtype):
        if isinstance(dtype, pointer_type):
            return Pointer(np.asarray(self, int64) // dtype.element_ty.itemsize - 1, dtype)
        return self.astype(dtype)


def _block(value, dtype=None):
    return np.asarray(value, dtype).view(Block)


@functools.cache
def _memory(dtype):
    """The whole address space but its first element, since NumPy takes no null pointer."""
    return np.frombuffer((ctypes.c_char * (1 << 47)).from_address(dtype.itemsize), dtype)


class Pointer:
    __array_ufunc__ = None

    def __init__(self, index, dtype):
        self.index, self.dtype = index, dtype

    def __add__(self, offset):
        return Pointer(self.index + np.asarray(offset, int64), self.dtype)

    __radd__ = __add__

    def __sub__(self, offset):
        return self + -offset

    def __getitem__(self, axes):
        return Pointer(self.index[axes], self.dtype)


def to_operand(argument):
    if hasattr(argument, "data_ptr"):
        dtype = np.dtype(str(argument.dtype).removeprefix("torch."))
        return Pointer(argument.data_ptr() // dtype.itemsize - 1, pointer_type(dtype))
    return _block(argument) if isinstance(argument, (int, float, np.number)) else argument


def load(pointer, mask=None, other=None, **options):
    memory = _memory(pointer.dtype.element_ty)
    if mask is None:
        return _block(memory[pointer.index])
    index, mask = np.broadcast_arrays(pointer.index, mask)
    values = np.full(index.shape, 0 if other is None else other, memory.dtype)
    values[mask] = memory[index[mask]]
    return values.view(Block)


def store(pointer, value, mask=None, **options):
    memory = _memory(pointer.dtype.element_ty)
    if mask is None:
        memory[pointer.index] = value
    else:
        index, value, mask = np.broadcast_arrays(pointer.index, value, mask)
        memory[index[mask]] = value[mask]


def program_id(axis):
    return _block(program[axis])


def num_programs(axis):
    return _block(grid[axis])


def range(*bounds, **options):
    return map(_block, builtins.range(*bounds))


def static_range(*bounds):
    return builtins.range(*bounds)


def cast(value, dtype):
    return _block(value).to(dtype)


def multiple_of(value, factor):
    return value


def cdiv(x, y):
    return (x + y - 1) // y


def _on_blocks(function):
    return lambda *arguments, **options: _block(function(*arguments, **options))


arange, full, zeros, where = map(_on_blocks, [np.arange, np.full, np.zeros, np.where])
minimum, maximum, min, max, sum = map(_on_blocks, [np.minimum, np.maximum, np.min, np.max, np.sum])
gather = _on_blocks(np.take_along_axis)

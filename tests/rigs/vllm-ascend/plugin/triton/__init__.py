"""A stand-in for triton-ascend, which interprets kernels and launches them on the stand-in NPU."""

import functools
import inspect
import itertools
from types import SimpleNamespace

import absent

from . import language

__version__ = "3.6.0"
__getattr__ = absent.member


def cdiv(x, y):
    return (x + y - 1) // y


def next_power_of_2(x):
    return 1 << (x - 1).bit_length() if x else 0


class JITFunction:
    def __init__(self, fn):
        functools.update_wrapper(self, fn)
        self.fn, self.heuristics = fn, {}
        self.parameters = inspect.signature(fn).parameters
        self.arg_names = list(self.parameters)

    def __call__(self, *arguments, **options):
        """From another kernel."""
        return self.fn(*arguments, **options)

    def __getitem__(self, grid):
        return functools.partial(self.run, grid=grid)

    def warmup(self, *arguments, **options):
        pass

    def run(self, *arguments, grid, warmup=False, **options):
        from ._launch import launch

        named = dict(zip(self.arg_names, arguments), **options)
        named.update({name: choose(named) for name, choose in self.heuristics.items()})
        named = {name: value for name, value in named.items() if name in self.parameters}
        launch(self, grid(named) if callable(grid) else grid, named)

    def interpret(self, grid, named):
        for name, value in named.items():
            if "constexpr" not in str(self.parameters[name].annotation):
                named = named | {name: language.to_operand(value)}
        language.grid = (*grid, 1, 1)
        for program in itertools.product(*map(range, language.grid[:3])):
            language.program = program
            self.fn(**named)


def jit(fn=None, **options):
    return JITFunction(fn) if fn else JITFunction


def heuristics(values):
    def decorate(kernel):
        kernel.heuristics = values
        return kernel

    return decorate


def autotune(*arguments, **options):
    return lambda kernel: kernel


class Config:
    def __init__(self, kwargs, **options):
        self.kwargs = kwargs


# One core, since the programs of a grid run in turn.
_properties = {"num_aicore": 1, "num_vectorcore": 1}
_driver = SimpleNamespace(
    is_active=lambda: True, utils=SimpleNamespace(get_device_properties=lambda device: _properties)
)
absent.install(
    __name__,
    {
        "triton.backends": {"backends": {"ascend": SimpleNamespace(driver=_driver)}},
        "triton.runtime": {"driver": SimpleNamespace(active=_driver), "JITFunction": JITFunction},
        "triton.runtime.jit": {"JITFunction": JITFunction},
        "triton.experimental.gluon": {"jit": jit},
    },
)

from . import runtime  # noqa: E402, F401

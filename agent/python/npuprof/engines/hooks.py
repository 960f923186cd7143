"""Wraps an engine's functions as its adapter's tables say, and never lets a failure reach it.

A handler takes the arguments of the call that it watches. A plain function runs before that call.
A generator runs up to its one `yield`, which gives it the call's result, and then on to its end;
if the call raises, the generator is closed there instead. That is too slow for a handler that runs
in every step. Such a one returns a function, which is called with the result, or with nothing if
the call raises.

install() wraps classes and modules; its handlers for methods get the engine's `self`. attach()
wraps one object, whatever subclass it is of; its handlers get a recorder in that place.
"""

from __future__ import annotations

import functools
import re
import sys
import weakref
from collections.abc import Callable, Generator, Iterable
from types import MethodType, ModuleType
from typing import Any, NamedTuple

from .. import _agent
from .._task_queue import is_launch_failure
from . import imports
from .process import warn

Around = Generator[None, Any, None]
Function = Callable[..., Any]
Afterwards = Callable[..., None]
Version = tuple[int, ...]

NEWEST: Version = (sys.maxsize,)


class Hook(NamedTuple):
    """One function of an engine, and what to do when it is called."""

    target: str  # "module:function" or "module:Class.method"
    handler: Function
    reads: tuple[str, ...] = ()  # "module:Class.attribute", for each that the handler relies on
    since: str | None = None  # the first release that it fits
    before: str | None = None  # the first that it no longer fits
    always: bool = False  # the handler runs even while no window is open
    while_off: Function | None = None  # gets the result in its stead then; for attach() only
    replaces: bool = False  # the handler is given the original first, and calls it or not

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def name(self) -> str:
        return self.target.partition(":")[2]

    def fits(self, version: Version) -> bool:
        is_old = self.since is not None and version < parse_version(self.since)
        is_new = self.before is not None and version >= parse_version(self.before)
        return not is_old and not is_new


_versions: dict[str, Version] = {}  # by top-level package
_attached: weakref.WeakSet[Any] = weakref.WeakSet()


def attributes(owner: str, names: str) -> tuple[str, ...]:
    """Entries for Hook.reads: the space-separated names of "module:Class"."""
    return tuple(f"{owner}.{name}" for name in names.split())


def parse_version(text: str) -> Version:
    """A release's numbers. A build without tags, such as 0.1.dev7, counts as the newest."""
    match = re.match(r"(\d+)\.(\d+)\.(\d+)", text)
    numbers = tuple(map(int, match.groups())) if match else (0, 0, 0)
    return numbers if any(numbers) else NEWEST


def install(package: str, version: str | None, table: Iterable[Hook]) -> None:
    """Wrap the functions that fit this version, each once its module is imported.

    None is the version that was given before, or else the newest.
    """
    _versions[package] = parse_version(version) if version else _versions.get(package, NEWEST)
    for hook in _fitting(table):
        try:
            if not imports.exists(hook.module):
                raise ModuleNotFoundError(f"there is no module {hook.module}")
            imports.when_imported(hook.module, functools.partial(_wrap_in_module, hook))
        except Exception as error:
            _report(hook, "does not fit", error)


def attach(target: object, table: Iterable[Hook], recorder: object) -> None:
    """Wrap an object's methods, for handlers that are methods of the recorder's class."""
    for hook in _fitting(table):
        try:
            name = hook.name.rpartition(".")[2]
            while_off = hook.while_off and MethodType(hook.while_off, recorder)
            bound = hook._replace(handler=MethodType(hook.handler, recorder), while_off=while_off)
            wrapper = _wrap(bound, getattr(target, name))
            setattr(target, name, wrapper)
            _attached.add(wrapper)
        except Exception as error:
            _report(hook, "does not fit", error)


def detach_all() -> None:
    """Each wrapper stays where it is and calls only the original: others may have wrapped it."""
    for wrapper in _attached:
        wrapper.__setstate__((wrapper.__wrapped__, (), {}, vars(wrapper)))
    _attached.clear()


def span(name: str) -> Generator[None, Any, Any]:
    """A span around the call. It nests, so the daemon can see it open in a stalled rank."""
    _agent.span_begin(name)
    try:
        return (yield)
    finally:
        _agent.span_end()


def _fitting(table: Iterable[Hook]) -> list[Hook]:
    return [hook for hook in table if hook.fits(_versions[hook.module.partition(".")[0]])]


def _wrap_in_module(hook: Hook, module: ModuleType) -> None:
    class_name, _, name = hook.name.rpartition(".")
    try:
        owner = _defining_class(module, class_name) if class_name else module
        original = getattr(owner, name)
        call = _wrap(hook, original)

        @functools.wraps(original)
        def function(*args: Any, **kwargs: Any) -> Any:  # only a real one becomes a method
            return call(*args, **kwargs)

        setattr(owner, name, function)
    except Exception as error:
        _report(hook, "does not fit", error)


def _defining_class(module: ModuleType, name: str) -> type:
    """vllm-ascend rebinds some names to its subclasses, which its other subclasses bypass."""
    bound: type = getattr(module, name)
    bases = (c for c in bound.__mro__ if (c.__module__, c.__name__) == (module.__name__, name))
    return next(bases, bound)


def _wrap(hook: Hook, original: Function) -> Function:
    call: Function = functools.partial(hook.handler, original)
    if not hook.replaces:
        report = functools.partial(_report, hook, "failed")
        hooked = _agent.hooked(original, hook.handler, hook.while_off, report, hook.always)
        call = functools.partial(hooked)  # which, unlike a built-in, takes attributes
    return functools.update_wrapper(call, original)


def _report(hook: Hook, problem: str, error: Exception) -> None:
    if is_launch_failure(error):
        raise error
    # The text of other errors may quote a value, and a value may be a prompt.
    is_safe = isinstance(error, (AttributeError, ImportError, TypeError, OSError))
    cause = type(error).__name__ + (f": {error}" if is_safe else "")
    warn(
        f"hook.{hook.name}",
        f"the hook on {hook.target} {problem} ({cause}), so what it records is missing; "
        "a newer npuprof may know this release of the engine",
    )

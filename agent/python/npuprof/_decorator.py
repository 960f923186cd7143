"""span(name) as a decorator."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ._agent import span


def decorate(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Give each call a span of its own, from its start to its result."""
    if not callable(function):
        raise TypeError(f"span({name!r}) decorates functions, not {type(function).__name__}")
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"a call to a generator runs none of it: put `with span({name!r})` inside")

    def timed(*args: Any, **kwargs: Any) -> Any:
        with span(name):
            return function(*args, **kwargs)

    async def timed_coroutine(*args: Any, **kwargs: Any) -> Any:
        with span(name):
            return await function(*args, **kwargs)

    is_async = inspect.iscoroutinefunction(function)
    return functools.wraps(function)(timed_coroutine if is_async else timed)

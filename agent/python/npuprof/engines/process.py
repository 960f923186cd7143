"""Tells the daemon what this process is, and what went wrong in it."""

from __future__ import annotations

import functools
import gc
import importlib.metadata
import json
import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import npuprof
from npuprof._agent import redact

from . import imports

ROLES = ("front", "scheduler", "worker")

logger = logging.getLogger("npuprof")

_instance = "unnamed"
_roles: set[str] = set()
_warned: set[str] = set()
_gc_start_ns = 0
_compile_start_ns = 0


def warn(name: str, message: str) -> None:
    """Put a message in the receipt of every session, and once in the engine's log."""
    if name not in _warned:
        _warned.add(name)
        message = redact(message.encode(errors="replace").decode())
        npuprof.describe(f"warning.{name}", message)
        logger.warning("npuprof: %s", message)


def entry_point(engine: str) -> Callable[[Callable[[], None]], Callable[[], None]]:
    """For an adapter's register(): it runs once, and cannot stop the engine with an exception."""

    def decorate(register: Callable[[], None]) -> Callable[[], None]:
        has_run = False

        @functools.wraps(register)
        def register_once() -> None:
            global _instance
            nonlocal has_run
            if has_run:
                return
            has_run = True
            _instance = engine.lower()  # until it joins
            try:
                register()
            except Exception as error:
                warn("plugin", f"the {engine} plug-in did not load in full ({error!r})")

        return register_once

    return decorate


def instance() -> str:
    """The name that the daemon knows this process's instance by."""
    name = os.environ.get("NPUPROF_INSTANCE") or _instance
    return redact(name.encode(errors="replace").decode())


def join(role: str, instance: str, instance_id: str, rank: int | None = None) -> None:
    """Connect as one of ROLES. One process may take several."""
    global _instance
    _instance = instance
    _roles.add(role)
    roles = "+".join(name for name in ROLES if name in _roles)
    try:
        npuprof.open(instance, roles, rank, instance_id=instance_id)
    except OSError as error:
        warn("agent", f"cannot start ({error.strerror}): check NPUPROF_SOCKET and the file limit")
    if _time_collection not in gc.callbacks:
        gc.callbacks.append(_time_collection)
        imports.when_imported("torch._dynamo.callback", _watch_compiler)


def has_role(role: str) -> bool:
    return role in _roles


def describe(facts: Mapping[str, object], prefix: str = "") -> None:
    """State the facts that are known, that is, not None."""
    for key, value in facts.items():
        if isinstance(value, (bool, list, tuple, dict)):
            value = json.dumps(value)
        if value is not None:
            npuprof.describe(prefix + key, value)


def lookup(root: object, paths: str) -> Any:
    """The value at the first of the space-separated dotted paths that has one, or None."""
    for path in paths.split():
        value = root
        for name in path.split("."):
            value = getattr(value, name, None)
        if value is not None:
            return value
    return None


def physical_device(index: int, nodes: Path = Path("/dev")) -> int | None:
    """The host's id of torch's npu:INDEX, where this process can work it out.

    The runtime numbers the device nodes that it is given from 0, and the variable picks from those.
    A node's minor number is the host's id, under whatever name the node is mounted.
    """
    paths = (path for path in nodes.iterdir() if re.fullmatch(r"davinci\d+", path.name))
    ids = sorted({os.minor(path.stat().st_rdev) for path in paths if path.is_char_device()})
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    try:
        logical = int(visible.split(",")[index]) if visible else index
        return ids[logical] if logical >= 0 else None
    except (IndexError, ValueError):
        return None


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _time_collection(phase: str, info: dict[str, int]) -> None:
    global _gc_start_ns
    if phase == "start":
        _gc_start_ns = npuprof.now() if npuprof.enabled() else 0
    elif _gc_start_ns:
        npuprof.span_record("gc", _gc_start_ns, None, {"generation": info["generation"]})


def _watch_compiler(module: Any) -> None:
    """torch.compile calls these around each compilation, the late ones for new shapes too."""
    try:
        if _begin_compiling not in module.callback_handler.start_callbacks:
            module.on_compile_start(_begin_compiling)
            module.on_compile_end(_end_compiling)
    except Exception as error:
        warn("compile", f"graph compilation is not recorded with this PyTorch ({error!r})")


def _begin_compiling(*args: Any) -> None:
    global _compile_start_ns
    _compile_start_ns = npuprof.now()


def _end_compiling(*args: Any) -> None:
    if _roles and _compile_start_ns:
        npuprof.span_record("compile", _compile_start_ns)


def _forget_roles() -> None:
    """A forked child is no part of the engine until a hook shows that it is."""
    _roles.clear()
    if _time_collection in gc.callbacks:
        gc.callbacks.remove(_time_collection)


os.register_at_fork(after_in_child=_forget_roles)


def note_delivery(request_id: str) -> None:
    """The API server has a request's last token, which may be long after the scheduler made it."""
    now_ns = npuprof.now()
    npuprof.span_record("deliver", now_ns, now_ns, {"request": request_id})

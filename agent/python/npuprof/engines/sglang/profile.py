"""SGLANG_SERVICE_PROFILER_DIR: the engine's own start and stop drive the daemon."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from .. import asgi, windows
from ..hooks import Function, Hook

VARIABLE = "SGLANG_SERVICE_PROFILER_DIR"


def folder() -> Path | None:
    """Where sessions go, if the variable is set."""
    name = os.environ.get(VARIABLE)
    return Path(os.path.expanduser(name)) if name else None


def add_routes(app: asgi.App) -> asgi.App:
    target = folder()
    return _Routes(app, target) if target else app


def _wants_own_profiler() -> bool:
    """SGLang's routes always have torch's profiler behind them, which distorts what we time."""
    return bool(os.environ.get("SGLANG_TORCH_PROFILER_DIR"))


def _translate(fields: dict[str, Any]) -> dict[str, Any]:
    """To SGLang a 0, a false and an empty value mean "not given". To us a rate of 0 is a rate."""
    given = {
        name: value
        for name, value in fields.items()
        if (value and value != "0") or name.endswith("_hz")
    }
    if "profile_prefix" in given:
        given.setdefault("name", given.pop("profile_prefix"))
    return given


class _Routes(asgi.ProfileRoutes):
    METHODS = ("GET", "POST")

    def translate(self, fields: dict[str, Any]) -> dict[str, Any]:
        return _translate(fields)

    async def _chain(self, scope: asgi.Message, body: bytes) -> int:
        return await super()._chain(scope, body) if _wants_own_profiler() else 404


def _start_profile(original: Function, engine: Any, *args: Any, **kwargs: Any) -> None:
    if _wants_own_profiler():
        original(engine, *args, **kwargs)
    windows.ask(folder(), lambda target: windows.start(target, _translate(kwargs)))


def _stop_profile(original: Function, engine: Any, *args: Any, **kwargs: Any) -> None:
    windows.ask(folder(), windows.stop)
    if _wants_own_profiler():
        original(engine, *args, **kwargs)


_ENGINE = "sglang.srt.entrypoints.engine:Engine"

ANCHORS = (
    Hook(f"{_ENGINE}.start_profile", _start_profile, replaces=True),
    Hook(f"{_ENGINE}.stop_profile", _stop_profile, replaces=True),
)
ATTACHED = ()

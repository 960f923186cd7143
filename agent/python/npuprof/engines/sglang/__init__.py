"""The SGLang plug-in.

SGLang's main process holds the HTTP server and the TokenizerManager: the front. Every rank is a
spawned process with a Scheduler and its part of the model. register() runs in each and wraps
constructors: the one that then runs shows the process's role, and attaches the other hooks.
"""

from __future__ import annotations

import os

from .. import hooks, imports, process
from . import front, profile, rank, scheduler
from .releases import FIRST, LAST_WITHOUT_PLUGINS

_PARTS = (front, profile, rank, scheduler)

HOOKS = tuple(hook for part in _PARTS for hook in (*part.ANCHORS, *part.ATTACHED))


@process.entry_point("SGLang")
def register() -> None:
    """The entry point in sglang.srt.plugins."""
    from sglang.version import __version__

    version = os.environ.get("NPUPROF_SGLANG_VERSION") or __version__
    process.describe({"engine": "sglang", "engine_version": version})
    _install(version)


def register_early() -> None:
    """For startup/sitecustomize.py. A release that loads plug-ins decides for itself."""
    if not _loads_plugins():
        register()


def _loads_plugins() -> bool:
    return imports.exists("sglang.srt.plugins")


def _install(version: str) -> None:
    if hooks.parse_version(version) == hooks.NEWEST and not _loads_plugins():
        version = LAST_WITHOUT_PLUGINS  # a build without tags, and not of the newest source
    if hooks.parse_version(version) < hooks.parse_version(FIRST):
        process.warn("version", f"SGLang is recorded from {FIRST}, and this is {version}")
        return
    parts = [part for part in _PARTS if part is not profile or profile.folder()]
    hooks.install("sglang", version, [hook for part in parts for hook in part.ANCHORS])

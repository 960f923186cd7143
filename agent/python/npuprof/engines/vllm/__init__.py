"""The vLLM plug-in.

vLLM calls register() in each of its processes, and says nothing of which one it is. So this only
wraps constructors, the anchors: the one that then runs shows the process's role, connects the
agent, and attaches the other hooks to the object that it made.
"""

from __future__ import annotations

import os

from .. import hooks, imports, process
from . import front, identity, profile, v0, v1, worker

_PARTS = (front, identity, profile, v0, v1, worker)

HOOKS = tuple(hook for part in _PARTS for hook in (*part.ANCHORS, *part.ATTACHED))


@process.entry_point("vLLM")
def register() -> None:
    """The entry point in vllm.general_plugins."""
    import vllm

    # vllm-ascend has users of untagged builds set this.
    version = os.environ.get("VLLM_VERSION") or vllm.__version__
    process.describe({"engine": "vllm", "engine_version": version})
    anchors = [hook for part in _PARTS if part is not profile for hook in part.ANCHORS]
    hooks.install("vllm", version, anchors)
    has_anchor = imports.exists(v1.ASCEND_ANCHOR.module)
    hooks.install("vllm_ascend", version, [v1.ASCEND_ANCHOR] if has_anchor else [])
    if profile.folder():
        hooks.install("vllm", version, profile.ANCHORS)
        profile.declare_variable()

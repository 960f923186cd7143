"""Sets the stack sampler up, once it has shown that it reads this interpreter rightly."""

from __future__ import annotations

import glob
import os
import platform
import sys
import threading
import types
from collections.abc import Iterator

from . import _agent

_ENGINE_PACKAGES = ("vllm", "vllm_ascend", "sglang", "sgl_kernel", "sgl_kernel_npu")
_TRIAL_DEPTH = 3  # of the frames that _trial() knows

_first_call = threading.Lock()  # never released


def prepare() -> None:
    """For open(). The calling thread is sampled from now on."""
    _agent.sample_thread(None)
    _describe_folders()
    if _first_call.acquire(blocking=False):
        problem = _find_problem()
        if problem:
            _agent.describe("warning.stacks", f"stacks are not sampled: {problem}")
        else:
            _agent.stacks_enable(round(sys.getswitchinterval() * 1e6))


def _find_problem() -> str | None:
    name = f"{platform.python_implementation()} {platform.python_version()}"
    try:
        read, true = next(_trial())
    except OSError as error:
        return f"the sampler cannot start ({error.strerror})"
    if read is None:
        return f"this npuprof does not know {name}; upgrade it"
    if [(function, line) for function, _, line in read[:_TRIAL_DEPTH]] != true:
        return f"the frames of this build of {name} cannot be read"
    return None


def _trial() -> Iterator[tuple[list[tuple[str, str, int]] | None, list[tuple[str, int]]]]:
    """This stack by the sampler and by Python. A generator has both kinds of frame in it."""
    yield _agent.stacks_try(sys.version_info[1], types.CodeType), _true_frames()


def _true_frames() -> list[tuple[str, int]]:
    frames = []
    for depth in range(1, _TRIAL_DEPTH + 1):
        frame = sys._getframe(depth)
        name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        frames.append((name, frame.f_lineno))
    return frames


def _has_installed_packages(folder: str) -> bool:
    """As site-packages has, and a folder that `pip install --target` has filled."""
    return any(glob.iglob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")))


def _describe_folders() -> None:
    """By these, analysis tells the engine's code from a library's and from the user's own."""
    vllm_platform = getattr(sys.modules.get("vllm.platforms"), "_current_platform", None)
    packages = {*_ENGINE_PACKAGES, type(vllm_platform).__module__.partition(".")[0]}
    engines = (getattr(sys.modules.get(name), "__path__", ()) for name in sorted(packages))
    folders = {
        "stdlib": [os.path.dirname(threading.__file__)],
        "site_packages": [path for path in map(str, sys.path) if _has_installed_packages(path)],
        "engine": [path for paths in engines for path in paths],
        "agent": [os.path.dirname(__file__)],
    }
    for kind, paths in folders.items():
        _agent.describe(f"python.{kind}", os.fsencode(":".join(paths)).decode(errors="replace"))

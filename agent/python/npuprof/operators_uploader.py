"""A worker's child: has the vendor's parser read a raw profile, and hands the files to the daemon.

They go as open descriptors over the agents' socket, so the daemon needs no way into the container.
Workers that outlive an upgrade start it too, so a new name or argument is a break for them.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _agent
from .operators_profilers import PYTORCH_TRACE

HEARTBEAT_S = 1.0
ATTEMPTS = 10
MESSAGE_MAX = 400

_RESULTS = (
    "kernel_details.csv",
    "trace_view.json",
    "step_trace_time.csv",
    "communication.json",
    "communication_matrix.json",
    "memory_record.csv",
    "npu_module_mem.csv",
)
_PARSER = """
import contextlib, os, sys
os.nice(10)
with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
    score.write("1000")
from torch_npu.profiler.profiler import analyse
analyse(sys.argv[1])
"""


class UndeliverableError(Exception):
    """The daemon cannot be reached, or wants no more of this order."""


class NoProfileError(Exception):
    """Why there is nothing to deliver."""


def report(
    progress: Mapping[str, Any], state: str, fd: int = -1, attempts: int = ATTEMPTS, **fields: str
) -> None:
    """Tell the daemon how an order stands."""
    texts = {name: text.encode(errors="replace")[:MESSAGE_MAX] for name, text in fields.items()}
    fields = {name: text.decode(errors="ignore").replace("\0", "") for name, text in texts.items()}
    for attempt in range(attempts):
        time.sleep(HEARTBEAT_S if attempt else 0)
        with contextlib.suppress(OSError):
            status = _agent.operator_report(json.dumps({**progress, **fields, "state": state}), fd)
            if status[0] == 200:
                return
            if status[0] != 503:
                break
    raise UndeliverableError


def send(progress: Mapping[str, Any], folder: str) -> subprocess.Popen[bytes]:
    """Start an uploader, which deletes the folder when it is done."""
    return subprocess.Popen(
        [sys.executable, "-m", __name__, folder, json.dumps(progress)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        close_fds=False,  # so that Python need not fork a process the size of a model
    )


def _parse(raw: Path, log_path: Path, progress: Mapping[str, Any]) -> None:
    with log_path.open("wb") as log:
        command = [sys.executable, "-c", _PARSER, str(raw)]
        parser = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        while parser.returncode is None:
            report(progress, "parsing")
            with contextlib.suppress(subprocess.TimeoutExpired):
                parser.wait(HEARTBEAT_S)
    finally:
        if parser.returncode is None:
            os.killpg(parser.pid, signal.SIGKILL)
            parser.wait()


def _complaint(log_path: Path) -> str:
    lines = log_path.read_text(errors="replace").strip().splitlines() or ["it printed nothing"]
    line = next((line for line in lines if "[ERROR]" in line), lines[-1])
    return line.rpartition("profiler.py: ")[2]  # without its spinner, time and pid


def _is_parsed(output: Path) -> bool:
    """The trace is begun with Python's events, and closed only once msprof has given the rest."""
    if (output / "kernel_details.csv").exists():
        return True
    with contextlib.suppress(OSError), (output / "trace_view.json").open("rb") as trace:
        trace.seek(-1, os.SEEK_END)
        return trace.read() == b"]"
    return False


def _gather(folder: Path, progress: Mapping[str, Any]) -> list[Path]:
    """torch_npu swallows its errors, so only the files tell whether it worked."""
    if (folder / PYTORCH_TRACE).exists():
        return [folder / PYTORCH_TRACE]
    raw = next(folder.glob("*_ascend_pt"), None)
    if not raw:
        raise NoProfileError("the profiler wrote nothing; the engine's log may say why")
    if not any(raw.glob("PROF_*")):
        raise NoProfileError(
            "CANN's profiler did not start, as when another collector holds the device; "
            "the engine's log may say why"
        )

    output = raw / "ASCEND_PROFILER_OUTPUT"
    _parse(raw, folder / "parser.log", progress)
    if not _is_parsed(output):
        hint = "" if shutil.which("msprof") else ", and msprof is not on the worker's PATH"
        raise NoProfileError(
            f"torch_npu's parser failed{hint}: {_complaint(folder / 'parser.log')}"
        )
    results = [output / name for name in _RESULTS if (output / name).exists()]
    return [*raw.glob("profiler_*.json"), *results]


def _deliver(folder: Path, progress: Mapping[str, Any]) -> None:
    try:
        for path in _gather(folder, progress):
            with path.open("rb") as file:
                report(progress, "parsing", file.fileno(), file=path.name)
    except (NoProfileError, OSError) as error:
        report(progress, "failed", message=str(error))
    else:
        report(progress, "delivered")


def _main(folder: str, progress: str) -> None:
    for fd in map(int, os.listdir("/proc/self/fd")):  # the worker's, its device's among them
        if fd > 2:
            with contextlib.suppress(OSError):
                os.close(fd)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(UndeliverableError):
            _deliver(Path(folder), json.loads(progress))
    except KeyboardInterrupt:
        sys.exit(1)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])

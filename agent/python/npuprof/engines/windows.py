"""An engine's own start and stop, as windows on its instance. These wait for the daemon."""

from __future__ import annotations

import errno
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import npuprof

from .process import instance, logger

# Only these leave the process: load testers post whole prompts to /start_profile. They are all of
# the daemon's but `instances`, since an engine's window is on its own instance.
PARAMETERS = (
    "aic_metrics",
    "before",
    "delay",
    "duration",
    "host_usage_hz",
    "labels",
    "level",
    "memory",
    "name",
    "npu_memory_hz",
    "num_steps",
    "ranks",
    "sample_hz",
    "shapes",
    "stack_hz",
    "stacks",
    "start_step",
    "worker_spans",
)


class Answer(NamedTuple):
    status: int
    body: dict[str, Any]

    def add_warning(self, message: str) -> None:
        self.body.setdefault("warnings", []).append(message)


def refusal(status: int, code: str, message: str) -> Answer:
    return Answer(status, {"error": {"code": code, "message": message}})


def start(folder: Path, fields: Mapping[str, object]) -> Answer:
    """Open a window whose session will go to folder. Fields that are no PARAMETERS are named."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return refusal(500, "output_folder", f"cannot write to {folder}: {error.strerror}")

    given = {name: value for name, value in fields.items() if value is not None}
    try:
        reply = npuprof.window_open(**{n: v for n, v in given.items() if n in PARAMETERS})
    except OSError as error:
        return _unreachable(error)

    answer = Answer(reply.http_status, reply.json)
    ignored = [name[:40] for name in given if name not in PARAMETERS]
    if ignored and answer.status == 200:
        answer.add_warning(f"these fields of the body were ignored: {', '.join(ignored[:20])}")
    return answer


def stop(folder: Path) -> Answer:
    """Close the window, and copy its session to a new folder below folder."""
    try:
        reply = npuprof.window_close()
    except OSError as error:
        return _unreachable(error)
    if reply.session_file is None:
        return Answer(reply.http_status, reply.json)

    session_id = reply.json["session"]["id"]
    path = folder.absolute() / _file_name(f"{instance()}-{session_id}") / "session.db"
    try:
        with reply.session_file:
            _copy(reply.session_file, path)
    except OSError as error:
        message = (
            f"cannot write {path}: {error.strerror}; "
            f"npuprofd still has the session: npuprof show {session_id}"
        )
        return refusal(500, "output_folder", message)
    return Answer(reply.http_status, {**reply.json, "saved_to": str(path)})


def ask(folder: Path | None, question: Callable[[Path], Answer]) -> None:
    """For an offline engine's methods, which have no result and must not end the job: only logs."""
    if not folder:
        return
    try:
        status, body = question(folder)
        if status != 200:
            logger.warning("npuprof: %s", body["error"]["message"])
        elif early_end := body.get("receipt", {}).get("ended_early"):
            logger.warning("npuprof: %s", early_end)
    except Exception:
        logger.exception("npuprof: the daemon's answer was not understood")


def socket_path() -> str:
    return os.environ.get("NPUPROF_SOCKET") or "/run/npuprof/agent.sock"


def _unreachable(error: OSError) -> Answer:
    if isinstance(error, TimeoutError):
        return refusal(504, "daemon_timeout", "npuprofd did not answer: see `npuprof status`")
    if error.errno == errno.E2BIG:
        return refusal(413, "too_large", "the name and labels are too long")
    message = (
        f"cannot reach npuprofd at {socket_path()} ({error.strerror}). Start it on the host with "
        "`systemctl start npuprofd`, or run `npuprofd`. A container needs the socket's folder "
        "mounted; NPUPROF_SOCKET names another path"
    )
    return refusal(503, "no_daemon", message)


def _file_name(text: str) -> str:
    """A model's name is often its path. The end is kept, since it holds the session's id."""
    return re.sub(r"[^\w.-]+", "_", text)[-60:].lstrip("_.-")


def _copy(source: BinaryIO, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            source.seek(0)
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

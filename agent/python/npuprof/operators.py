"""The operator tier in a worker: runs the profiler for a few steps, when a window asks for it.

A profiler's state belongs to the thread that started it, so all that touches one runs on the
model's thread. Starting or stopping it synchronises the device, which hangs a model whose graph
is waiting for the host. So it happens only where the engine is known to be between steps: where it
says so, or where its stack shows that it waits for work. A watcher thread talks to the daemon, and
ends such a wait with a signal, whose handler stops the profiler.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import _agent, operators_uploader
from ._task_queue import is_launch_failure
from .operators_profilers import Profiler, RefusalError, choose_profiler

WAKE_SIGNAL = signal.SIGURG  # ignored by default, so a late one does no harm
WATCH_INTERVAL_S = 0.25
UNDELIVERED_MAX = 4

_latest: _Run | None = None
_undelivered: set[_Run] = set()  # while it is empty, the adapters mark no steps without an order
_is_waiting: Callable[[FrameType], bool] | None = None


def offer(is_waiting: Callable[[FrameType], bool] | None = None) -> None:
    """Tell the daemon that this process marks its steps.

    is_waiting is for an engine that blocks while it has no work. It gets the innermost frame of the
    model's thread, and is true only if that thread is in such a wait.
    """
    global _is_waiting
    _is_waiting = is_waiting
    _agent.describe("takes_operator_orders", "1")


def begin_step() -> None:
    """The last step is over, and the next is about to run. The profiler may stop or start."""
    global _latest
    between_steps()
    order = _agent.operator_order()
    if order and not (_latest and (_latest.order_text == order or _latest.profiler)):
        _latest = _Run(order)
        _latest.start()
    if _latest and _latest.profiler:
        _latest.steps += 1
        _latest.is_in_step = True


def continue_step() -> None:
    """The step goes on in a later call, so a wait for that call is not between steps."""
    if _latest:
        _latest.is_in_step = True


def between_steps() -> None:
    """The host has launched all of the last step, and none of the next. The profiler may stop."""
    if _latest and _latest.profiler:
        _latest.is_in_step = False
        if _latest.is_due():
            _latest.stop()


def _describe(error: Exception) -> str:
    if isinstance(error, RefusalError):
        return str(error)
    return f"the profiler failed ({type(error).__name__}: {error})"


class _Run:
    """One order, from the profiler's start until the uploader has gone."""

    def __init__(self, order_text: str) -> None:
        self.order_text, self.order = order_text, json.loads(order_text)
        self.thread = threading.get_ident()
        self.profiler: Profiler | None = None  # while it is on
        self.uploader: subprocess.Popen[bytes] | None = None
        self.folder = self.failure = ""
        self.steps = self.pause_ns = self.started_ns = 0
        self.is_in_step = self.can_be_woken = self.is_over = False
        self.is_announced, self.has_news = threading.Event(), threading.Event()

    def start(self) -> None:
        began_ns = _agent.now()
        threading.Thread(target=self._watch, name="npuprof-operators", daemon=True).start()
        self.is_announced.wait(WATCH_INTERVAL_S)  # the profiler may keep the GIL for seconds
        try:
            self.profiler = self._start_profiler()
            self._listen_for_wake()
        except Exception as error:
            self._fail(error)
        finally:
            self.started_ns = self._note_pause("operator_profiler_start", began_ns)
            self.is_over = not self.profiler
            self.has_news.set()

    def is_due(self) -> bool:
        return bool(
            self.steps >= self.order["steps"]
            or _agent.now() - self.started_ns >= self.order["seconds"] * 1e9
            or _agent.operator_order() != self.order_text
        )

    def stop(self) -> None:
        if threading.get_ident() != self.thread:
            return
        profiler, self.profiler = self.profiler, None
        if not profiler:
            return
        began_ns = _agent.now()
        try:
            self._stop_listening()
            profiler.stop()
            self._note_pause("operator_profiler_stop", began_ns)
            self.uploader = operators_uploader.send(self._progress(), self.folder)
        except Exception as error:
            self._fail(error)
        finally:
            self.is_over = True
            self.has_news.set()

    def _fail(self, error: Exception) -> None:
        self.failure = _describe(error)
        if is_launch_failure(error):
            raise error

    def _start_profiler(self) -> Profiler:
        if len(_undelivered) >= UNDELIVERED_MAX:
            raise RefusalError(f"{UNDELIVERED_MAX} earlier captures are still being parsed")
        profiler = choose_profiler()
        _undelivered.add(self)
        self.folder = tempfile.mkdtemp(prefix="npuprof-operators-")
        profiler.start(self.order, self.folder, make_way=self.stop)
        return profiler

    def _note_pause(self, name: str, began_ns: int) -> int:
        now_ns = _agent.now()
        self.pause_ns += now_ns - began_ns
        _agent.span_record(name, began_ns, now_ns, {})
        return now_ns

    def _progress(self) -> dict[str, Any]:
        return {"ticket": self.order["ticket"], "steps": self.steps, "pause_ns": self.pause_ns}

    def _listen_for_wake(self) -> None:
        is_main = self.thread == threading.main_thread().ident
        if _is_waiting and is_main and signal.getsignal(WAKE_SIGNAL) == signal.SIG_DFL:
            signal.signal(WAKE_SIGNAL, self._on_wake)
            self.can_be_woken = True

    def _stop_listening(self) -> None:
        self.can_be_woken = False
        if signal.getsignal(WAKE_SIGNAL) == self._on_wake:
            signal.signal(WAKE_SIGNAL, signal.SIG_DFL)

    def _can_stop_at(self, frame: FrameType | None) -> bool:
        if not self.steps or self.is_in_step or not self.is_due():
            return False
        return bool(frame and _is_waiting and _is_waiting(frame))

    def _on_wake(self, number: int, frame: FrameType | None) -> None:
        if self._can_stop_at(frame):  # the wait may have ended since the watcher looked
            self.stop()

    def _watch(self) -> None:
        try:
            self._watch_profiler()
            if self.uploader and (status := self.uploader.wait()):
                self.failure = f"the process that delivers the profile ended with status {status}"
            if self.failure:
                operators_uploader.report(self._progress(), "failed", message=self.failure)
        except operators_uploader.UndeliverableError:
            pass  # the daemon has given up on this order, or is gone
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)
            _undelivered.discard(self)

    def _watch_profiler(self) -> None:
        while True:
            self.has_news.clear()
            is_over = self.is_over
            with contextlib.suppress(operators_uploader.UndeliverableError):
                operators_uploader.report(self._progress(), "profiling", attempts=1)
            self.is_announced.set()
            if is_over:
                return
            self.has_news.wait(WATCH_INTERVAL_S)
            if self.can_be_woken and self._can_stop_at(sys._current_frames().get(self.thread)):
                signal.pthread_kill(self.thread, WAKE_SIGNAL)


def _stop_at_exit() -> None:
    if _latest:
        _latest.stop()


def _forget() -> None:
    global _latest
    _latest = None
    _undelivered.clear()


atexit.register(_stop_at_exit)
os.register_at_fork(after_in_child=_forget)

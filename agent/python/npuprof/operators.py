"""The operator tier in a worker: runs the profiler for a few steps, when a window asks for it.

A profiler's state belongs to the thread that started it, so all that touches one runs on the
model's thread, at the edge of a step. A watcher thread talks to the daemon. If the worker falls
idle with the profiler on, the watcher wakes it with a signal, whose handler stops the profiler.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Generator
from typing import Any

from . import _agent, operators_courier
from .operators_profilers import Profiler, RefusalError, choose_profiler

WAKE_SIGNAL = signal.SIGURG  # ignored by default, so a late one does no harm
IDLE_NS = 500_000_000
WATCH_INTERVAL_S = 0.25
UNDELIVERED_MAX = 4

_latest: _Run | None = None
_undelivered: set[_Run] = set()


def offer() -> None:
    """Tell the daemon that this process wraps its steps in step()."""
    _agent.describe("takes_operator_orders", "1")


def step(name: str) -> Generator[None, Any, None]:
    """A span around a step of the model. The profiler starts before one and stops after one."""
    run = _run_for_step()
    _agent.span_begin(name)
    try:
        yield
    finally:
        _agent.span_end()
        if run:
            run.end_step()


def after_unwatched_step(recorder: object = None, result: object = None) -> None:
    """For the steps that run while no window is open."""
    if _latest and _latest.profiler:
        _latest.stop()


def _run_for_step() -> _Run | None:
    global _latest
    order = _agent.operator_order()
    if _latest and _latest.profiler and _latest.is_due():
        _latest.stop()
    if order and not (_latest and (_latest.order_text == order or _latest.profiler)):
        _latest = _Run(order)
        _latest.start()
    if not (_latest and _latest.profiler):
        return None
    _latest.is_in_step = True
    return _latest


def _describe(error: Exception) -> str:
    if isinstance(error, RefusalError):
        return str(error)
    return f"the profiler failed ({type(error).__name__}: {error})"


class _Run:
    """One order, from the profiler's start until the courier has gone."""

    def __init__(self, order_text: str) -> None:
        self.order_text, self.order = order_text, json.loads(order_text)
        self.thread = threading.get_ident()
        self.profiler: Profiler | None = None  # while it is on
        self.courier: subprocess.Popen[bytes] | None = None
        self.folder = self.failure = ""
        self.steps = self.pause_ns = self.started_ns = self.stepped_ns = 0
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
            self.failure = _describe(error)
        self.started_ns = self.stepped_ns = self._note_pause("operator_profiler_start", began_ns)
        self.is_over = not self.profiler
        self.has_news.set()

    def is_due(self) -> bool:
        return bool(
            self.steps >= self.order["steps"]
            or _agent.now() - self.started_ns >= self.order["seconds"] * 1e9
            or _agent.operator_order() != self.order_text
        )

    def end_step(self) -> None:
        self.steps += 1
        self.stepped_ns = _agent.now()
        self.is_in_step = False
        if self.is_due():
            self.stop()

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
            self.courier = operators_courier.send(self._progress(), self.folder)
        except Exception as error:
            self.failure = _describe(error)
        finally:
            self.is_over = True
            self.has_news.set()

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
        if is_main and signal.getsignal(WAKE_SIGNAL) == signal.SIG_DFL:
            signal.signal(WAKE_SIGNAL, self._on_wake)
            self.can_be_woken = True

    def _stop_listening(self) -> None:
        self.can_be_woken = False
        if signal.getsignal(WAKE_SIGNAL) == self._on_wake:
            signal.signal(WAKE_SIGNAL, signal.SIG_DFL)

    def _is_idle_and_due(self) -> bool:
        return not self.is_in_step and _agent.now() - self.stepped_ns >= IDLE_NS and self.is_due()

    def _on_wake(self, *unused: object) -> None:
        if self._is_idle_and_due():
            self.stop()

    def _watch(self) -> None:
        try:
            self._watch_profiler()
            if self.courier and (status := self.courier.wait()):
                self.failure = f"the process that delivers the profile ended with status {status}"
            if self.failure:
                operators_courier.report(self._progress(), "failed", message=self.failure)
        except operators_courier.UndeliverableError:
            pass  # the daemon has given up on this order, or is gone
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)
            _undelivered.discard(self)

    def _watch_profiler(self) -> None:
        while True:
            self.has_news.clear()
            is_over = self.is_over
            with contextlib.suppress(operators_courier.UndeliverableError):
                operators_courier.report(self._progress(), "profiling", attempts=1)
            self.is_announced.set()
            if is_over:
                return
            self.has_news.wait(WATCH_INTERVAL_S)
            if self.can_be_woken and self.started_ns and self._is_idle_and_due():
                signal.pthread_kill(self.thread, WAKE_SIGNAL)


def _forget() -> None:
    global _latest
    _latest = None
    _undelivered.clear()


atexit.register(after_unwatched_step)
os.register_at_fork(after_in_child=_forget)

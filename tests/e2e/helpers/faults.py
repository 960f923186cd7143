"""What the fault tests share: load, a disk that fails, and readings of a process."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

from harness import assert_balanced, wait_until
from harness.support import PATIENCE_S

FULL_SIZE = os.environ.get("NPUPROF_FULL_SIZE") == "1"
SANITIZED = "NPUPROF_TEST_SANITIZER" in os.environ
RECORDER = {"plain": "", "recorder": "recorder = 30s"}  # two ways in which rings are drained
EVENTS_PER_STEP = 5


def size(full, usual):
    return full if FULL_SIZE else usual


def helper(prefix, name):
    path = prefix.parent / "tests/faults" / name
    assert path.exists(), f"{path} is missing: these tests need a prefix made by scripts/build"
    return path


def measured(what, values, unit="s"):
    """Timings are shown with pytest -s, and never asserted."""
    values = sorted(values)
    print(f"\n{what}: median {values[len(values) // 2]:.3f}, most {values[-1]:.3f} {unit}")


def timed(function):
    start = time.monotonic()
    return function(), time.monotonic() - start


class Generator:
    """A process of tests/faults/generator.c."""

    def __init__(self, daemon, instance="model", ring_kib=None, wrapper=()):
        ring = {"NPUPROF_RING_KIB": str(ring_kib)} if ring_kib else {}
        self.process = subprocess.Popen(
            [*wrapper, helper(daemon.prefix, "generator"), instance],
            env={**daemon.env, **ring},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid, self.counts = self.process.pid, None
        self._receive()

    def _receive(self):
        assert select.select([self.process.stdout], [], [], PATIENCE_S)[0], "the generator hangs"
        line = self.process.stdout.readline()
        assert line, f"the generator ended with status {self.process.wait()}"
        self.counts = json.loads(line)
        return self.counts

    def do(self, command, number=0):
        print(command, number, file=self.process.stdin, flush=True)
        return self._receive()

    def serve(self, pause_us=1000):
        """Until "halt". Returns once it is recording."""
        self.do("await", 1)
        before = self.do("serve", pause_us)["events"]
        wait_until(lambda: self.do("report")["events"] > before, "the first step")

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def close(self):
        """Also fails if it crashed, or if a sanitizer complains."""
        if self.process.returncode is None:
            self.process.send_signal(signal.SIGCONT)
            try:
                self.process.communicate(timeout=PATIENCE_S)
            finally:
                self.process.kill()
            assert self.process.returncode == 0


class Disk:
    """Puts a daemon that has yet to be launched on tests/faults/faulty_disk.c."""

    def __init__(self, daemon):
        self.link = daemon.folder / "disk"
        shim = helper(daemon.prefix, "faulty-disk.so")
        daemon.extra_env.update(LD_PRELOAD=str(shim), FAULTY_DISK=str(self.link))

    def turn(self, state):
        self.link.with_suffix(".new").symlink_to(state)
        self.link.with_suffix(".new").rename(self.link)

    @contextlib.contextmanager
    def being(self, state):
        self.turn(state)
        try:
            yield
        finally:
            self.link.unlink()


@contextlib.contextmanager
def frozen(pid):
    def is_stopped():
        threads = Path(f"/proc/{pid}/task").glob("*/stat")
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # one was just ending
            return all(stat.read_text().rpartition(") ")[2][0] == "T" for stat in threads)

    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(is_stopped, "the process to freeze")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def footprint(pid):
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return {
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": int(status["Threads"]),
        "memory_mib": int(status["RssAnon"].split()[0]) / 1024,
    }


def at_rest(daemon):
    """Its least footprint around its chores, which follow a capture by a second."""
    readings = []
    for _ in range(15):
        readings.append(footprint(daemon.process.pid))
        time.sleep(0.1)
    return {key: min(reading[key] for reading in readings) for key in readings[0]}


def assert_no_growth(pid, before, memory_slack_mib=2):
    """The slack is for the allocator, whose leftovers vary by 1.4 MiB. ASan finds small leaks."""
    limits = {**before, "memory_mib": before["memory_mib"] + memory_slack_mib}
    if SANITIZED:  # which holds on to freed memory, and has a leak check of its own
        del limits["memory_mib"]

    def has_shrunk():
        now.update(footprint(pid))
        return all(now[key] <= limit for key, limit in limits.items())

    now = {}
    try:
        wait_until(has_shrunk, "the process to shrink")
    finally:
        print(f"\nfrom {before} to {now}")


def reload(daemon, config=None):
    """Returns what the daemon logged about it."""
    if config is not None:
        daemon.config.write_text(config)
    start = len(daemon.log)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: any(end in daemon.log[start:] for end in ("reloaded", "as it was")))
    return daemon.log[start:]


def receipt_of(summary, pid):
    (process,) = (each for each in summary["receipt"]["processes"] if each["pid"] == pid)
    return process


def warnings_with(summary, *words):
    warnings = summary["receipt"]["warnings"]
    return [warning for warning in warnings if all(word in warning for word in words)]


def sequence_of(daemon, pid, session="latest"):
    """The generator's steps that a session holds, as (number, Unix time in ns)."""
    sql = "SELECT value, time_ns FROM samples WHERE metric = 'sequence' AND pid = ? ORDER BY value"
    return daemon.sql(sql, pid, session=session)


def assert_unbroken(sequence):
    numbers = [number for number, _ in sequence]
    assert numbers and numbers == list(range(int(numbers[0]), int(numbers[-1]) + 1))


def assert_whole(daemon, summary, generator):
    """For a generator that has recorded in this window alone, and has halted before its end."""
    receipt, events = receipt_of(summary, generator.pid), generator.counts["events"]
    assert (receipt["produced"], receipt["stored"], receipt["dropped"]) == (events, events, 0)
    sequence = sequence_of(daemon, generator.pid, summary["session"]["id"])
    assert len(sequence) == events // EVENTS_PER_STEP
    assert_unbroken(sequence)


def assert_sound(daemon, session="latest"):
    """The file passes SQLite's own check, and its receipt adds up."""
    assert daemon.sql("PRAGMA integrity_check", session=session) == [("ok",)]
    summary = daemon.get(f"/sessions/{session}/summary")
    assert_balanced(summary)
    return summary

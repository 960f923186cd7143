"""How long an operator waits for the start and the stop."""

import contextlib
import subprocess
import time
from dataclasses import dataclass
from functools import partial

from harness import assert_balanced, query, wait_until
from lttng import session_daemon
from rig import memory_mib, output, running
from table import Figure, Line, judged, verdict

from .recording import MEMORY_MIB

TOKENS = 500  # of each request, as in feed_serving.c
REQUESTS_AN_HOUR = 3600 * 40 * 256 // TOKENS  # 40 steps a second, of 256 requests each


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def connect(stack, count, *command, env):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    for _ in range(count):
        assert stack.enter_context(running(*command, env=env, **pipes)).stdout.readline()


def start_ms(daemon, agents):
    seconds, reply = timed(daemon.start)
    assert reply["agents"] == agents and not reply["warnings"], reply
    daemon.stop()
    return 1000 * seconds


def lttng_start_ms(lttng):
    """Less the time that its command takes to do nothing."""
    with lttng.session():
        return 1000 * (lttng.command("start") - lttng.command("version"))


def start(rig):
    with contextlib.ExitStack() as stack:
        contenders = {}
        for count in (16, 160):
            daemon = stack.enter_context(rig.daemon())
            connect(stack, count, rig.probe("costs-npuprof"), env=daemon.env)
            daemon.wait_for_agents(count)
            contenders[count] = partial(start_ms, daemon, count)
        lttng = stack.enter_context(session_daemon(rig))
        connect(stack, 16, *lttng.enter, rig.probe("costs-lttng"), env=lttng.env)
        ms = rig.interleave({**contenders, "lttng": partial(lttng_start_ms, lttng)}, rounds=15)
    usual, tenfold, peer = (Figure(values, "ms") for values in ms.values())
    what = "Start, acknowledged by 16 agents"
    yield judged(what, usual, tenfold, 25, 5, peers={"LTTng-UST": peer}, growth=10)


@dataclass
class Capture:
    stop_s: float
    bytes_a_token: float
    recording_mib: float
    stopping_mib: float


def serve(rig, requests, series):
    """The stop comes once the daemon has caught up, as it always has in real time."""
    with rig.daemon() as daemon:
        daemon.start()
        path, pid = daemon.session_path(), daemon.process.pid
        events = int(output(rig.probe("feed-serving"), requests, series, env=daemon.env))
        wait_until(lambda: query(path, "SELECT produced FROM processes") == [(events,)], "the end")
        recording_mib = memory_mib(pid, "VmHWM")
        seconds, summary = timed(daemon.stop)
        assert not assert_balanced(summary)["dropped"], summary["receipt"]
        assert summary["requests"]["finished"] == requests, summary["requests"]
        assert summary["requests"]["output_tokens"] == requests * TOKENS, summary["requests"]
        size = path.stat().st_size / (requests * TOKENS)
        return Capture(seconds, size, recording_mib, memory_mib(pid, "VmHWM"))


def figures(runs, name, unit):
    return [Figure([getattr(run, name) for run in runs[n]], unit) for n in (1, 10)]


def stop(rig):
    requests = rig.pick(10_000, 1000)
    runs = rig.interleave({n: partial(serve, rig, n * requests, 0) for n in (1, 10)}, rounds=2)
    what = f"Stop, durable and with the summary: {requests:,} requests of {TOKENS} tokens"
    yield judged(what, *figures(runs, "stop_s", "s"), 2, 0.3, growth=10)
    yield judged("Size on disk, a generated token", *figures(runs, "bytes_a_token", "B"), 10, 5)


def count_series(rig):
    """Those that a real capture of 8 devices has."""
    with rig.daemon() as daemon:
        daemon.start()
        sql = "SELECT count(DISTINCT device), count(*) FROM series"
        wait_until(lambda: daemon.sql(sql)[0][0] == 8, "samples of each device")
        daemon.stop()
        return daemon.sql(sql)[0][1]


def hour(rig):
    requests, series = REQUESTS_AN_HOUR // rig.pick(1, 60), count_series(rig)
    jobs = {n: partial(serve, rig, n * requests, series) for n in (1, 10)}
    runs = rig.interleave(jobs, rounds=3)
    what = f"Stop after {rig.pick('an hour', 'a minute')}: {requests:,} requests, {series} series"
    yield judged(what, *figures(runs, "stop_s", "s"), 2, growth=10)
    usual, tenfold = figures(runs, "recording_mib", "MiB")
    holds = max(*usual.values, *tenfold.values) <= MEMORY_MIB
    what = "The daemon's peak memory while it records that"
    yield Line(what, f"{MEMORY_MIB} MiB", "", usual, tenfold, verdict(holds))
    yield judged("And with the summary", *figures(runs, "stopping_mib", "MiB"), growth=10)

"""The stack sampler: what it costs the sampled thread, and what its samples take on disk."""

import contextlib
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

from harness import Agent
from paired import PLANTED_PCT, judged_loss, losses, take_turns
from rig import UnavailableError, give_own_core, output, thread_seconds, threads
from table import Figure, Line, judged, verdict

DEFAULT_HZ = 50
MUST_PCT = 0.2
PERIOD_S = 0.06
SIZE_LIMIT_MB = 50

# The speed of a virtual machine wanders by more than is to be measured. So the thread, 80 frames
# deep, times each of many like pieces of work of some 20 µs: what they take beyond the usual one of
# their millisecond was lost, to a pause, an interrupt or a cache line that another core had read.
# A planted loss comes as a sampler's would: one pause in every 20 ms.
WORK = """
    import statistics

    def piece():
        for i in range(400):
            abs(i)

    def lost_share(seconds, planted=0, depth=80):
        if depth:
            return lost_share(seconds, planted, depth - 1)
        times = [time.perf_counter()]
        pause_at = times[0] + 0.01
        while times[-1] < times[0] + seconds:
            if times[-1] > pause_at:
                pause_at += 0.02
                while time.perf_counter() < times[-1] + 0.02 * planted:
                    pass
            piece()
            times.append(time.perf_counter())
        pieces = [after - before for before, after in zip(times, times[1:])]
        runs = (pieces[i : i + 50] for i in range(0, len(pieces), 50))
        return 1 - sum(statistics.median(run) * len(run) for run in runs) / sum(pieces)
"""


@contextlib.contextmanager
def py_spy(pid, options, folder):
    program = shutil.which("py-spy", path=str(Path(sys.executable).parent)) or shutil.which(
        "py-spy"
    )
    if not program:
        raise UnavailableError("py-spy is not installed")
    command = [program, "record", "-p", str(pid), "-r", str(DEFAULT_HZ), "-o", f"{folder}/py-spy"]
    with subprocess.Popen([*command, "-f", "raw", *options], stdout=subprocess.PIPE) as spy:
        if not spy.stdout.readline():
            raise UnavailableError("py-spy may not trace the process; run as root")
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
            spy.communicate()


def cost(rig):
    """Every arm works in a window, and "off" is one without stacks."""
    used = defaultdict(list)

    def period(hz=0, planted_pct=0, spy_options=None):
        spy = contextlib.nullcontext()
        if spy_options is not None:
            spy = py_spy(agent.pid, spy_options, daemon.folder)
        daemon.start(stack_hz=hz)
        with spy:
            agent.run(f"lost_share({2 / DEFAULT_HZ})")  # the first sample allocates
            start, before = time.monotonic(), thread_seconds(sampler)
            lost = agent.run(f"result = lost_share({PERIOD_S}, {planted_pct / 100})")
            used[hz].append(100 * (thread_seconds(sampler) - before) / (time.monotonic() - start))
        daemon.stop()
        daemon.ok("DELETE", "/sessions/latest")
        return 100 * lost

    arms = {"off": period, "on": partial(period, DEFAULT_HZ), "control": period}
    arms["planted"] = partial(period, planted_pct=PLANTED_PCT)
    peers = {"off": period, "tenfold": partial(period, 10 * DEFAULT_HZ)}
    peers["py-spy"] = partial(period, spy_options=[])
    peers["py-spy --nonblocking"] = partial(period, spy_options=["--nonblocking"])
    with rig.daemon(dcmi="none") as daemon, contextlib.closing(Agent(daemon)) as agent:
        daemon.wait_for_agents(1)
        agent.run(WORK)
        [sampler] = (t.name for t in threads(agent.pid) if (t / "comm").read_text() == "npuprof\n")
        with give_own_core(agent.pid):
            costs = take_turns(arms, rig.pick(30, 0))
            others = losses(take_turns(peers, rig.pick(15, 0)))

    what = f"Time that a thread loses to stack samples at {DEFAULT_HZ} Hz"
    yield judged_loss(what, costs, MUST_PCT, tenfold=others.pop("tenfold"), peers=others)
    shares = (Figure(used[hz], "%") for hz in (DEFAULT_HZ, 10 * DEFAULT_HZ))
    yield judged("The sampler's own share of a core", *shares, growth=10)


def stored_mb(rig, seconds):
    with rig.daemon(dcmi="none") as daemon:
        daemon.start()
        output(rig.probe("feed-stacks"), 16, seconds, env=daemon.env)
        receipt = daemon.stop()["receipt"]["stacks"]
        assert receipt["stored"] == 16 * seconds * DEFAULT_HZ, receipt
        [(stacks,)] = daemon.sql("SELECT count(DISTINCT stack) FROM stack_kinds")
        return Figure([daemon.session_path().stat().st_size / 1e6], "MB", f"{stacks:,} stacks")


def size(rig):
    seconds = rig.pick(3600, 20)
    figure = stored_mb(rig, seconds)
    what = f"Size on disk of {seconds:,} s of stacks from 16 ranks"
    yield Line(what, f"{SIZE_LIMIT_MB} MB", "", figure, "", verdict(figure.median <= SIZE_LIMIT_MB))

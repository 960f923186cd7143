"""The stack sampler: what it costs the sampled thread, and what its samples take on disk."""

import bisect
import contextlib
import random
import shutil
import signal
import statistics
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
PERIOD_NS = 10**9 // DEFAULT_HZ
SIZE_LIMIT_MB = 50

WINDOW_NS = 800_000  # a sample takes a fifth of it, and is dated at its end
AFTER_NS = 300_000  # of that, for the cache lines that it took away

# The thread, 80 frames deep, notes when each of many like pieces of work of some 20 µs ends. A
# planted loss comes as a sampler's would, in pauses.
WORK = """
    def work(seconds, pause_ns=0, depth=80):
        if depth:
            return work(seconds, pause_ns, depth - 1)
        times, pauses = [time.monotonic_ns()], []
        end_ns, due_ns = times[0] + seconds * 1e9, times[0]
        while times[-1] < end_ns:
            if pause_ns and times[-1] > due_ns:
                due_ns += 4_700_000
                pauses.append(times[-1] + pause_ns)
                while time.monotonic_ns() < pauses[-1]:
                    pass
            for i in range(400):
                abs(i)
            times.append(time.monotonic_ns())
        return times, pauses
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


def pieces_by(times, time_ns):
    done = bisect.bisect(times, time_ns) - 1
    return done + (time_ns - times[done]) / (times[done + 1] - times[done])


def costs_around(samples, times, pauses):
    """A round is a sample's window, the nearest pause's, and two beside them that have neither."""
    events, costs = sorted(samples + pauses), defaultdict(list)

    def is_alone(time_ns, own=1):
        near = bisect.bisect(events, time_ns + WINDOW_NS) - bisect.bisect(
            events, time_ns - WINDOW_NS
        )
        return near == own and times[0] + WINDOW_NS < time_ns < times[-1] - WINDOW_NS

    def pieces(time_ns):
        end_ns = time_ns + AFTER_NS
        return pieces_by(times, end_ns) - pieces_by(times, end_ns - WINDOW_NS)

    for sample in filter(is_alone, samples):
        pause = min(pauses, key=lambda time_ns: abs(time_ns - sample))
        places = (sample + k * WINDOW_NS for k in (-4, -3, -2, 2, 3, 4))
        free = [time_ns for time_ns in places if is_alone(time_ns, own=0)]
        if len(free) < 2 or not is_alone(pause):
            continue
        done = list(map(pieces, [*random.sample(free, 2), sample, pause]))
        for arm, count in zip(("off", "control", "on", "planted"), done):
            costs[arm].append(-100 * count / statistics.mean(done[:2]) * WINDOW_NS / PERIOD_NS)
    return costs


def sampled_costs(daemon, agent, seconds):
    """The sampler sleeps between its samples, so only the moments around them can differ."""
    daemon.start()
    agent.run("npuprof.span_record('zero', zero := npuprof.now(), zero)")
    times, pauses = agent.run(f"result = work({seconds}, {PERIOD_NS * PLANTED_PCT // 100})")
    daemon.stop()
    sql = "SELECT time_ns - (SELECT start_ns FROM span_rows) + ? FROM stack_rows"  # on its clock
    samples = [time_ns for (time_ns,) in daemon.sql(sql, agent.run("result = zero"))]
    return costs_around(samples, times, pauses)


def standstill_pct(daemon, agent, spy_options=None):
    """What the pieces took beyond the usual one of their millisecond."""
    spy = contextlib.nullcontext()
    if spy_options is not None:
        spy = py_spy(agent.pid, spy_options, daemon.folder)
    with spy:
        times, _ = agent.run("work(0.02); result = work(0.1)")
    pieces = [after - before for before, after in zip(times, times[1:])]
    runs = (pieces[i : i + 50] for i in range(0, len(pieces), 50))
    return 100 * (1 - sum(statistics.median(run) * len(run) for run in runs) / sum(pieces))


def sampler_pct(daemon, agent, hz):
    [sampler] = (t.name for t in threads(agent.pid) if (t / "comm").read_text() == "npuprof\n")
    daemon.start(stack_hz=hz)
    agent.run("work(0.04)")  # the first sample allocates
    start, before = time.monotonic(), thread_seconds(sampler)
    agent.run("work(0.3)")
    share = (thread_seconds(sampler) - before) / (time.monotonic() - start)
    daemon.stop()
    return 100 * share


def cost(rig):
    spies = {"off": None, "py-spy": [], "py-spy --nonblocking": ["--nonblocking"]}
    with rig.daemon(dcmi="none") as daemon, contextlib.closing(Agent(daemon)) as agent:
        daemon.wait_for_agents(1)
        agent.run(WORK)
        with give_own_core(agent.pid):
            costs = sampled_costs(daemon, agent, rig.pick(15, 3))
            arms = {
                name: partial(standstill_pct, daemon, agent, how) for name, how in spies.items()
            }
            peers = losses(take_turns(arms, rig.pick(12, 0)))
            rates = {n: partial(sampler_pct, daemon, agent, n * DEFAULT_HZ) for n in (1, 10)}
            shares = rig.interleave(rates, rounds=5)

    what = f"Time that a thread loses to stack samples at {DEFAULT_HZ} Hz"
    yield judged_loss(what, costs, MUST_PCT, peers=peers)
    shares = (Figure(values, "%") for values in shares.values())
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

"""The stack sampler: what it costs the sampled thread, and what its samples take on disk."""

import contextlib
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from harness import Agent
from rig import UnavailableError, output, threads
from table import Figure, Line, judged, verdict

DEFAULT_HZ = 50
SIZE_LIMIT_MB = 50

# The speed of a virtual machine wanders by more than is to be measured. So the thread, 80 frames
# deep, times each of many like pieces of work of some 20 µs: what they take beyond the usual one of
# their millisecond was lost, to a pause, an interrupt or a cache line that another core had read.
WORK = """
    import statistics

    def piece():
        for i in range(400):
            abs(i)

    def lost_share(seconds, depth=80):
        if depth:
            return lost_share(seconds, depth - 1)
        times = [time.perf_counter()]
        while times[-1] < times[0] + seconds:
            piece()
            times.append(time.perf_counter())
        pieces = [after - before for before, after in zip(times, times[1:])]
        runs = (pieces[i : i + 50] for i in range(0, len(pieces), 50))
        return 1 - sum(statistics.median(run) * len(run) for run in runs) / sum(pieces)
"""


def sampler_seconds(pid):
    [thread] = (t for t in threads(pid) if (t / "comm").read_text() == "npuprof\n")
    return int((thread / "schedstat").read_text().split()[0]) / 1e9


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
    """Each contender works in a window, and is charged what it loses beyond one without stacks."""
    seconds = rig.pick(0.3, 0.05)

    def measure(hz, spy_options=None):
        spy = contextlib.nullcontext()
        if spy_options is not None:
            spy = py_spy(agent.pid, spy_options, daemon.folder)
        daemon.start(stack_hz=hz)
        with spy:
            agent.run("lost_share(0.04)")  # the first sample allocates
            before = sampler_seconds(agent.pid)
            lost, wall = agent.run(
                f"t = time.time(); result = lost_share({seconds}), time.time() - t"
            )
            used = sampler_seconds(agent.pid) - before
        daemon.stop()
        return 100 * lost, 100 * used / wall

    with rig.daemon(dcmi="none") as daemon, contextlib.closing(Agent(daemon)) as agent:
        daemon.wait_for_agents(1)
        agent.run(WORK)
        contenders = {
            "none": partial(measure, 0),
            "usual": partial(measure, DEFAULT_HZ),
            "tenfold": partial(measure, 10 * DEFAULT_HZ),
            "py-spy": partial(measure, 0, []),
            "py-spy --nonblocking": partial(measure, 0, ["--nonblocking"]),
        }
        results = rig.interleave(contenders, rounds=15)

    floor = Figure([lost for lost, _ in results.pop("none")], "%").median
    losses = {name: Figure([lost - floor for lost, _ in rs], "%") for name, rs in results.items()}
    usual, tenfold = losses.pop("usual"), losses.pop("tenfold")
    what = f"Time that a thread loses to stack samples at {DEFAULT_HZ} Hz"
    low, high = usual.spread
    result = "cannot tell" if low <= 0.2 < high else verdict(high <= 0.2)
    yield Line(what, "0.2 %", "", usual, tenfold, result, losses)
    used = (Figure([used for _, used in results[name]], "%") for name in ("usual", "tenfold"))
    yield judged("The sampler's own share of a core", *used, growth=10)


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

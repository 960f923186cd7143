"""What readers of a long session wait for, and what they cost the daemon."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import long_session
from harness import assert_balanced
from rig import memory_mib, output, running
from table import Figure, Line, judged, verdict

from .control import timed

SPANS_A_SECOND = 200_000
MEMORY_MIB = 400
# All different, so that none is spared by another's answer.
READS = (
    "summary",
    "summary?ttft_limit=50ms",
    "findings",
    "explain",
    "timeline",
    "chart",
    "request_summary.csv",
    "request.csv",
)


def read(daemon, product):
    """Returns the seconds that it took."""
    url = f"{daemon.url}/sessions/long/{product}"
    command = ("curl", "-fsS", "--noproxy", "*", "-o", "/dev/null", "-w", "%{time_total}", url)
    return float(output(*command))


def crowd(rig, daemon):
    """The daemon's peak, with the events that a capture lost meanwhile."""
    daemon.start()
    command = (rig.probe("feed-spans"), 3600 * SPANS_A_SECOND, SPANS_A_SECOND)
    with running(*command, env=daemon.env), ThreadPoolExecutor(len(READS)) as pool:
        seconds = max(pool.map(partial(read, daemon), READS))
        events = assert_balanced(daemon.stop())
    assert events["stored"], "nothing was recorded"
    lost = f"{events['dropped'] or 'none'} of {events['produced']:,} events lost in {seconds:.0f} s"
    return Figure([memory_mib(daemon.process.pid, "VmHWM")], "MiB", lost), events["dropped"]


def ask_again(rig, daemon, path):
    """Milliseconds, of the daemon and of the command on the file."""
    env = {**daemon.env, "XDG_CACHE_HOME": str(daemon.folder)}
    show = partial(daemon.cli, "show", path, env=env, check=True)
    contenders = {"daemon": partial(read, daemon, "summary"), "command": lambda: timed(show)[0]}
    for ask in contenders.values():
        ask()
    runs = rig.interleave(contenders, rounds=15)
    return [Figure([1000 * seconds for seconds in runs[name]], "ms") for name in contenders]


def measure(rig, seconds):
    with rig.daemon() as daemon:
        path = long_session.make(daemon.state / "sessions/long.db", seconds)
        return *crowd(rig, daemon), *ask_again(rig, daemon, path)


def readers(rig):
    seconds = rig.pick(7200, 200)
    runs = [measure(rig, length) for length in (seconds, seconds // 10)]
    for run in runs[1][2:]:
        run.note = "at a tenth"
    runs[1][0].note += ", at a tenth"
    peaks, dropped, of_daemon, of_command = zip(*runs)
    what = f"The daemon with 8 readers and an open capture: {200 * seconds:,} requests"
    holds = peaks[0].median <= MEMORY_MIB and not any(dropped)
    yield Line(what, f"{MEMORY_MIB} MiB, no event lost", "", *peaks, verdict(holds))
    yield judged("The summary of that session, asked again", *of_daemon, 50, 5)
    yield judged("The same, by the command from the file", *of_command, 50, 5)

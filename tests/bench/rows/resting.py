"""Rows that mostly wait: the idle daemon, and the clock over ten minutes."""

import contextlib
import shutil
import subprocess
import time
import urllib.request
from functools import partial

from harness import Agent, free_port, wait_until
from rig import UnavailableError, cpu_seconds, memory_mib, running
from table import Figure, Line, judged, verdict

CLOCK_LIMIT_US = 10

# A counter's time between two readings of the clock. If those are far apart, it tries again.
RECORD_PAIRS = """
    for index in range({count}):
        while True:
            before = time.monotonic_ns()
            npuprof.counter("tick", index)
            after = time.monotonic_ns()
            if after - before < 1000:
                break
        npuprof.span_record("clock", before, after)
        time.sleep({pause_s})
"""


def scrape(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url) as reply:
        return reply.read()


def start_node_exporter(stack):
    if not shutil.which("prometheus-node-exporter"):
        raise UnavailableError("prometheus-node-exporter is not installed")
    address = f"127.0.0.1:{free_port()}"
    command = ("prometheus-node-exporter", f"--web.listen-address={address}")
    # That collector would ask the machine's systemd: Debian turns it on, and upstream does not.
    process = running(*command, "--no-collector.systemd", stderr=subprocess.DEVNULL)
    pid, url = stack.enter_context(process).pid, f"http://{address}/metrics"

    def answers():
        with contextlib.suppress(OSError):
            return scrape(url)

    wait_until(answers, "node-exporter")
    return pid, url


def cpu_during(pids, action):
    before = [cpu_seconds(pid) for pid in pids]
    action()
    return [cpu_seconds(pid) - earlier for pid, earlier in zip(pids, before)]


def scrape_ms(pid, url):
    return 1000 * cpu_during([pid], partial(scrape, url))[0]


def idle(rig):
    """All at the same time. The larger node has 32 devices: the simulator has no more."""
    seconds = rig.pick(12, 2)
    with contextlib.ExitStack() as stack:
        exporter = start_node_exporter(stack)
        nodes = ({}, {"NPUPROF_SIM": "chip=A3 cards=16"})
        daemons = [stack.enter_context(rig.daemon(env=env)) for env in nodes]
        for daemon in daemons:
            wait_until(lambda d=daemon: d.get("/status")["driver"]["state"] == "ok", "the driver")
        servers = [(daemon.process.pid, f"{daemon.url}/devices") for daemon in daemons] + [exporter]
        pids = [pid for pid, _ in servers]

        used = cpu_during(pids, partial(time.sleep, seconds))
        memory = [Figure([memory_mib(pid, "VmRSS")], "MiB") for pid in pids]
        yield compared("Idle daemon and sampler with 8 devices, memory", memory, 10, 5)
        load = [Figure([100 * cpu / seconds], "%") for cpu in used]
        yield compared("The same, share of a core", load, 0.2)
        ms = rig.interleave({server: partial(scrape_ms, *server) for server in servers}, rounds=15)
        yield compared("CPU time to serve all readings", [Figure(v, "ms") for v in ms.values()])


def compared(what, figures, *targets):
    usual, larger, peer = figures
    larger.note = "with 32 devices"
    return judged(what, usual, larger, *targets, peers={"node-exporter": peer}, growth=4)


def errors_ns(daemon):
    """For each pair, the most by which the counter's time can be wrong."""
    pairs = daemon.sql("SELECT start_ns, end_ns FROM spans WHERE name = 'clock' ORDER BY start_ns")
    ticks = daemon.sql("SELECT max(time_ns) FROM samples WHERE metric = 'tick' GROUP BY value")
    assert len(pairs) == len(ticks) > 0
    return [max(after - tick, tick - before) for (before, after), (tick,) in zip(pairs, ticks)]


def clock(rig):
    seconds = rig.pick(600, 2)
    with rig.daemon() as daemon, contextlib.closing(Agent(daemon)) as agent:
        daemon.wait_for_agents(1)
        daemon.start()
        agent.run(RECORD_PAIRS.format(count=seconds * 20, pause_s=0.05))
        daemon.stop()
        errors = errors_ns(daemon)
    tenth, whole = (max(part) / 1000 for part in (errors[: len(errors) // 10], errors))
    yield Line(
        f"Counter times against the monotonic clock, over {seconds / 10:g} s and {seconds} s",
        f"{CLOCK_LIMIT_US} µs",
        "",
        Figure([tenth], "µs", "at worst"),
        Figure([whole], "µs", f"at worst of {len(errors):,}"),
        verdict(whole <= CLOCK_LIMIT_US),
    )

"""What feeding other systems costs: a scrape, an archive, and traces."""

import contextlib
import json
import re
import subprocess
import time
from pathlib import Path

from harness import Agent, wait_until
from table import NOISE, Figure, Line, judged, verdict

from .control import timed
from .diagnosis import record

MILLION = 1e6


def scrape_ms(rig, node):
    with rig.daemon(env={"NPUPROF_SIM": node}) as daemon, contextlib.closing(Agent(daemon)):
        wait_until(lambda: b"npu_chip_info_power" in daemon.ok("GET", "/metrics").body)
        return Figure(
            [1e3 * timed(lambda: daemon.ok("GET", "/metrics"))[0] for _ in range(50)], "ms"
        )


def scrape(rig):
    times = (scrape_ms(rig, node) for node in ("cards=8", "chip=A3 cards=16"))
    yield judged("A Prometheus scrape, with 8 devices", *times, growth=4)


def run(daemon, *words):
    """Returns the command's result, its seconds and its peak memory in MiB."""
    command = [daemon.prefix / "bin/npuprof", *words, "--json", "-f"]

    def wait():
        peak_kib = 0
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            while (
                process.poll() is None
            ):  # wait4() would count the memory of the Python that forked
                peak_kib = own_peak_kib(process.pid) or peak_kib
                time.sleep(0.01)
            assert process.returncode == 0
            return json.load(process.stdout), peak_kib / 1024

    seconds, (result, peak_mib) = timed(wait)
    return result, seconds, peak_mib


def own_peak_kib(pid):
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) if found else 0


def measure(rig, what, verb, requests, count_of):
    with rig.daemon() as daemon:
        output = daemon.folder / "output"
        paths = [record(rig, daemon, n * requests) for n in (1, 10)]
        runs = [[run(daemon, verb, path, "-o", output) for _ in range(3)] for path in paths]
    rates = (Figure([count_of(r) / s / MILLION for r, s, _ in each], "M/s") for each in runs)
    yield judged(f"{what} of {requests:,} requests", *rates, is_rate=True)
    usual, tenfold = (Figure([peak for *_, peak in each], "MiB") for each in runs)
    is_flat = tenfold.median <= usual.median * NOISE
    yield Line("The command's peak memory meanwhile", "flat", "", usual, tenfold, verdict(is_flat))


def archive(rig):
    def rows(result):
        return sum(result["sessions"][0]["rows"].values())

    yield from measure(rig, "Parquet rows", "archive", rig.pick(2000, 500), rows)


def otlp(rig):
    requests = rig.pick(10_000, 1000)
    yield from measure(rig, "OTLP spans", "otlp", requests, lambda result: result["spans"])

"""How fast events go into a session and come out of it, and what that takes."""

import math
import os
import time
from dataclasses import dataclass
from functools import partial

from harness import assert_balanced
from rig import confine_to_one_core, cpu_seconds, memory_mib, output, running
from table import NOISE, Figure, Line, judged, verdict

MILLION = 1_000_000
MUST_RATE, AIM_RATE = 1, 5  # millions a second
MEMORY_MIB = 128
HEADROOM = 0.75  # of a core: the rest is for catching up after the disk has stalled


@dataclass
class Stream:
    rate: float  # as achieved
    dropped: int
    load: float  # of one core
    bytes_each: float
    peak_mib: float
    halves_mib: tuple  # the least in use during each half

    def __str__(self):
        loss = f"{self.dropped:,}" if self.dropped else "none"
        return f"{self.rate:.1f} M/s, {loss} dropped, {self.load:.0%} of the core"


def stream(rig, rate, seconds):
    """Records so many million spans a second, with all of the daemon on one core."""
    with rig.daemon() as daemon:
        pid, memory = daemon.process.pid, []
        others = confine_to_one_core(pid)
        daemon.start()
        command = (rig.probe("feed-spans"), int(rate * seconds * MILLION), int(rate * MILLION))
        start, used = time.monotonic(), cpu_seconds(pid)
        with running(*command, env=daemon.env) as feeder:
            os.sched_setaffinity(feeder.pid, others)
            while feeder.poll() is None:
                memory.append(memory_mib(pid, "VmRSS"))
                time.sleep(0.02)
        elapsed, used = time.monotonic() - start, cpu_seconds(pid) - used
        events = assert_balanced(daemon.stop())
        assert events["produced"] == command[1], events
        half, quarter = len(memory) // 2, len(memory) // 4
        return Stream(
            rate=round(events["produced"] / elapsed / MILLION, 1),
            dropped=events["dropped"],
            load=used / elapsed,
            bytes_each=daemon.session_path().stat().st_size / events["stored"],
            peak_mib=memory_mib(pid, "VmHWM"),
            halves_mib=(min(memory[quarter:half]), min(memory[-quarter:])),
        )


def throughput(rig):
    """Tries the highest rate that a short trial promises. If that drops events, the lowest."""
    seconds = rig.pick(6, 0.5)
    trial = stream(rig, 2, seconds / 2)
    promised = math.floor(2 * trial.rate * HEADROOM / trial.load) / 2
    for rate in sorted({min(max(promised, MUST_RATE), AIM_RATE), MUST_RATE}, reverse=True):
        short = stream(rig, rate, seconds)
        if short.dropped and rate > MUST_RATE:
            continue
        long = stream(rig, rate, 10 * seconds)
        if not long.dropped:
            break
    yield Line(
        f"Events stored on one core, for {seconds} s and for {10 * seconds:g} s",
        f"{MUST_RATE} M/s",
        f"{AIM_RATE} M/s",
        short,
        long,
        verdict(not long.dropped and long.rate >= MUST_RATE, long.rate >= AIM_RATE),
    )

    early, late = long.halves_mib
    yield Line(
        "The daemon's peak memory meanwhile",
        f"{MEMORY_MIB} MiB, flat",
        "",
        Figure([short.peak_mib], "MiB"),
        Figure([long.peak_mib], "MiB", f"floor {early:.0f} early and {late:.0f} late"),
        verdict(long.peak_mib <= MEMORY_MIB and late <= early * NOISE),
    )
    sizes = (Figure([run.bytes_each], "B") for run in (short, long))
    yield judged("Size on disk, a span", *sizes, 30, 15)


def overload_recorder(rig, seconds):
    """Returns the daemon's share of a core and its peak memory, at 1 M spans a second."""
    with rig.daemon(args=["--recorder", "1h"]) as daemon:
        pid = daemon.process.pid
        start, used = time.monotonic(), cpu_seconds(pid)
        output(rig.probe("feed-spans"), int(seconds * MILLION), MILLION, env=daemon.env)
        load = 100 * (cpu_seconds(pid) - used) / (time.monotonic() - start)
        return Figure([load], "%"), Figure([memory_mib(pid, "VmHWM")], "MiB")


def recorder(rig):
    """Its buffer is full after three seconds."""
    seconds = rig.pick(4, 0.2)
    loads, peaks = zip(*(overload_recorder(rig, seconds * scale) for scale in (1, 5)))
    for figure in loads[1], peaks[1]:
        figure.note = "at five times"
    yield Line("The flight recorder at 1 M spans/s, share of a core", "", "", *loads, "")
    yield judged("The daemon's peak memory meanwhile", *peaks, MEMORY_MIB)


def burst_loss_pct(rig, daemon, count, **variables):
    """None if the receipt does not account for every span."""
    daemon.start()
    output(rig.probe("feed-spans"), count, 0, env={**daemon.env, **variables})
    events = daemon.stop()["receipt"]["events"]
    [(rows,)] = daemon.sql("SELECT count(*) FROM span_rows")
    daemon.ok("DELETE", "/sessions/latest")
    return 100 * events["dropped"] / count if rows + events["dropped"] == count else None


def burst(rig):
    with rig.daemon() as daemon:
        loss = partial(burst_loss_pct, rig, daemon)
        contenders = {
            "usual": partial(loss, MILLION),
            "tenfold": partial(loss, 10 * MILLION),
            "large ring": partial(loss, MILLION, NPUPROF_RING_KIB="32768"),
        }
        losses = rig.interleave(contenders, rounds=5)
    is_counted = all(None not in values for values in losses.values())
    usual, tenfold, large_ring = (
        Figure(values, "% dropped", f"at worst {max(values):.2g}") if is_counted else "miscounted"
        for values in losses.values()
    )
    yield Line(
        "A burst of 1 M spans at full speed",
        "all stored or counted",
        "none dropped",
        usual,
        tenfold,
        verdict(is_counted, not any(losses["usual"])),
        {"npuprof with a 32 MiB ring": large_ring},
    )


def record_spans(rig, daemon, count):
    daemon.start()
    output(rig.probe("feed-spans"), count, 3 * MILLION, env=daemon.env)
    summary = daemon.stop()
    return summary["session"]["id"], assert_balanced(summary)["stored"]


def export_trace(daemon, session, spans):
    """Returns millions of spans a second, and the daemon's peak memory while it sends them."""
    with open(f"/proc/{daemon.process.pid}/clear_refs", "w") as file:
        file.write("5")  # forgets the peak so far
    url = f"{daemon.url}/sessions/{session}/trace_view.json"
    command = ("curl", "-fsS", "--noproxy", "*", "-o", os.devnull, "-w", "%{time_total}", url)
    return spans / float(output(*command)) / MILLION, memory_mib(daemon.process.pid, "VmHWM")


def export(rig):
    count = rig.pick(MILLION, 100_000)
    with rig.daemon() as daemon:
        sessions = {n: record_spans(rig, daemon, n * count) for n in (1, 10)}
        daemon.terminate()
        daemon.launch()  # without the memory that recording left behind
        sizes = {n: partial(export_trace, daemon, *session) for n, session in sessions.items()}
        runs = rig.interleave(sizes, rounds=3)
    rates = (Figure([rate for rate, _ in runs[n]], "M/s") for n in sizes)
    yield judged("Trace export of 1 M spans, over HTTP", *rates, 2, 5, is_rate=True)
    usual, tenfold = (Figure([peak for _, peak in runs[n]], "MiB") for n in sizes)
    is_flat = tenfold.median <= usual.median * NOISE
    yield Line("The daemon's peak memory meanwhile", "flat", "", usual, tenfold, verdict(is_flat))

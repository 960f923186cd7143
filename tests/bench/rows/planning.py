"""How long a plan takes, on a session that is made up."""

import contextlib
import json
import sqlite3
import subprocess
import time
from functools import partial

import long_session
from paired import loss
from rig import output, running
from table import Figure, Line, judged, verdict_of_interval

RATE = 200
GAIN_PCT = 10
SETTINGS = {"max_num_seqs": 512, "max_num_batched_tokens": 8192}
LIMITS = ("--ttft-limit=500ms", "--tpot-limit=50ms")
CROWDED = "--virtual 1 --await-window 1 --max-seqs 8 --clients 32 --output-tokens 32 --ranks 1"


def npuprof(rig):
    return rig.build / "prefix/bin/npuprof"


def make(rig, requests):
    path = long_session.make(rig.folder / f"plan-{requests}.db", requests // RATE + 2, ranks=1)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        for name, value in SETTINGS.items():
            db.execute("INSERT INTO process_facts VALUES (1, ?, ?)", (f"setting.{name}", value))
    return path


def timed(rig, path, *options):
    start = time.monotonic()
    answer = json.loads(output(npuprof(rig), "plan", path, "--json", *options))
    assert answer["replayed"]["ttft_ms"]["count"] == answer["measured"]["ttft_ms"]["count"]
    return time.monotonic() - start


def stop_s(rig, daemon, requests, has_gain):
    daemon.start()
    engine = rig.build / "tests/example-engine/example-engine"
    command = (engine, *CROWDED.split(), "--requests", requests)
    with running(*command, env=daemon.env, stdout=subprocess.PIPE) as process:
        json.load(process.stdout)  # its load is done
        start = time.monotonic()
        summary = daemon.stop()
        took_s = time.monotonic() - start
    assert any(finding["gain"] for finding in summary["findings"]) == has_gain
    return took_s


def gain(rig):
    """The largest load whose stop has gains, against one that is just too large for them."""
    with rig.daemon() as daemon:
        loads = {True: 146, False: 163}
        stops = {has: partial(stop_s, rig, daemon, count, has) for has, count in loads.items()}
        runs = rig.interleave(stops, rounds=61)
    without = Figure([1000 * s for s in runs[False]], "ms")
    more = loss([100 * a / b for a, b in zip(runs[True], runs[False])], [100] * len(runs[True]))
    what = "What a finding's gain adds to the stop, at the largest load that has one"
    holds = verdict_of_interval(more.low, more.high, GAIN_PCT)
    return Line(what, f"{GAIN_PCT} %", "", more, "", holds, {"the stop without it": without})


def plan(rig):
    yield gain(rig)
    many = rig.pick(1_000_000, 40_000)
    large, small = make(rig, many), make(rig, 10_000)
    peak = long_session.peak_mib(npuprof(rig), "plan", large)
    for what, limit_s, path, options, note in (
        (f"Plan: read and replay {many:,} requests", 5, large, (), f"in {peak:.0f} MiB"),
        ("Plan: the capacity, from 10,000 requests", 2, small, LIMITS, ""),
        ("Plan: the best settings for them", 20, small, (*LIMITS, "--optimize"), ""),
    ):
        seconds = [timed(rig, path, *options) for _ in range(rig.pick(3, 1))]
        yield judged(what, Figure(seconds, "s", note), "", limit_s)

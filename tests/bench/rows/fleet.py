"""Many daemons on loopback: how closely they start, how well their clocks are known, the merge."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
from functools import partial
from pathlib import Path

from harness import query, wait_until
from rig import output
from table import Figure, Line, judged

from .control import REQUESTS_AN_HOUR, TOKENS, count_series, timed


def npuprof(rig, *words):
    command = rig.build / "prefix/bin/npuprof", words[0], "--json", *words[1:]
    return json.loads(output(*command, stderr=subprocess.DEVNULL))


def addresses(daemons):
    return ",".join(daemon.url for daemon in daemons)


def capture(rig, daemons):
    """The daemons share one clock, so their own sessions say when each really started."""
    with rig.new_folder() as folder:
        words = "--nodes", addresses(daemons), "-o", f"{folder}/merged.db"
        nodes = npuprof(rig, "run", *words, "--", "sleep", "1")["nodes"]
    origins = [daemon.sql("SELECT time_ns FROM monotonic_origin")[0][0] for daemon in daemons]
    spread_ms = (max(origins) - min(origins)) / 1e6
    errors = [abs(node["clock_offset_ms"]) for node in nodes]
    return spread_ms, max(node["clock_bound_ms"] for node in nodes), max(errors)


def start(rig):
    count = rig.pick(32, 4)
    with contextlib.ExitStack() as stack:
        daemons = [stack.enter_context(rig.daemon()) for _ in range(count)]
        runs = [capture(rig, daemons) for _ in range(rig.pick(7, 2))]
    spread, bound, error = (Figure(list(values), "ms") for values in zip(*runs))
    what = f"From the first to the last start of {count} daemons"
    yield judged(what, spread, "", 100)
    yield judged("The widest of their clock bounds", bound, "", 1)
    yield Line("The largest true error of their offsets", "", "", error, "", "")


def record(rig, folder, requests, copies, series=0):
    """One node's session, with samples of its 8 devices, as that of so many nodes."""
    with rig.daemon() as daemon:
        daemon.start()
        path = daemon.session_path()
        events = int(output(rig.probe("feed-serving"), requests, series, env=daemon.env))
        wait_until(lambda: query(path, "SELECT produced FROM processes") == [(events,)], "the end")
        wait_until(lambda: query(path, "SELECT 1 FROM series WHERE device = 7"), "samples")
        daemon.stop()
        paths = [shutil.copy(path, Path(folder) / f"{requests}-{i}.db") for i in range(copies)]
    for path in paths:
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("UPDATE session SET id = ?", [Path(path).stem])
    return paths


def merge_s(rig, paths, requests, *options):
    with rig.new_folder() as folder:
        words = "merge", *paths, "-o", f"{folder}/merged.db", *options
        seconds, summary = timed(lambda: npuprof(rig, *words))
    assert summary["requests"]["output_tokens"] == len(paths) * requests * TOKENS, summary
    return seconds


def compare(rig, what, usual, tenfold):
    figures = (Figure(it, "s") for it in rig.interleave({1: usual, 10: tenfold}, 3).values())
    return judged(what, *figures, growth=10)


def merge(rig):
    requests = rig.pick(250, 50)
    with rig.new_folder() as folder:
        jobs = [
            partial(merge_s, rig, record(rig, folder, count, 4), count)
            for count in (requests, 10 * requests)
        ]
        what = f"Merge 4 nodes, with summary and trace: {requests} requests of {TOKENS} tokens each"
        yield compare(rig, what, *jobs)


def merge_many(rig):
    nodes, requests = rig.pick(100, 4), 20
    with rig.new_folder() as folder:
        paths = record(rig, folder, requests, 10 * nodes)
        jobs = [partial(merge_s, rig, it, requests, "--no-trace") for it in (paths[:nodes], paths)]
        what = f"Merge {nodes} nodes of 8 devices, with the summary: {requests} such requests each"
        yield compare(rig, what, *jobs)


def merge_minute(rig):
    """What docs/capturing.md reckons a large fleet from."""
    nodes, requests = rig.pick(4, 2), REQUESTS_AN_HOUR // 60
    with rig.new_folder() as folder:
        paths = record(rig, folder, requests, 10 * nodes, count_series(rig))
        size = Figure([Path(paths[0]).stat().st_size / 1e6], "MB")
        jobs = [partial(merge_s, rig, it, requests, "--no-trace") for it in (paths[:nodes], paths)]
        yield Line(
            f"A busy node's minute: {requests:,} requests, and samples", "", "", size, "", ""
        )
        yield compare(rig, f"Merge {nodes} such minutes, with the summary", *jobs)

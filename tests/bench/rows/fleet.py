"""Many daemons on loopback: how closely they start, how well their clocks are known, the merge."""

import contextlib
import json
import shutil
import sqlite3
from functools import partial
from pathlib import Path

from harness import query, wait_until
from rig import output
from table import Figure, Line, judged, verdict

from .control import TOKENS, timed


def npuprof(rig, *words):
    return json.loads(output(rig.build / "prefix/bin/npuprof", words[0], "--json", *words[1:]))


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
    yield Line(what, "100 ms", "", spread, "", verdict(spread.median <= 100))
    yield Line("The widest of their clock bounds", "1 ms", "", bound, "", verdict(bound.median < 1))
    yield Line("The largest true error of their offsets", "", "", error, "", "")


def record(rig, folder, requests, copies):
    """One node's session, with samples of its 8 devices, as that of so many nodes."""
    with rig.daemon() as daemon:
        daemon.start()
        path = daemon.session_path()
        events = int(output(rig.probe("feed-serving"), requests, 0, env=daemon.env))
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


def merge(rig):
    requests, many = rig.pick(1000, 100), rig.pick(100, 4)
    few = requests // 10
    with rig.new_folder() as folder:
        short = record(rig, folder, few, 10 * many)
        small, large = (
            record(rig, folder, requests, 4),
            record(rig, folder, 10 * requests, 4),
        )
        contenders = {
            "usual": partial(merge_s, rig, small, requests),
            "longer": partial(merge_s, rig, large, 10 * requests),
            "many": partial(merge_s, rig, short[:many], few, "--no-trace"),
            "more": partial(merge_s, rig, short, few, "--no-trace"),
        }
        seconds = [Figure(it, "s") for it in rig.interleave(contenders, 2).values()]
    each = f"{requests:,} requests of {TOKENS} tokens each"
    yield judged(f"Merge 4 nodes, with summary and trace: {each}", *seconds[:2], growth=10)
    yield judged(
        f"Merge {many} nodes, with the summary: {few} such requests each", *seconds[2:], growth=10
    )

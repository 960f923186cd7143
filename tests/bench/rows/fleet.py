"""Many daemons on loopback: how closely they start, how well their clocks are known, the merge."""

import contextlib
import json
import shutil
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


def record(rig, folder, name, requests):
    with rig.daemon() as daemon:
        daemon.start()
        path = daemon.session_path()
        events = int(output(rig.probe("feed-serving"), requests, 0, env=daemon.env))
        wait_until(lambda: query(path, "SELECT produced FROM processes") == [(events,)], "the end")
        daemon.stop()
        return shutil.copy(path, Path(folder) / f"{name}.db")


def merge_s(rig, paths, requests, *options):
    with rig.new_folder() as folder:
        words = "merge", *paths, "-o", f"{folder}/merged.db", *options
        seconds, summary = timed(lambda: npuprof(rig, *words))
    assert summary["requests"]["output_tokens"] == len(paths) * requests * TOKENS, summary
    return seconds


def merge(rig):
    requests = rig.pick(2000, 200)
    with rig.new_folder() as folder:
        small = [record(rig, folder, f"small-{i}", requests) for i in range(40)]
        large = [record(rig, folder, f"large-{i}", 10 * requests) for i in range(4)]
        contenders = {
            "usual": partial(merge_s, rig, small[:4], requests),
            "longer": partial(merge_s, rig, large, 10 * requests),
            "wider": partial(merge_s, rig, small, requests),
        }
        usual, longer, wider = (Figure(it, "s") for it in rig.interleave(contenders, 3).values())
    what = f"Merge, with summary and trace: 4 nodes, {requests:,} requests of {TOKENS} tokens each"
    yield judged(what, usual, longer, growth=10)
    yield judged("The same, with ten times the nodes", usual, wider, growth=10)

"""How long a diagnosis takes, and how much memory."""

import contextlib
import sqlite3
from functools import partial
from pathlib import Path

import long_session
from harness import editable_spans, query, wait_until
from rig import output
from table import Figure, Line, judged, verdict

from .control import timed

# The spans of a real vLLM with eight ranks, made from the batches and requests that are there.
SPANS = """
INSERT INTO names (name) VALUES ('forward'), ('sample'), ('detokenize'), ('tokenize');
INSERT INTO processes (instance, pid, role, rank, joined_ns, produced, stored)
WITH RECURSIVE ranks (n) AS (VALUES (0) UNION ALL SELECT n + 1 FROM ranks WHERE n < 7)
SELECT 1, n + 1, 'worker', n, 0, 0, 0 FROM ranks;
INSERT INTO threads (process, tid) SELECT id, 0 FROM processes;
INSERT INTO span_rows
SELECT t.id, n.id, start_ns + abs(random() % 100000), end_ns - start_ns - 100000, NULL
FROM batch_rows CROSS JOIN threads t CROSS JOIN processes p ON p.id = process CROSS JOIN names n
WHERE tid = 0 AND iif(rank >= 0, n.name IN ('forward', 'sample'), n.name = 'detokenize');
INSERT INTO rank_step_rows (process, batch, host_start_ns, host_end_ns)
SELECT p.id, b.id, start_ns + abs(random() % 100000), end_ns
FROM processes p CROSS JOIN batch_rows b WHERE rank >= 0 ON CONFLICT DO NOTHING;
INSERT INTO span_rows
SELECT 1, n.id, arrived_ns, 1000, '{"request":"' || r.name || '"}' FROM request_rows r, names n
WHERE n.name = 'tokenize';
"""
AS_LONG_AS_FED = "UPDATE session SET duration_ns = (SELECT max(end_ns) FROM batch_rows);"


def record(rig, daemon, requests, series=0):
    daemon.start()
    path = daemon.session_path()
    events = int(output(rig.probe("feed-serving"), requests, series, env=daemon.env))
    wait_until(lambda: query(path, "SELECT produced FROM processes") == [(events,)], "the end")
    daemon.stop()
    with contextlib.closing(sqlite3.connect(path)) as db, editable_spans(db):
        db.executescript(SPANS + AS_LONG_AS_FED)
    return path


def diagnose_s(daemon, path):
    path.touch()  # or the kept findings would answer
    seconds, result = timed(lambda: daemon.cli("diagnose", "--json", path))
    assert result.returncode == 0 and '"slow_rank"' in result.stdout.split("not_checked")[0], result
    return seconds


def diagnose(rig):
    requests = rig.pick(100_000, 1000)
    with rig.daemon() as daemon:
        paths = [record(rig, daemon, n * requests) for n in (1, 10)]
        runs = rig.interleave({path: partial(diagnose_s, daemon, path) for path in paths}, rounds=5)
    times = [Figure(runs[path], "s") for path in paths]
    yield judged(f"Diagnose {requests:,} requests, with 8 ranks' spans", *times, 5, growth=10)


def analyze(rig, seconds, schedulers):
    """The peak in MiB, and the seconds that the summary took."""
    with rig.new_folder() as folder:
        path = long_session.make(Path(folder, "session.db"), seconds, schedulers)
        npuprof = rig.build / "prefix/bin/npuprof"
        took_s, summary_mib = timed(lambda: long_session.peak_mib(npuprof, "show", path))
        return max(summary_mib, long_session.peak_mib(npuprof, "diagnose", path)), took_s


def analysis(rig):
    seconds = rig.pick(7200, 60)
    for schedulers, what in (
        (1, f"Peak memory of summary and diagnosis: {200 * seconds:,} requests on 16 ranks"),
        (16, "The same with 16 schedulers"),
    ):
        peak, took_s = analyze(rig, seconds, schedulers)
        usual = Figure([peak], "MiB", f"in {took_s:.1f} s")
        tenth = Figure([analyze(rig, seconds // 10, schedulers)[0]], "MiB", "at a tenth")
        yield Line(what, "150 MiB", "64 MiB", usual, tenth, verdict(peak <= 150, peak <= 64))

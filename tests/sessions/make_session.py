"""make_session.py: records format-N.db with the installed product, and writes format-N.json.

Run it once for each new format version. The files of released formats never change: every later
release must open them and find the same figures, which follow from the script below by arithmetic.
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "e2e/helpers"))

from harness import ROOT, Agent, Daemon, query, wait_until  # noqa: E402

# Request n arrives at 100 n ms, spends n ms in the front end, n in pickup and 3 n in the queue, and
# gets a token every 10 ms, 4 in all. So its TTFT is 5 n + 10, its TPOT 10, and it takes 5 n + 40.
WORKLOAD = """
    npuprof.describe("engine", "scripted")
    npuprof.describe("setting.max_num_seqs", "8")
    start = npuprof.now()
    time.sleep(0.7)
    at = lambda ms: start + ms * 1_000_000
    for n in range(5):
        id, now = f"request-{n}", 105 * n
        npuprof.request_arrived(id, 20 + n, time_ns=at(100 * n))
        npuprof.request_submitted(id, time_ns=at(101 * n))
        npuprof.request_queued(id, time_ns=at(102 * n))
        for step in range(4):
            member = id, 1 if step else 20 + n, 20 + n + step, step == 0
            batch = npuprof.batch_begin([member], time_ns=at(now), kv_usage=0.25, running=1)
            npuprof.span_record("forward", at(now + 1), at(now + 9), {"step": step})
            now += 10
            npuprof.batch_end(batch, time_ns=at(now))
            npuprof.request_tokens(id, 1, time_ns=at(now))
        npuprof.request_finished(id, "length", time_ns=at(now))
    npuprof.request_arrived("given up", 7, time_ns=at(500))
    npuprof.request_finished("given up", "abort", time_ns=at(510))
    npuprof.request_arrived("cut", 7, time_ns=at(600))
    npuprof.counter("depth", 2.5)
"""
EVENTS = 5 * (4 + 4 * 4) + 4

EXPECTED = {
    "summary": {
        "session": {"name": "kept", "state": "complete", "labels": {"purpose": "compatibility"}},
        "requests": {
            "finished": 5,
            "aborted": 1,
            "failed": 0,
            "partial": 1,
            "input_tokens": 110,
            "output_tokens": 20,
        },
        "frontend_ms": {"count": 5, "mean": 2, "min": 0, "max": 4},
        "pickup_ms": {"count": 5, "mean": 2, "min": 0, "max": 4},
        "queue_ms": {"count": 5, "mean": 6, "min": 0, "p50": 6, "p90": 10.8, "max": 12},
        "ttft_ms": {"count": 5, "mean": 20, "min": 10, "p50": 20, "p90": 28, "max": 30},
        "tpot_ms": {"count": 5, "min": 10, "max": 10},
        "itl_ms": {"count": 15, "min": 10, "max": 10},
        "e2e_ms": {"count": 5, "mean": 50, "min": 40, "p99": 59.8, "max": 60},
        "throughput": {"output_tokens_per_s": 20 / 0.51},
        "batches": {"count": 20},
        "instances": [{"name": "model", "engine": "scripted", "settings": {"max_num_seqs": "8"}}],
        "receipt": {"events": {"produced": EVENTS, "stored": EVENTS, "dropped": 0}},
    },
    "sql": {
        "SELECT ttft_ms, e2e_ms FROM requests WHERE id = 'request-3'": [[25, 55]],
        "SELECT frontend_ms, pickup_ms, queue_ms FROM requests WHERE serial = 4": [[3, 3, 9]],
        "SELECT phase, count(*), sum(tokens) FROM batches GROUP BY 1": [
            ["decode", 15, 15],
            ["prefill", 5, 110],
        ],
        "SELECT max(sequence_length) FROM batch_requests WHERE request_id = 'request-4'": [[27]],
        "SELECT name, count(*), sum(end_ns - start_ns) FROM spans": [["forward", 20, 160_000_000]],
        "SELECT value FROM samples WHERE metric = 'depth'": [[2.5]],
        "SELECT min(simulated) FROM samples WHERE metric = 'npu.power_w'": [[1]],
        "SELECT count(*) FROM operators": [[0]],
    },
}


def record(daemon):
    agent = Agent(daemon, role="scheduler+worker", rank=0)
    daemon.wait_for_agents(1)
    wait_until(lambda: daemon.get("/devices")["devices"], "the devices")
    daemon.start(name="kept", labels={"purpose": "compatibility"}, sample_hz=2)
    daemon.post("/mark", name="load")
    agent.run(WORKLOAD)
    daemon.stop()
    agent.close()
    return daemon.session_path()


def keep(path):
    """With the smallest pages, and without the name of the machine."""
    ((version,),) = query(path, "PRAGMA user_version")
    target = HERE / f"format-{version}.db"
    target.unlink(missing_ok=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("UPDATE host_facts SET value = 'example' WHERE key IN ('hostname', 'kernel')")
        db.execute("PRAGMA page_size = 512")
        db.execute("VACUUM INTO ?", [str(target)])
    target.with_suffix(".json").write_text(json.dumps(EXPECTED, indent=2) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(ROOT / "build/prefix", folder).launch()
        try:
            keep(record(daemon))
        finally:
            daemon.close()

"""
Makes the session of a long, steady service in seconds, without a daemon.

    PYTHONPATH=tests/e2e/helpers python long_session.py PATH [SECONDS [SCHEDULERS]]
"""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

from harness import editable_spans

TEMPLATE = Path(__file__).parents[1] / "sessions/format-3.db"
STEP_NS = 25_000_000
OUTPUT_TOKENS = 48

# Request n, from 0, goes to scheduler n % {schedulers} and is admitted in step n / {arrivals}.
# Rank 5 starts late, so that there is something to find. The jitter is a hash, and so repeats.
SCRIPT = """
UPDATE session SET duration_ns = {steps} * {step_ns};
INSERT INTO instances VALUES (1, 'model');
INSERT INTO names VALUES (1, 'forward'), (2, 'sample'), (3, 'tokenize');
CREATE TEMP VIEW numbers AS
WITH RECURSIVE up (n) AS (VALUES (0) UNION ALL SELECT n + 1 FROM up) SELECT n FROM up;

INSERT INTO processes (id, instance, pid, role, rank, device, joined_ns, produced, stored)
SELECT n + 1, 1, 100 + n, 'worker', n, n, 0, 0, 0 FROM numbers LIMIT {ranks};
INSERT INTO process_facts SELECT id, 'dp_rank', rank % {schedulers} FROM processes;
INSERT INTO process_facts SELECT id, 'model.' || column1, column2 FROM processes CROSS JOIN
    (VALUES ('model_type', 'llama'), ('num_hidden_layers', 32), ('hidden_size', 4096),
            ('intermediate_size', 11008), ('num_attention_heads', 32), ('vocab_size', 32000));
INSERT INTO schedulers SELECT id, id, 0 FROM processes LIMIT {schedulers};
INSERT INTO threads SELECT id, id, pid, NULL FROM processes;
INSERT INTO devices SELECT device, device, 0, '910B3', 1, 1800 FROM processes;

INSERT INTO request_rows (id, instance, name, outcome, finish_reason, arrived_ns, first_seen_ns,
    scheduled_ns, first_token_ns, last_token_ns, finished_ns, input_tokens, output_tokens,
    cached_tokens, preemptions, logged_steps, is_unordered)
SELECT n + 1, 1, printf('cmpl-%032x-0', n), 'finished', 'length', arrived, arrived,
    step * {step_ns}, end_of(step), last, last, 200 + n * 7919 % 800, {tokens},
    0, 0, {tokens}, 0
FROM (SELECT n, n / {arrivals} AS step, end_of(n / {arrivals} + {tokens} - 1) AS last,
             max(n / {arrivals} * {step_ns} - n * 2654435761 % {step_ns}, 0) AS arrived
      FROM numbers LIMIT ({steps} - {tokens}) * {arrivals});
INSERT INTO batch_runs
SELECT NULL, id, (id - 1) % {schedulers} + 1, (id - 1) / {arrivals} + 1 + column1, 1,
    iif(column1, {tokens} - 1, 1), NOT column1, iif(column1, 1, input_tokens), input_tokens
FROM request_rows CROSS JOIN (VALUES (0), (1));

CREATE TEMP TABLE steps AS SELECT n AS step FROM numbers LIMIT {steps};
INSERT INTO batch_rows (scheduler, step, id, start_ns, end_ns, prefill_size, decode_size,
    prefill_tokens, decode_tokens, context_tokens, running, waiting, kv_usage)
SELECT id, step + 1, step * {schedulers} + id, step * {step_ns}, end_of(step), new, old, 600 * new,
    old, 620 * (new + old), new + old, 0, 0.5
FROM (SELECT id, step, {arrivals} * ({tokens} - 1) / {schedulers} AS old,
             ((step + 1) * {arrivals} + {schedulers} - id) / {schedulers}
             - (step * {arrivals} + {schedulers} - id) / {schedulers} AS new
      FROM schedulers CROSS JOIN steps);

INSERT INTO span_rows
SELECT id, 1, step * {step_ns} + (step + id) * 7919 % 100000 + iif(id = 6, 4000000, 0),
    18000000, NULL
FROM steps CROSS JOIN threads;
INSERT INTO rank_step_rows (process, batch, host_start_ns, host_end_ns)
SELECT thread, start_ns / {step_ns} * {schedulers} + (thread - 1) % {schedulers} + 1, start_ns,
    start_ns + duration_ns FROM span_rows ORDER BY thread, start_ns;
INSERT INTO span_rows
SELECT 1, 3, arrived_ns, 1000, '{{"request":"' || name || '"}}' FROM request_rows;

INSERT INTO series (metric, device) SELECT column1, id FROM devices CROSS JOIN
    (VALUES ('npu.aicore_freq_mhz'), ('npu.aicore_util_pct'), ('npu.temperature_c'));
INSERT INTO sample_rows
SELECT id, step * {step_ns}, iif(metric GLOB '*mhz', 1800, 60 + step % 7)
FROM steps CROSS JOIN series WHERE step % 4 = 0;
"""


def end_of(step):
    return (step + 1) * STEP_NS - step * 2654435761 % 1000003


def varint(value):
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def token_log(steps, arrivals):
    """A row for each step, in the encoding of token_log.h."""
    for step in range(steps - 1):
        first = max(step + 1 - OUTPUT_TOKENS, 0) * arrivals
        count = min(step + 1, steps - OUTPUT_TOKENS) * arrivals - first
        end = end_of(step)
        yield end, end, varint((first + 1) << 3 | 2) + varint(end << 1) + b"\x08" * (count - 1)


def make(path, seconds=7200, schedulers=1, ranks=16, rate=200):
    """`rate`, in requests a second, is a multiple of 40."""
    steps, arrivals = seconds * 10**9 // STEP_NS, rate * STEP_NS // 10**9
    shutil.copyfile(TEMPLATE, path)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN (?, ?)"
        for (table,) in db.execute(tables, ["session", "pack_places"]).fetchall():
            db.execute(f"DELETE FROM {table}")
        sizes = {"steps": steps, "arrivals": arrivals, "schedulers": schedulers, "ranks": ranks}
        db.create_function("end_of", 1, end_of)
        with editable_spans(db):
            db.executescript(SCRIPT.format(step_ns=STEP_NS, tokens=OUTPUT_TOKENS, **sizes))
        db.executemany("INSERT INTO token_log VALUES (?, ?, ?)", token_log(steps, arrivals))
    return path


def peak_mib(*command):
    """A child's peak starts at its parent's, so a small Python stands between."""
    script = (
        "import resource as r, subprocess as s, sys; "
        "s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
        "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", script, *command])) / 1024


if __name__ == "__main__":
    make(sys.argv[1], *map(int, sys.argv[2:]))

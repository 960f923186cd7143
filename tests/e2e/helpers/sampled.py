"""Made-up sessions of a vLLM with a sample of each process in every millisecond.

So a function's sampled time is exactly the time that the script gave it.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass

from harness import editable_spans

MS = 10**6
SITE = "/opt/envs/vllm/lib/python3.11/site-packages"
STANDARD = "/opt/envs/vllm/lib/python3.11"
CHECKOUT = "/vllm-workspace/vllm/vllm"
TARGET = "/opt/packages"  # of pip install --target
MINE = "/home/me/vllm/plugin.py"
QUEUE = f"{CHECKOUT}/distributed/device_communicators/shm_broadcast.py"
FRONT, SCHEDULER = "front", "scheduler"
SPANS = {"forward": 1, "sample": 50}

LOOP = (("run_busy_loop", f"{CHECKOUT}/v1/engine/core.py", 730),)
WORKER = (("worker_busy_loop", f"{CHECKOUT}/v1/executor/multiproc_executor.py", 590),)
FORWARD = (*WORKER, ("Runner.execute_model", f"{CHECKOUT}/v1/worker/runner.py", 2000))
SERVER = (
    ("main", f"{CHECKOUT}/entrypoints/cli/main.py", 50),
    ("Server.run", f"{TARGET}/uvicorn/server.py", 60),
    ("Runner.run", f"{STANDARD}/asyncio/runners.py", 118),
)
POLLING = (("MessageQueue.acquire_read", QUEUE, 460), ("sched_yield", f"{CHECKOUT}/utils.py", 9))


@dataclass(frozen=True)
class Doing:
    stack: tuple
    state: str = "running"
    holds_gil: bool = True
    span: str = None

    def calls(self, name, file=MINE, line=7, **changes):
        return Doing(**{**vars(self), "stack": (*self.stack, (name, file, line)), **changes})


SCHEDULING = Doing(LOOP).calls("Scheduler.schedule", f"{CHECKOUT}/v1/core/scheduler.py", 200)
IN_FORWARD = Doing(FORWARD, span="forward")
COMPUTING = IN_FORWARD.calls("linear", f"{SITE}/torch/nn/functional.py", 40, holds_gil=False)
IN_COLLECTIVE = IN_FORWARD.calls(
    "all_reduce", f"{SITE}/torch/distributed/c10d.py", 2800, state="blocked", holds_gil=False
)
AWAITING_RANKS = Doing(LOOP + POLLING)
AWAITING_ORDERS = Doing(WORKER + POLLING)
AWAITING_CLIENTS = Doing(SERVER, "blocked", False)
SERVING = Doing(SERVER)


def asleep(doing, name, **place):
    return doing.calls(name, state="blocked", holds_gil=False, **place)


class Script:
    """One request is in flight from the first step to the last. Times are in milliseconds."""

    def __init__(self, ranks=2, prefix=""):
        self.prefix = prefix  # of every installed file
        self.ranks = range(ranks)
        self.doings = {who: [] for who in (FRONT, SCHEDULER, *self.ranks)}
        self.batches, self.turns, self.marks = [], [], []
        self.arrived = None

    @property
    def now(self):
        return len(self.doings[SCHEDULER])

    def _fill(self, until, ranks_do=AWAITING_ORDERS, scheduler_does=AWAITING_RANKS):
        for who, doings in self.doings.items():
            filler = {FRONT: AWAITING_CLIENTS, SCHEDULER: scheduler_does}.get(who, ranks_do)
            doings += [filler] * (until - len(doings))

    def _do(self, who, parts):
        for doing, length in parts:
            self.doings[who] += [doing] * length

    def idle(self, length, scheduler_does=AWAITING_RANKS):
        self._fill(self.now + length, scheduler_does=scheduler_does)

    def mark(self, name):
        self.marks.append((self.now * MS, name))

    def step(self, scheduler=(), front=(), before=None, inside=None, lag=None, sampling=()):
        """Lists of (Doing, length), by rank for what comes `before` and `inside` the forward pass.

        With `lag`, the devices finish the model so long after their hosts have launched it.
        Each rank goes on to `sampling` as soon as it has launched.
        """
        self.arrived = self.now if self.arrived is None else self.arrived
        self._do(FRONT, front)
        self._do(SCHEDULER, [(SCHEDULING, 1), *scheduler])
        start = self.now
        self._fill(start)
        entered = {}
        for rank in self.ranks:
            self._do(rank, (before or {}).get(rank, ()))
            entered[rank] = len(self.doings[rank])
            self._do(rank, [(COMPUTING, 10), *(inside or {}).get(rank, ())])
        launched = max(len(self.doings[rank]) for rank in self.ranks)
        self._fill(launched, ranks_do=IN_COLLECTIVE)
        for rank in self.ranks:
            self._do(rank, sampling)
        done = launched + (lag or 0)
        end = max(done, len(self.doings[0]))
        self._fill(end, ranks_do=asleep(IN_FORWARD, "to_list", file=FORWARD[-1][1]))
        self.batches.append((start, end))
        for rank, time in entered.items():
            device = (None,) * 4 if lag is None else (time * MS, end * MS, launched * MS, done * MS)
            self.turns.append((3 + rank, len(self.batches), time * MS, end * MS, *device))

    def steps(self, count, **parts):
        for _ in range(count):
            self.step(**parts)
        return self

    def _write_serving(self, db):
        db.execute("UPDATE session SET duration_ns = ?", [self.now * MS])
        db.execute("INSERT INTO instances VALUES (1, 'model')")
        for id, who in enumerate(self.doings, 1):
            role, rank = ("worker", who) if who in self.ranks else (who, None)
            db.execute(
                "INSERT INTO processes (id, instance, pid, role, rank, joined_ns, produced, stored)"
                " VALUES (?, 1, ?, ?, ?, 0, 0, 0)",
                [id, 100 + id, role, rank],
            )
            db.execute("INSERT INTO threads VALUES (?1, ?1, 100 + ?1, 'MainThread')", [id])
            facts = [(id, "python.engine", self.prefix + CHECKOUT), (id, "engine", "vllm")]
            facts += [(id, "python.site_packages", f"{self.prefix}{TARGET}:{self.prefix}{SITE}")]
            db.executemany("INSERT INTO process_facts VALUES (?, ?, ?)", facts)
        db.execute("INSERT INTO schedulers VALUES (1, 2, 0)")
        db.executemany("INSERT INTO mark_rows VALUES (?, ?)", self.marks)
        db.executemany(
            "INSERT INTO batch_rows (scheduler, step, id, start_ns, end_ns, prefill_size,"
            " decode_size, prefill_tokens, decode_tokens, running, waiting)"
            " VALUES (1, ?1, ?1, ?2, ?3, ?1 = 1, ?1 > 1, ?1 = 1, ?1 > 1, 1, 0)",
            [(n, start * MS, end * MS) for n, (start, end) in enumerate(self.batches, 1)],
        )
        db.executemany(
            "INSERT INTO rank_step_rows (process, batch, host_start_ns, host_end_ns,"
            " device_start_ns, device_end_ns, host_launched_ns, device_launched_ns)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            self.turns,
        )
        db.execute("INSERT INTO names VALUES (2, 'gc')")
        with editable_spans(db):
            db.executemany(  # a short collection in every step, as in a real engine
                "INSERT INTO span_rows VALUES (3, 2, ?, 1000, NULL)",
                [(end * MS - 2000,) for _, end in self.batches],
            )
        times = (self.arrived, *self.batches[0], self.batches[-1][1])
        db.execute(
            "INSERT INTO request_rows (id, instance, name, outcome, arrived_ns, first_seen_ns,"
            " scheduled_ns, first_token_ns, last_token_ns, finished_ns, input_tokens,"
            " output_tokens, preemptions, logged_steps, is_unordered)"
            " VALUES (1, 1, 'r', 'finished', ?1, ?1, ?2, ?3, ?4, ?4, 1, ?5, 0, 0, 0)",
            [*(time * MS for time in times), len(self.batches)],
        )

    def _write_stacks(self, db):
        frames, nodes, kinds = {}, {}, {}

        def number(table, key):
            return table.setdefault(key, len(table) + 1)

        def kind(doing):
            node = None
            for name, file, line in doing.stack:
                file = file if file == MINE else self.prefix + file
                node = number(nodes, (node, number(frames, (name, file, line))))
            return number(kinds, (node, doing.state, SPANS.get(doing.span), doing.holds_gil))

        for thread, doings in enumerate(self.doings.values(), 1):
            entries = {doing: 1000 * kind(doing) + 500 for doing in dict.fromkeys(doings) if doing}
            log, start = {}, 0
            for time, doing in enumerate(doings):
                if doing:
                    log.setdefault(start, []).append(entries[doing])
                if not doing or time - start == 127:  # None is a sample that was not taken
                    start = time + 1
            rows = [(thread, start * MS, MS, json.dumps(row)) for start, row in log.items()]
            db.executemany("INSERT INTO stack_log VALUES (?, ?, ?, ?)", rows)
        db.executemany("INSERT INTO names (name, id) VALUES (?, ?)", SPANS.items())
        for table, rows in {"frames": frames, "stack_nodes": nodes, "stack_kinds": kinds}.items():
            for row, id in rows.items():
                db.execute(f"INSERT INTO {table} VALUES (?{', ?' * len(row)})", [id, *row])

    def store(self, daemon, name):
        """Makes it a session of the daemon's, and gives its path."""
        daemon.start()
        daemon.stop()
        path = shutil.copy(daemon.session_path(), daemon.folder / f"{name}.db")
        with closing(sqlite3.connect(path)) as db, db:
            db.executescript(f"DELETE FROM sample_rows; UPDATE session SET id = '{name}'")
            self._write_serving(db)
            self._write_stacks(db)
        return shutil.copy(path, daemon.state / "sessions")

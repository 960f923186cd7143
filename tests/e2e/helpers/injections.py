"""Labelled runs of the example engine in virtual time: each cause, injected into varied workloads.

The daemon's sampler lives in real time. So once it has written a run's session, what the sensors
would have read is added to the file here, healthy or not, and the window is stretched to fit.
"""

import contextlib
import json
import math
import os
import random
import sqlite3
import subprocess
from collections import Counter
from dataclasses import dataclass, field

from harness import editable_spans

HEALTHY = "healthy"
RATED_MHZ = 1800
STRENGTHS = (0, 1, 2)
# As 100-110, for a longer run. Seeds below 100 served to tune the rules, and so prove nothing.
SEEDS = range(*map(int, os.environ.get("NPUPROF_SUITE_SEEDS", "100-101").split("-")))


@dataclass
class Run:
    """The engine's options, and the sensors' levels as {(metric, rank or None for all): level}."""

    options: dict
    sensors: dict = field(default_factory=dict)
    replicas: list = field(default_factory=lambda: [{}])  # options that differ

    def __getitem__(self, name):
        return self.options.get(name, 0)

    def set(self, **options):
        self.options.update({name: round(value) for name, value in options.items()})

    @property
    def step_us(self):
        return self["step_us"] + self["token_us"] * self["max_seqs"] / 2

    @property
    def capacity(self):
        """Requests a second, with full batches."""
        tokens = self["input_tokens"] * (1 - self["cached_pct"] / 100) + self["output_tokens"]
        steps = max(self["output_tokens"] / self["max_seqs"], tokens / self["max_batched_tokens"])
        return 1e6 / (steps * self["step_us"] + tokens * self["token_us"])

    def load(self, share, seconds=30):
        """Poisson arrivals at this share of the capacity."""
        rate = max(round(share * self.capacity), 1)
        self.set(clients=0, rate=rate, requests=min(max(rate * seconds, 120), 900))


def workload(rng):
    """A healthy engine under a random load, with some of the things that must not alarm."""
    run = Run({"virtual": 1, "await_window": 1, "seed": rng.randrange(1 << 31), "kv_blocks": 50000})
    run.set(
        ranks=rng.choice([2, 2, 4]),
        faulty_rank=rng.randrange(2),
        step_us=rng.uniform(12000, 40000),
        token_us=rng.uniform(10, 50),
        jitter_pct=rng.uniform(2, 20),
        input_tokens=rng.choice([64, 200, 500, 1000]),
        output_tokens=rng.choice([32, 64, 128]),
        max_seqs=rng.choice([16, 32, 64]),
        max_batched_tokens=rng.choice([2048, 4096]),
        host_us=rng.uniform(0, 1500),
        tokenize_us=rng.uniform(200, 3000),
        cached_pct=rng.choice([0, 0, 30]),
        transfer_ms=rng.choice([0, 0, 0, 5]),
        gc_ms=rng.uniform(1, 15),
        pause_every_ms=rng.uniform(2000, 6000),
    )
    run.load(rng.uniform(0.2, 0.6))
    if rng.random() < 0.4:
        run.set(clients=run["max_seqs"] * rng.uniform(0.2, 0.6))
    return run


def healthy(run, strength, rng):
    if strength == 1:
        run.set(draft_tokens=2, accept_pct=rng.uniform(45, 80))
    if strength == 2 and rng.random() < 0.5:
        run.set(rate=0, clients=0, requests=run["max_seqs"] * 3)  # a burst that drains
    elif strength == 2:
        run.load(0.05)


def token_budget_full(run, strength, rng):
    run.set(input_tokens=1000, cached_pct=0, max_batched_tokens=(160, 96, 64)[strength])
    run.set(max_seqs=16, output_tokens=32)
    run.load(0.4)


def queue_saturated(run, strength, rng):
    if run["clients"]:
        run.set(clients=run["max_seqs"] * (1.5, 2, 4)[strength], requests=run["max_seqs"] * 12)
    else:
        run.load((1.2, 1.6, 2.5)[strength])


def arrival_burst(run, strength, rng):
    run.set(rate=0, clients=0, requests=run["max_seqs"] * (3, 6, 12)[strength])


def limit_cache(run, strength):
    run.set(input_tokens=min(run["input_tokens"], 200), output_tokens=128)
    run.set(clients=run["max_seqs"] * 0.9, requests=run["max_seqs"] * 6)
    blocks = run["clients"] * (run["input_tokens"] + run["output_tokens"] / 2) / 16
    run.set(kv_blocks=blocks * (0.85, 0.7, 0.5)[strength])


def kv_preemption(run, strength, rng):
    limit_cache(run, strength)


def kv_full(run, strength, rng):
    limit_cache(run, strength)
    run.set(reserve_kv=1)


def prefill_stall(run, strength, rng):
    tokens = (0.5, 1, 3)[strength] * 1e6 / run["token_us"]
    rate = run["clients"] * 1e6 / run.step_us / run["output_tokens"] or run["rate"]
    run.set(long_tokens=tokens, long_every=rate * rng.uniform(4, 7), max_batched_tokens=32768)
    run.set(kv_blocks=500000)


def gc_pause(run, strength, rng):
    run.set(gc_ms=(100, 300, 1500)[strength], pause_every_ms=rng.uniform(2000, 4000))


def graph_compile(run, strength, rng):
    run.set(compile_ms=(400, 1500, 6000)[strength], pause_every_ms=rng.uniform(4000, 6000))


def slow_rank(run, strength, rng):
    run.set(**{rng.choice(["late_pct", "slow_pct"]): (20, 50, 120)[strength]})


def npu_throttled(run, strength, rng):
    speed = (0.88, 0.7, 0.45)[strength]
    run.set(slow_pct=100 * (1 / speed - 1))
    run.sensors["npu.aicore_freq_mhz", run["faulty_rank"]] = RATED_MHZ * speed


def starve(run, share):
    """The scheduler loses this share of the time. Gives it in percent."""
    run.set(host_us=run["host_us"] + run.step_us * share / (1 - share))
    return 100 * share


def cpu_throttled(run, strength, rng):
    percent = starve(run, (0.1, 0.3, 0.5)[strength])
    run.sensors["process.throttled_periods_pct", None] = min(2 * percent, 95)
    run.sensors["process.throttled_time_pct", None] = percent
    run.sensors["process.busiest_wait_pct", None] = percent


def cpu_contention(run, strength, rng):
    percent = starve(run, (0.15, 0.3, 0.5)[strength])
    run.sensors["process.busiest_wait_pct", None] = percent
    run.sensors["process.cpu_pct", None] = min(100 - percent, 60)


def host_bound(run, strength, rng):
    starve(run, (0.33, 0.45, 0.6)[strength])


def graph_miss(run, strength, rng):
    run.set(clients=0, input_tokens=64, max_seqs=64)
    run.load(0.15)
    in_flight = run["rate"] * run["output_tokens"] * run["step_us"] / 1e6
    run.set(graph_tokens=in_flight * 1.3, eager_us=run["step_us"] * (1.5, 3, 6)[strength])


def frontend_bound(run, strength, rng):
    run.load(0.4)
    run.set(tokenize_us=(0.95, 1.1, 1.5)[strength] * 1e6 / run["rate"])
    run.sensors["process.cpu_pct", None] = 98


def engine_stall(run, strength, rng):
    run.set(stall_step=rng.uniform(80, 200), stall_ms=(7000, 15000, 60000)[strength])


def dp_imbalance(run, strength, rng):
    run.load((1.2, 1.5, 2)[strength], seconds=25)
    run.set(requests=run["rate"] * 20)
    cold = {"rate": max(run["rate"] // 5, 1), "requests": run["requests"] // 4}
    run.replicas = rng.sample([{}, cold], 2)


def kv_transfer_slow(run, strength, rng):
    run.set(transfer_ms=(80, 300, 1500)[strength])


def prefix_cache_drop(run, strength, rng):
    run.set(input_tokens=1000, cached_pct=0)
    run.load(0.6)
    run.set(cached_pct=(45, 70, 90)[strength], cache_lost_pct=rng.uniform(30, 60))


def spec_decode_wasted(run, strength, rng):
    run.set(draft_tokens=4, accept_pct=(25, 15, 3)[strength])


def cold_start(run, strength, rng):
    run.set(cold_steps=rng.uniform(1, 4), cold_ms=(600, 1500, 4000)[strength])


def client_limited(run, strength, rng):
    life_ms = run["output_tokens"] * run["step_us"] / 1000
    run.set(clients=1, requests=20, think_ms=life_ms * (0.4, 1, 3)[strength])


CAUSES = {
    cause.__name__: cause
    for cause in (
        *(healthy, queue_saturated, kv_preemption, kv_full, prefill_stall, gc_pause, graph_compile),
        *(slow_rank, npu_throttled, cpu_throttled, cpu_contention, host_bound, graph_miss),
        *(frontend_bound, engine_stall, dp_imbalance, kv_transfer_slow, prefix_cache_drop),
        *(spec_decode_wasted, cold_start, client_limited, arrival_burst, token_budget_full),
    )
}


def plan(cause, strength, seed):
    rng = random.Random(f"{cause} {strength} {seed}")
    run = workload(rng)
    CAUSES[cause](run, strength, rng)
    return run


def serve(daemon, engine, run):
    """Gives the session's path, and what each replica's client saw."""
    daemon.start(sample_hz=1)
    engines = []
    for number, own in enumerate(run.replicas, 1):
        options = {**run.options, **own, "replica": number if len(run.replicas) > 1 else 0}
        words = [w for n, v in options.items() for w in (f"--{n.replace('_', '-')}", str(v))]
        engines.append(subprocess.Popen([engine, *words], env=daemon.env, stdout=subprocess.PIPE))
    try:
        reports = [json.load(process.stdout) for process in engines]
    finally:
        summary = daemon.stop()
        for process in engines:
            process.communicate()
    assert summary["receipt"]["events"]["dropped"] == 0
    path = daemon.session_path()
    add_sensors(path, run)
    return path, reports


def alter(daemon, script):
    with contextlib.closing(sqlite3.connect(daemon.session_path())) as db, editable_spans(db):
        db.executescript(script)


def add_sensors(path, run):
    rng = random.Random(run["seed"])
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        db.execute("UPDATE session SET duration_ns = (SELECT max(end_ns) + 1e9 FROM batch_rows)")
        db.execute("DELETE FROM sample_rows")
        db.execute("DELETE FROM series")
        seconds = math.ceil(db.execute("SELECT duration_ns FROM session").fetchone()[0] / 1e9)

        def add(metric, rank, device, pid, level, noise):
            level = run.sensors.get((metric, rank), level)
            sql = "INSERT INTO series VALUES (NULL, ?, ?, ?, 0)"
            series = db.execute(sql, (metric, device, pid)).lastrowid
            values = (level * rng.uniform(1 - noise, 1 + noise) for _ in range(seconds))
            rows = ((series, second * 10**9, value) for second, value in enumerate(values, 1))
            db.executemany("INSERT INTO sample_rows VALUES (?, ?, ?)", rows)

        for pid, rank, device in db.execute("SELECT pid, rank, device FROM processes").fetchall():
            add("process.cpu_pct", rank, None, pid, rng.uniform(30, 100 if rank else 80), 0.05)
            add("process.busiest_wait_pct", rank, None, pid, rng.uniform(0, 3), 0.3)
            add("process.runqueue_wait_pct", rank, None, pid, 80, 0.3)  # threads that poll
            add("process.throttled_periods_pct", rank, None, pid, rng.choice([0, 2]), 0.3)
            add("process.throttled_time_pct", rank, None, pid, 0.5, 0.3)
            if device is not None:
                sql = "REPLACE INTO devices VALUES (?, NULL, NULL, '910B3', 1, ?)"
                db.execute(sql, (device, RATED_MHZ))
                add("npu.aicore_freq_mhz", rank, device, None, RATED_MHZ, 0.01)
                add("npu.aicore_util_pct", rank, device, None, 70, 0.3)


def verdict(cause, findings):
    """The rule that is ranked first. In a healthy run, only warnings count."""
    named = [f["rule"] for f in findings if cause != HEALTHY or f["severity"] != "info"]
    return named[0] if named else HEALTHY


def confusion_table(verdicts):
    """`verdicts` is {cause: [verdict]}."""
    lines = ["| Injected | Runs | Right | Named instead |", "|---|---|---|---|"]
    for cause, named in verdicts.items():
        others = ", ".join(f"{n} `{rule}`" for rule, n in Counter(named).items() if rule != cause)
        lines.append(f"| `{cause}` | {len(named)} | {named.count(cause)} | {others} |")
    return "\n".join(lines)


def assert_mostly_right(verdicts):
    table = confusion_table(verdicts)
    print(f"\n{table}")

    faulty = {cause: named for cause, named in verdicts.items() if cause != HEALTHY}
    right = [rule == cause for cause, named in faulty.items() for rule in named]
    assert verdicts[HEALTHY].count(HEALTHY) >= 0.95 * len(verdicts[HEALTHY]), table
    assert sum(right) >= 0.95 * len(right), table
    assert all(cause in named for cause, named in faulty.items()), table

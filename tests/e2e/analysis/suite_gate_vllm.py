"""The gate's error rates on reruns of real vLLM, alone and beside a busy neighbour. It runs only
when named, takes 5 minutes, and prints the table of docs/compare.md.

NPUPROF_GATE_SESSIONS names a folder that keeps the sessions. If it has them, they are judged again.
"""

import contextlib
import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import vllm_server
from injections import SEEDS
from vllm_injections import OPTIONS, busy_neighbours, provokable, provoke

HOSTS = {"quiet": "Quiet", "busy": "Busy neighbour"}
STEP_S = {"same": 0.006, "slower": 0.010, "gross": 0.026}  # for which the model awaits its "device"
ROUND = ["same"] * 6 + ["slower"] * 3 + ["gross"]
ROUNDS = 6
RUN_S = 1.7
CLIENTS = 8
SPELL_S = 6  # on average, before the neighbour changes its load
GATED, LIMIT_PCT = ("ttft_ms.p50", "tpot_ms.p50"), 10
ROWS = [(1, "same"), (1, "slower"), (1, "gross"), *itertools.product((3, 6), ("same", "slower"))]
COMPARISONS = 60  # at most, in a row


@contextlib.contextmanager
def fitful_neighbour(rng):
    """Keeps 0, 1 or 2 processes busy on each core, in spells that may outlast a side's runs."""
    done = threading.Event()

    def live():
        while not done.is_set():
            with busy_neighbours(rng.randrange(3)):
                done.wait(rng.expovariate(1 / SPELL_S))

    with ThreadPoolExecutor(1) as pool:
        neighbour = pool.submit(live)
        try:
            yield
        finally:
            done.set()
        neighbour.result()


def load_test(server, rng):
    end_s = time.monotonic() + RUN_S

    def client(own):
        while time.monotonic() < end_s:
            server.complete(vllm_server.words(own.randint(24, 40)), own.randint(9, 15))

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, [random.Random(rng.random()) for _ in range(CLIENTS)]))


def record(prefix, scratch, folder):
    vllm_server.require()
    rng = random.Random(SEEDS[0])
    with provokable(prefix, scratch, OPTIONS) as (daemon, server):
        load_test(server, rng)  # to warm it
        for host in HOSTS:
            neighbour = fitful_neighbour(random.Random(rng.random()))
            with neighbour if host == "busy" else contextlib.nullcontext():
                for number, build in enumerate(ROUND * ROUNDS):
                    provoke(server, {"step_s": STEP_S[build]})
                    daemon.start()
                    load_test(server, rng)
                    daemon.stop()
                    shutil.copy(daemon.session_path(), folder / f"{host}-{number:03}-{build}.db")
    (folder / "complete").touch()


def compare(prefix, a, b):
    sides = [",".join(map(str, side)) for side in (a, b)]
    gates = [f"--gate={metric}:{LIMIT_PCT}" for metric in GATED]
    command = [prefix / "bin/npuprof", "compare", *sides, *gates, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)


def geometric_means(prefix, runs):
    """By metric. Those of all a build's runs stand for its true figures."""
    values = defaultdict(list)
    for run in runs:
        for row in compare(prefix, [run], [run])["metrics"]:
            values[row["metric"]].append(row["a"])
    return {name: statistics.geometric_mean(v) for name, v in values.items() if all(v)}


def changes_pct(a, b):
    return {name: 100 * (b[name] / a[name] - 1) for name in a.keys() & b.keys()}


def sides(runs, size):
    """Consecutive runs, as people make them. That is harder on the gate than taking turns."""
    return [runs[start : start + size] for start in range(0, len(runs) - size + 1, size)]


def holds(row, change_pct):
    return row["low_pct"] <= change_pct and (
        row["high_pct"] is None or change_pct <= row["high_pct"]
    )


def judge(prefix, a_sides, b_sides, truth):
    """Counts the results, and of the intervals of all judged metrics those that hold the truth."""
    pairs = [(a, b) for a in a_sides for b in b_sides if a != b]
    results, held = Counter(), []
    for a, b in random.Random(0).sample(pairs, min(len(pairs), COMPARISONS)):
        comparison = compare(prefix, a, b)
        results[comparison["result"]] += 1
        held += [
            holds(row, truth[row["metric"]])
            for row in comparison["metrics"]
            if row["verdict"] and row["metric"] in truth
        ]
    return results, statistics.mean(held)


def test_the_gate_is_as_sure_as_it_says(prefix, tmp_path):
    folder = Path(os.environ.get("NPUPROF_GATE_SESSIONS") or tmp_path / "sessions")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "complete").exists():
        record(prefix, tmp_path, folder)

    titles = ["Host", "Runs a side", "B's TPOT", "Comparisons", "Pass", "Inconclusive", "Fail"]
    print(f"\n| {' | '.join(titles)} | Coverage |\n{'|---' * (len(titles) + 1)}|")
    wrong, coverages = {}, []
    for host, title in HOSTS.items():
        runs = {build: sorted(folder.glob(f"{host}-*-{build}.db")) for build in STEP_S}
        means = {build: geometric_means(prefix, runs[build]) for build in STEP_S}
        truths = {build: changes_pct(means["same"], means[build]) for build in STEP_S}
        for size, build in ROWS:
            a, b = sides(runs["same"], size), sides(runs[build], size)
            results, coverage = judge(prefix, a, b, truths[build])
            count = sum(results.values())
            change = "The same" if build == "same" else f"{truths[build]['tpot_ms.p50']:+.0f} %"
            shares = [results[result] / count for result in ("pass", "inconclusive", "fail")]
            cells = [f"{100 * share:.0f} %" for share in (*shares, coverage)]
            print(f"| {title} | {size} | {change} | {count} | {' | '.join(cells)} |")
            is_worse = any(truths[build][metric] > LIMIT_PCT for metric in GATED)
            wrong[host, size, build] = results["pass" if is_worse else "fail"] / count
            coverages.append(coverage)
    assert statistics.mean(wrong.values()) <= 0.05, wrong
    assert statistics.mean(coverages) >= 0.95

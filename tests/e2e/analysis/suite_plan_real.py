"""The errors of `npuprof plan` on real vLLM and SGLang, in real time. It runs only when named.

test_record needs a quiet machine, for about 80 minutes, and keeps its sessions in the folder
$NPUPROF_SUITE_DIR; run it again to resume. test_score reads only that folder, and prints the
tables of docs/planning.md. To work on the planner, leave one half unseen: -k "not held-out".
"""

import itertools
import json
import os
from pathlib import Path

import pytest

import plans
from paced_runs import load_runs, paced_server


def vllm(sequences, tokens, blocks=4000, **others):
    limits = {"max_num_seqs": sequences, "max_num_batched_tokens": tokens}
    return "vllm", limits | {"num_gpu_blocks_override": blocks} | others


def sglang(sequences, chunk, cache=16000, mixes=False):
    limits = {"max_running_requests": sequences, "chunked_prefill_size": chunk}
    return "sglang", limits | {"max_total_tokens": cache, "enable_mixed_chunk": mixes}


SERVERS = {
    "vllm-a": vllm(12, 2048),
    "vllm-b": vllm(32, 128),
    "vllm-c": vllm(32, 512, blocks=160),
    "async-a": vllm(16, 1024, async_scheduling=True),
    "async-b": vllm(32, 256, async_scheduling=True),
    "sglang-a": sglang(16, 2048),
    "sglang-b": sglang(32, 192),
    "sglang-c": sglang(32, 512, cache=2500),
    "sglang-d": sglang(24, 256, mixes=True),
    "vllm-x": vllm(20, 384),
    "vllm-y": vllm(10, 1536),
    "async-x": vllm(24, 192, async_scheduling=True),
    "async-y": vllm(14, 768, async_scheduling=True),
    "sglang-x": sglang(28, 384),
    "sglang-y": sglang(18, 1024),
}
# A law, and two servers that run under it and predict each other. The first is also swept.
GROUPS = [
    ("linear", "vllm-a", "vllm-b"),
    ("graphs", "vllm-c", "vllm-a"),
    ("roofline", "vllm-b", "vllm-c"),
    ("roofline", "async-a", "async-b"),
    ("attention", "async-b", "async-a"),
    ("roofline", "sglang-a", "sglang-b"),
    ("attention", "sglang-b", "sglang-d"),
    ("linear", "sglang-c", "sglang-a"),
    ("graphs", "sglang-d", "sglang-c"),
    ("attention", "vllm-x", "vllm-y"),
    ("linear", "async-x", "async-y"),
    ("roofline", "sglang-x", "sglang-y"),
]
CACHE_SIZES = ("num_gpu_blocks_override", "max_total_tokens")
# Held-out groups that have guided a change join the working ones, and new ones take their place.
HALVES = {"working": range(9), "held-out": range(9, len(GROUPS))}
REQUESTS = 250
SWEEP_REQUESTS = 1500  # from 500, the capacity that a sweep finds scatters by over a tenth
RATES = (0.55, 0.85)  # shares of what the server does when it is never short of requests
SWEEP_RATES = (0.55, 0.7, 0.82, 0.94, 1.1)
SWEEP_LIMITS = ((2, 1.5), (4, 2))  # times the p99 of TTFT and of TPOT at the sweep's lowest rate


@pytest.fixture(scope="module")
def folder():
    if "NPUPROF_SUITE_DIR" not in os.environ:
        pytest.skip("NPUPROF_SUITE_DIR does not name a folder for the sessions")
    path = Path(os.environ["NPUPROF_SUITE_DIR"])
    path.mkdir(parents=True, exist_ok=True)
    return path


class Series:
    """The runs of one server in one group."""

    def __init__(self, folder, server, name, group):
        self.folder, self.server, self.group = folder, server, group
        self.name, self.numbers = name, itertools.count()

    def run(self, role, **load):
        load = {"requests": REQUESTS, "dataset": self.group, "seed": self.group} | load
        run = {"group": self.group, "server": self.name, "law": GROUPS[self.group][0]}
        path = self.folder / f"{self.group}-{self.name}-{next(self.numbers)}"
        figures = self.server.record(path, run | {"role": role, "load": load})
        return figures["throughput"]["requests_per_s"]

    def record_loads(self):
        settings = SERVERS[self.name][1]
        places = settings.get("max_num_seqs") or settings["max_running_requests"]
        self.most_per_s = self.run("first", clients=places + 8)
        rates = [round(share * self.most_per_s, 2) for share in RATES]
        for rate in rates:
            self.run("first", rate=rate)
        rate = rates[self.group % len(rates)]
        if self.name == GROUPS[self.group][1]:
            self.run("rerun", rate=rate)
        else:
            self.run("other seed", rate=rate, seed=-1 - self.group - len(GROUPS))

    def sweep(self):
        for share in SWEEP_RATES if self.name == GROUPS[self.group][1] else ():
            requests = SWEEP_REQUESTS if share > SWEEP_RATES[0] else 2 * REQUESTS
            self.run("sweep", rate=round(share * self.most_per_s, 2), requests=requests)


@pytest.mark.parametrize("name", SERVERS)
def test_record(prefix, tmp_path, folder, name):
    """One server at a time, since even an idle one polls."""
    if (done := folder / f"{name}.done").exists():
        return
    with paced_server(prefix, tmp_path / name, *SERVERS[name]) as server:
        for group, (_, *names) in enumerate(GROUPS):
            if name in names:
                series = Series(folder, server, name, group)
                series.record_loads()
                series.sweep()
    done.touch()


def plan(npuprof, base, server, *words):
    """For that server's settings. None if the KV cache would grow: no card's memory is known."""
    before, after = SERVERS[base["server"]][1], SERVERS[server][1]
    change = {name: json.dumps(value) for name, value in after.items() if value != before[name]}
    if any(after[name] > before[name] for name in CACHE_SIZES if name in after):
        return None
    return plans.ask(npuprof, base["session"], *words, *plans.options(**change))


def predictions(npuprof, runs):
    """Each plan that a first run makes for a run of the other server, and that run."""
    for base, target in itertools.product(runs, runs):
        is_pair = base["role"] == "first" and target["role"] in ("first", "other seed")
        if is_pair and base["server"] != target["server"]:
            answer = plan(npuprof, base, target["server"], *plans.options(target["load"]))
            yield from [(answer, target)] if answer else []


def score_prediction(score, predicted, target):
    column = "Predicted" if target["role"] == "first" else "Predicted, other seed"
    score.compare(column, predicted, target["figures"])
    score.check_interval("In the interval", predicted, target["figures"])


def score_reruns(score, runs):
    columns = {"rerun": "Rerun", "other seed": "Rerun, other seed"}
    firsts = {(r["server"], r["load"].get("rate")): r for r in runs if r["role"] == "first"}
    for run in runs:
        if run["role"] in columns:
            first = firsts[run["server"], run["load"]["rate"]]
            score.compare(columns[run["role"]], first["figures"], run["figures"])


def swept_capacity(sweep, limits):
    """Where a p99 first passes its limit, between two rates. The top rate if none does."""
    points = [
        (run["load"]["rate"], max(run["figures"][name]["p99"] / ms for name, ms in limits.items()))
        for run in sweep
    ]
    for (low, below), (high, above) in zip(points, points[1:]):
        if above > 1:
            return low + (high - low) * (1 - below) / (above - below)
    return points[-1][0]


def capacity_errors(npuprof, runs):
    """Of a plan from each first run, of either server, against the sweep."""
    sweep = [run for run in runs if run["role"] == "sweep"]
    bases = [run for run in runs if run["role"] == "first" and len(sweep) == len(SWEEP_RATES)]
    for base, factors in itertools.product(bases, SWEEP_LIMITS):
        limits = {
            name: factor * sweep[0]["figures"][name]["p99"]
            for name, factor in zip(("ttft_ms", "tpot_ms"), factors)
        }
        words = [f"--{name[:4]}-limit={ms:.3f}ms" for name, ms in limits.items()]
        answer = plan(npuprof, base, sweep[0]["server"], *words)
        if answer and answer["capacity"]:
            yield answer["capacity"]["requests_per_s"] / swept_capacity(sweep, limits) - 1


@pytest.mark.parametrize("half", HALVES)
def test_score(npuprof, folder, half):
    runs = [run for run in load_runs(folder) if run["group"] in HALVES[half]]
    score = plans.Score()
    by_kind = {name.split("-")[0]: plans.Score() for name in SERVERS}
    refusals, capacities = [], []
    for group in HALVES[half]:
        law, *names = GROUPS[group]
        own = [run for run in runs if run["group"] == group]
        answers = list(predictions(npuprof, own))
        refusals += [answer["cannot_tell"] for answer, _ in answers if answer["cannot_tell"]]
        for each in score, by_kind[names[0].split("-")[0]]:
            for answer, target in answers:
                if answer["predicted"]:
                    score_prediction(each, answer["predicted"], target)
            score_reruns(each, own)
        errors = list(capacity_errors(npuprof, own))
        print(law, *names, "capacity:", *(f"{error:+.2f}" for error in errors))
        capacities += errors
    bases = [run for run in runs if run["role"] == "first"]
    same_steps = [plan(npuprof, run, run["server"])["basis"]["same_steps"] for run in bases]

    for title, each in (by_kind | {"all": score}).items():
        print(f"\n{title}\n{each.table()}" if each.columns else "")
    print(f"Capacity: {plans.mean_size(capacities):.1%} in {len(capacities)} plans")
    print(f"The same steps: {plans.mean_size(same_steps):.1%}, at least {min(same_steps):.1%}")
    print(f"Refused: {len(refusals)}", *set(refusals), sep="\n")
    score.assert_aims_are_met(capacities)

"""Labelled runs of real vLLM: each cause, provoked under a random load, in real time.

The tiny model sleeps for as long as a large one would keep a device busy. Without that the host's
own work is most of a step, and `host_bound` is the true answer to every run.
"""

import contextlib
import itertools
import json
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from harness import Daemon
from vllm_server import Server, words

MAX_SEQS = 16
FEW_BLOCKS = 128
BLOCK_TOKENS = 16
HOST_S = 0.004  # vLLM's own work in a step, roughly
OPTIONS = f"--max-num-seqs {MAX_SEQS} --max-model-len 4096 --max-num-batched-tokens 4096"
PLUG_IN = "[vllm.general_plugins]\nprovoke = vllm_provoke:poll_instead_of_spinning\n"
SERVERS = {
    "plain": OPTIONS,
    "few blocks": f"{OPTIONS} --num-gpu-blocks-override {FEW_BLOCKS}",
    "two ranks": f"{OPTIONS} -tp 2",
}


@contextlib.contextmanager
def provokable(prefix, folder, options):
    """A daemon, and a warm server whose workers are vllm_provoke's."""
    (package := folder / "provoke-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: provoke\nVersion: 1\n")
    (package / "entry_points.txt").write_text(PLUG_IN)
    with contextlib.closing(Daemon(prefix, folder).launch()) as daemon:
        env = {**daemon.env, "VLLM_SERVER_DEV_MODE": "1"}
        env["PYTHONPATH"] += f":{Path(__file__).parent}:{folder}"
        options = [*options.split(), "--worker-extension-cls", "vllm_provoke.Worker"]
        with Server(env, folder / "vllm.log", options) as server:
            server.wait_until_ready().complete("w3", 4)
            yield daemon, server


def provoke(server, *orders_by_rank):
    call = {"method": "provoke", "args": [json.dumps(orders_by_rank)]}
    assert server.call("POST", "/collective_rpc", call)[0] == 200


@dataclass
class Run:
    step_s: float
    token_s: float
    input_tokens: int
    output_tokens: int
    faulty_rank: int
    server: str = "plain"
    seconds: float = 6
    clients: int = 0  # or else Poisson arrivals at `rate`
    rate: float = 0
    think_s: float = 0
    long_tokens: int = 0
    shared_tokens: int = 0  # of each prompt, in the run's first half
    busy_processes: int = 0  # for each core
    fault: dict = field(default_factory=dict)

    def load(self, share):
        """Of the batch's places, or of the requests a second that full batches would serve."""
        steps_s = self.output_tokens / MAX_SEQS * (self.step_s + HOST_S)
        self.rate = share / (steps_s + (self.input_tokens + self.output_tokens) * self.token_s)
        self.clients = self.clients and round(share * MAX_SEQS)

    def use_two_ranks(self):
        """For a model of twice the size, so that two cores are still enough for the host's work."""
        self.server, self.step_s, self.rate = "two ranks", 2 * self.step_s, self.rate / 2


def workload(rng):
    run = Run(
        step_s=rng.uniform(0.03, 0.05),
        token_s=rng.uniform(100e-6, 250e-6),
        input_tokens=rng.choice([16, 64, 128]),
        output_tokens=rng.choice([16, 32, 48]),
        faulty_rank=0,
        clients=rng.random() < 0.4,
    )
    run.load(rng.uniform(0.2, 0.6))
    return run


def healthy(run, strength, rng):
    if strength == 1:
        run.use_two_ranks()
    if strength == 2:
        run.load(rng.choice([0.1, 0.7]))


def queue_saturated(run, strength, rng):
    run.load((1.75, 2.5, 4)[strength])
    run.seconds = 6 if run.clients else 4


def kv_preemption(run, strength, rng):
    run.server, run.clients, run.output_tokens = "few blocks", rng.randint(10, 15), 96
    tokens = FEW_BLOCKS * BLOCK_TOKENS / (0.85, 0.7, 0.5)[strength] / run.clients
    run.input_tokens = round(tokens - run.output_tokens / 2)


def prefill_stall(run, strength, rng):
    run.long_tokens = (1500, 2500, 4000)[strength]


def gc_pause(run, strength, rng):
    run.fault = {"gc_steps": rng.randint(30, 60), "litter": (4, 8, 16)[strength] * 10**6}


def slow_rank(run, strength, rng):
    run.use_two_ranks()
    run.faulty_rank = rng.randrange(2)
    run.fault = {"lag_s": run.step_s * (0.3, 0.6, 1.2)[strength]}


def host_bound(run, strength, rng):
    run.fault = {"lag_s": run.step_s * (0.5, 0.8, 1.5)[strength]}


def cpu_contention(run, strength, rng):
    run.busy_processes = (3, 5, 8)[strength]


def engine_stall(run, strength, rng):
    run.fault = {"stall_step": rng.randint(30, 60), "stall_s": (6, 8, 12)[strength]}


def prefix_cache_drop(run, strength, rng):
    run.input_tokens, run.output_tokens, run.seconds = 256, 16, 10
    run.shared_tokens = (128, 176, 224)[strength]
    run.load(0.5)


def client_limited(run, strength, rng):
    run.clients, run.output_tokens = 1, 8
    life_s = run.output_tokens * (run.step_s + HOST_S) + run.input_tokens * run.token_s
    run.think_s = life_s * (0.4, 1, 2)[strength]
    run.seconds = 14 * (life_s + run.think_s)


CAUSES = {
    cause.__name__: cause
    for cause in (
        *(healthy, queue_saturated, kv_preemption, prefill_stall, gc_pause, slow_rank),
        *(host_bound, cpu_contention, engine_stall, prefix_cache_drop, client_limited),
    )
}


class Load:
    def __init__(self, server, run):
        self.server, self.run, self.rng = server, run, random.Random(repr(run))
        self.start_s, self.shared = time.monotonic(), words(run.shared_tokens)

    def share_done(self):
        return (time.monotonic() - self.start_s) / self.run.seconds

    def vary(self, tokens):
        return round(tokens * self.rng.uniform(0.7, 1.3))

    def request(self):
        shared = self.shared if self.share_done() < 0.5 else words(self.run.shared_tokens)
        own = words(self.vary(self.run.input_tokens - self.run.shared_tokens))
        self.server.complete(f"{shared} {own}".strip(), self.vary(self.run.output_tokens))

    def client(self):
        time.sleep(self.rng.uniform(0, self.run.output_tokens * self.run.step_s))
        while self.share_done() < 1:
            self.request()
            time.sleep(self.run.think_s)

    def long_prompts(self):
        for _ in range(2):
            time.sleep(self.run.seconds * self.rng.uniform(0.2, 0.3))
            self.server.complete(words(self.run.long_tokens), 1)

    def jobs(self):
        """Yields each at the time when it is to begin."""
        yield from [self.long_prompts] * bool(self.run.long_tokens)
        yield from itertools.repeat(self.client, self.run.clients)
        while not self.run.clients and self.share_done() < 1:
            yield self.request
            time.sleep(self.rng.expovariate(self.run.rate))


@contextlib.contextmanager
def busy_neighbours(count):
    """Each in its own session, since Linux may share the CPUs out by session."""
    command = ["timeout", "120", "sh", "-c", "while :; do :; done"]
    with contextlib.ExitStack() as stack:
        for _ in range(count * len(os.sched_getaffinity(0))):
            process = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(process.terminate)
        yield


def serve(daemon, server, run):
    """Gives the findings."""
    device = {"step_s": run.step_s, "token_s": run.token_s}
    provoke(server, *(device | (run.fault if r == run.faulty_rank else {}) for r in range(2)))
    daemon.start()
    with busy_neighbours(run.busy_processes), ThreadPoolExecutor(1000) as pool:
        for job in [pool.submit(job) for job in Load(server, run).jobs()]:
            job.result()
    assert daemon.stop()["receipt"]["events"]["dropped"] == 0
    return daemon.get("/sessions/latest/findings")["findings"]

"""vLLM's own schedulers under our plug-in, in virtual time. It runs in the rig's Python.

Each line on stdin is a run, in JSON. The answer has the figures by this program's own clock. A
step takes what its law says, and nothing of the laws reaches the session.
"""

import collections
import heapq
import itertools
import json
import math
import os
import random
import statistics
import sys
import time

import torch
from vllm import SamplingParams
from vllm.config import SpeculativeConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.utils import sha256
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

import npuprof
from npuprof.engines import process
from npuprof.engines.vllm import v1
from npuprof.engines.vllm.v1 import SchedulerRecorder
from step_laws import arrivals_s, draw_length, step_s, vllm_members

BLOCK = 16
ACCEPTANCE = 0.6  # of a draft token, given those before it
FRONTEND_S, TRANSIT_S, HOST_S, CLIENT_S = 0.002, 0.0003, 0.0008, 0.003


class Clock:
    """Takes the place of the agent's."""

    def __init__(self):
        self.real_now, self.origin_ns, self.s = npuprof.now, 0, 0
        npuprof.now = lambda: self.ns(self.s)
        v1.SchedulerRecorder = self.recorder
        process._time_collection = lambda phase, info: None  # it would end by the real clock
        preempted = npuprof.request_preempted
        npuprof.request_preempted = lambda id: preempted(id, time_ns=npuprof.now())

    def recorder(self, scheduler):
        recorder = SchedulerRecorder(scheduler)
        recorder.clock = npuprof.now
        return recorder

    def restart(self):
        self.origin_ns, self.s = self.real_now(), 0

    def ns(self, seconds):
        return self.origin_ns + round(seconds * 1e9)


def scheduler_class(kind):
    if kind != "ascend":
        return AsyncScheduler if kind == "async" else Scheduler
    sys.path.append(os.environ["VLLM_ASCEND_PATH"])
    from vllm_ascend.core.scheduler import AscendScheduler

    return AscendScheduler


def make_scheduler(config, kind, settings, drafts):
    limits, blocks = config.scheduler_config, settings["num_gpu_blocks_override"]
    limits.max_num_seqs = settings["max_num_seqs"]
    limits.max_num_batched_tokens = settings["max_num_batched_tokens"]
    limits.chunked_prefill_enabled = kind != "ascend"
    config.cache_config.num_gpu_blocks = blocks
    config.cache_config.enable_prefix_caching = settings["enable_prefix_caching"]
    config.speculative_config = (
        SpeculativeConfig(method="ngram", num_speculative_tokens=drafts) if drafts else None
    )
    group = KVCacheGroupSpec(["layer"], FullAttentionSpec(BLOCK, 1, 1, torch.float32, False))
    cache = KVCacheConfig(blocks, [], [group])
    return scheduler_class(kind)(config, cache, StructuredOutputManager(config))


class Replica:
    """As EngineCore's loop, with its queue of batches."""

    def __init__(self, run, scheduler):
        self.run, self.scheduler, self.in_flight = run, scheduler, collections.deque()
        self.wakes_s, self.next = math.inf, self.schedule

    def weight(self):
        """As DPLBAsyncMPClient weighs it."""
        running, waiting = self.scheduler.get_request_counts()
        return 4 * waiting + running

    def sample(self, request, step):
        if request.num_computed_tokens < request.num_tokens:
            return []
        drafts = step.scheduled_spec_decode_tokens.get(request.request_id, ())
        return [7, *itertools.takewhile(lambda _: self.run.rng.random() < ACCEPTANCE, drafts)]

    def launch(self, step):
        run, names = self.run, list(step.num_scheduled_tokens)
        sampled = [self.sample(self.scheduler.requests[name], step) for name in names]
        indexes = {name: index for index, name in enumerate(names)}
        begin_s = max(self.wakes_s, self.in_flight[-1][0] if self.in_flight else 0)
        end_s = begin_s + run.speed * step_s(run.law, vllm_members(self.scheduler, step), run.rng)
        self.in_flight.append(
            (end_s, step, ModelRunnerOutput(names, indexes, sampled, None, {}, []))
        )

    def schedule(self):
        step = self.scheduler.schedule()
        if step.total_num_scheduled_tokens:
            self.launch(step)
            if len(self.in_flight) < self.run.depth:
                return
        if self.in_flight:
            self.wakes_s, self.next = max(self.wakes_s, self.in_flight[0][0]), self.deliver
        elif not self.scheduler.has_unfinished_requests():
            self.wakes_s = math.inf

    def deliver(self):
        _, step, result = self.in_flight.popleft()
        for client in self.scheduler.update_from_output(step, result).values():
            for output in client.outputs:
                self.run.answer(output)
        if self.run.drafts:
            names = [name for name, ids in zip(result.req_ids, result.sampled_token_ids) if ids]
            drafts = [[7] * self.run.drafts for _ in names]
            self.scheduler.update_draft_token_ids(DraftTokenIds(names, drafts))
        self.wakes_s, self.next = self.wakes_s + HOST_S, self.schedule


class Run:
    def __init__(self, config, clock, *, kind, settings, law, load, seed, is_recorded, drafts=0):
        self.clock, self.load, self.law, self.drafts = clock, load, law, drafts
        self.is_recorded = is_recorded
        self.rng, self.lengths = random.Random(seed), random.Random(load["dataset"])
        self.arrivals = random.Random(load.get("seed", f"arrivals {seed}"))
        self.replicas = [
            Replica(self, make_scheduler(config, kind, settings, drafts))
            for _ in range(load.get("replicas", 1))
        ]
        self.depth = 2 if kind == "async" else 1
        self.hasher = kv_cache_utils.get_request_block_hasher(BLOCK, sha256)
        self.speed = self.rng.lognormvariate(0, 0.01)
        self.coming, self.times = [], {}

    def call(self, arrived_s):
        """Prompts may begin with one prefix."""
        load, name = self.load, str(len(self.times))
        if len(self.times) == load["requests"]:
            return
        prompt, output = (draw_length(self.lengths, load[key]) for key in ("input", "output"))
        tokens = [1] * load.get("prefix", 0) + [len(self.times) + 2] * prompt
        parameters = SamplingParams(max_tokens=output, ignore_eos=True)
        request = Request(name, tokens, parameters, None, None, arrival_time=arrived_s,
                          block_hasher=self.hasher)  # fmt: skip
        self.times[name] = {"arrived": arrived_s, "tokens": output}
        heapq.heappush(self.coming, (arrived_s + FRONTEND_S + TRANSIT_S, name, request))

    def open_load(self):
        if "rate" in self.load:
            offsets_s = arrivals_s(self.arrivals, self.load["requests"], self.load["rate"])
        else:
            offsets_s = [0.0005 * client for client in range(self.load["clients"])]
        for offset_s in offsets_s:
            self.call(0.01 + offset_s)

    def take_in(self):
        due_s, name, request = heapq.heappop(self.coming)
        replica = min(self.replicas, key=Replica.weight)
        replica.scheduler.add_request.__wrapped__(request)  # its hook reads the wall clock
        arrived_ns = self.clock.ns(request.arrival_time)
        npuprof.request_arrived(name, request.num_prompt_tokens, time_ns=arrived_ns)
        npuprof.request_queued(name, time_ns=npuprof.now())
        npuprof.request_submitted(name, time_ns=self.clock.ns(due_s - TRANSIT_S))
        if replica.wakes_s == math.inf:
            replica.wakes_s = due_s

    def answer(self, output):
        times = self.times[output.request_id]
        times.setdefault("first", self.clock.s)
        times["last"] = self.clock.s
        if output.finished and "clients" in self.load:
            self.call(self.clock.s + CLIENT_S * self.rng.uniform(0.7, 1.3))

    def serve(self):
        if self.is_recorded:
            while not npuprof.enabled():
                time.sleep(0.005)
        self.clock.restart()
        self.open_load()
        while True:
            first = min(self.replicas, key=lambda replica: replica.wakes_s)
            due_s = self.coming[0][0] if self.coming else math.inf
            if min(due_s, first.wakes_s) == math.inf:
                return self.figures(list(self.times.values()))
            self.clock.s = min(due_s, first.wakes_s)
            (self.take_in if due_s <= first.wakes_s else first.next)()

    @staticmethod
    def figures(requests):
        def describe(seconds):
            ms = sorted(1000 * value for value in seconds)
            cuts = statistics.quantiles(ms, n=100, method="inclusive")
            return {"mean": statistics.mean(ms), "p50": cuts[49], "p99": cuts[98]}

        span_s = max(r["last"] for r in requests) - min(r["arrived"] for r in requests)
        return {
            "ttft_ms": describe(r["first"] - r["arrived"] for r in requests),
            "tpot_ms": describe((r["last"] - r["first"]) / (r["tokens"] - 1) for r in requests),
            "e2e_ms": describe(r["last"] - r["arrived"] for r in requests),
            "throughput": {
                "requests_per_s": len(requests) / span_s,
                "output_tokens_per_s": math.fsum(r["tokens"] for r in requests) / span_s,
            },
        }


def main():
    model = os.environ["VLLM_RIG_MODEL"]
    arguments = EngineArgs(model, enforce_eager=True, dtype="float32", block_size=BLOCK)
    config, clock = arguments.create_engine_config(), Clock()
    config.scheduler_config.max_model_len = 1 << 15
    kv_cache_utils.init_none_hash(sha256)
    for line in sys.stdin:
        print(json.dumps(Run(config, clock, **json.loads(line)).serve()), flush=True)


if __name__ == "__main__":
    main()

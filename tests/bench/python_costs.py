#!/usr/bin/env python3
"""Prints as JSON what Python spans and the vLLM adapter cost, in the daemon's present state.

Run it with the package on PYTHONPATH and NPUPROF_SOCKET set, with a window open or not. Each
figure is the median of many short rounds of this thread's CPU time, less that of the same loop
with nothing to record. The adapter's real hooks wrap an engine that only hands over ready-made
containers, shaped as vLLM 0.10.2's. Rounds are paced, so that the daemon keeps up.
"""

import argparse
import json
import statistics
import time
import timeit
from types import SimpleNamespace as Fields

import npuprof
from npuprof.engines import hooks
from npuprof.engines.vllm import steps, v1, worker

PAUSE_SECONDS = 0.02
SPANS_PER_ROUND = 20_000
TURNS_PER_ROUND = 100 * 256  # of one request in one step


class Output:
    """Has slots, as vLLM's msgspec structures do."""

    __slots__ = ("new_token_ids", "request_id")

    def __init__(self, request_id):
        self.request_id, self.new_token_ids = request_id, [7]


class Request:
    def __init__(self, request_id):
        self.request_id = self.req_id = request_id
        self.arrival_time = time.time()
        self.num_prompt_tokens = self.num_tokens = 1000
        self.num_computed_tokens = self.num_output_tokens = 0

    def is_finished(self):
        return False

    def get_finished_reason(self):
        return "length"


class Engine:
    """A scheduler and a worker. With turnover, one request arrives and one ends in each step."""

    rank = 0
    vllm_config = Fields(
        cache_config=Fields(num_gpu_blocks=8192),
        model_config=Fields(enforce_eager=True, runner_type="generate"),
        parallel_config=Fields(world_size=1, pipeline_parallel_size=1),
        speculative_config=None,
    )

    def __init__(self, size, has_turnover):
        ids = [f"cmpl-{number:032x}-0" for number in range(size)]
        self.newcomer = Request(ids[-1]) if has_turnover else None
        self.requests = {ids[-1]: self.newcomer} if has_turnover else {}
        running = ids[: size - has_turnover]
        self.output = Fields(
            scheduled_new_reqs=list(self.requests.values()),
            scheduled_cached_reqs=Fields(
                req_ids=running, num_computed_tokens=[1000 + n for n in range(len(running))]
            ),
            num_scheduled_tokens=dict.fromkeys(ids, 1) | dict.fromkeys(self.requests, 1000),
            total_num_scheduled_tokens=size,
            scheduled_spec_decode_tokens={},
            finished_req_ids=set(),
        )
        self.outputs = {0: Fields(outputs=[Output(request_id) for request_id in ids])}
        self.kv_cache_manager = Fields(usage=0.5)

    def schedule(self):
        return self.output

    def update_from_output(self, scheduler_output, model_runner_output):
        if self.newcomer:
            self._free_request(self.newcomer)
        return self.outputs

    def get_request_counts(self):
        return 256, 0

    def _do_nothing(self, argument=None):
        pass

    add_request = _free_request = execute_model = _do_nothing

    def step(self):
        if self.newcomer:
            self.add_request(self.newcomer)
        output = self.schedule()
        self.update_from_output(output, self.execute_model(output))


def extra_ns(measured, baseline, number, rounds):
    """How much longer one run of a statement takes than one of its baseline."""
    timers = [
        timeit.Timer(code, timer=time.thread_time_ns, globals={"span": npuprof.span})
        for code in (measured, baseline)
    ]
    differences = []
    for _ in range(rounds):
        if npuprof.enabled():
            time.sleep(PAUSE_SECONDS)
        for timer in timers:
            timer.timeit(number // 4)  # an engine's core does not wake from sleep for a step
        differences.append((timers[0].timeit(number) - timers[1].timeit(number)) / number)
    return statistics.median(differences)


def step_us(size, has_turnover, rounds):
    plain, hooked = Engine(size, has_turnover), Engine(size, has_turnover)
    hooks.attach(hooked, v1.SCHEDULER_HOOKS, v1.SchedulerRecorder(hooked))
    hooks.attach(hooked, worker.V1_STEP_HOOKS, steps.StepRecorder(hooked))
    return extra_ns(hooked.step, plain.step, max(TURNS_PER_ROUND // size, 4), rounds) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=256, help="in each step")
    parser.add_argument("--spans", type=int, default=SPANS_PER_ROUND, help="in each round")
    parser.add_argument("--rounds", type=int, default=31)
    arguments = parser.parse_args()

    npuprof.open("python-costs", ring_size=64 << 20)
    hooks.install("vllm", "0.10.2", ())
    was_recording = npuprof.enabled()
    rounds = arguments.rounds
    costs = {
        "span_ns": extra_ns("with span('step'): pass", "pass", arguments.spans, rounds),
        "step_us": step_us(arguments.requests, False, rounds),
        "step_with_turnover_us": step_us(arguments.requests, True, rounds),
    }
    if npuprof.enabled() != was_recording:
        raise SystemExit("a window opened or closed during the run")
    rounded = {name: round(cost, 3) for name, cost in costs.items()}
    print(json.dumps({"recording": was_recording, "requests": arguments.requests, **rounded}))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Prints as JSON what a vLLM worker's step costs in the plug-in, in the daemon's present state.

Run it as python_costs.py. The real hooks wrap a worker that does nothing, on a device whose event
calls do nothing either, so all that is left is our own: spans, steps, and the timing of both.
"""

import argparse
import ctypes
import enum
import json
import sys
from types import ModuleType
from types import SimpleNamespace as Fields

import npuprof
from npuprof.engines import device_events, hooks, imports
from npuprof.engines.vllm import steps, worker
from python_costs import Engine, extra_ns

Mode = enum.Enum("Mode", "NONE FULL")


class Event:
    npu_event, record = 1, id

    def __init__(self, enable_timing):
        pass


class Worker:
    __module__ = "vllm.v1.worker.gpu_model_runner"  # it is its own model runner
    rank, vllm_config = 0, Engine.vllm_config

    def __init__(self):
        self.output = Fields(total_num_scheduled_tokens=256, npuprof_step=1)
        self.context = Fields(create_forward_context=lambda: None)
        choice = Mode.FULL, Fields(num_tokens=256)
        self.cudagraph_dispatcher = Fields(dispatch=lambda num_tokens: choice)

    def execute_model(self, scheduler_output):
        self.cudagraph_dispatcher.dispatch(256)
        self.context.create_forward_context()

    def sample_tokens(self, grammar_output):
        return grammar_output

    def step(self):
        self.execute_model(self.output)
        self.sample_tokens(())


def open_instant_device(path):
    library = ctypes.CDLL(path)
    torch_npu = sys.modules["torch_npu"] = ModuleType("torch_npu")
    torch_npu.npu = Fields(Event=Event, Stream=object, get_device_name=lambda: "Ascend910B3")
    device_events.open()
    del sys.modules["torch_npu"]  # or a real engine would take it for its device
    return library


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("library", help="instant_events.c, as built")
    parser.add_argument("--steps", type=int, default=200, help="in each round")
    parser.add_argument("--rounds", type=int, default=31)
    arguments = parser.parse_args()

    npuprof.open("step-costs", ring_size=64 << 20)
    open_instant_device(arguments.library)

    plain, hooked = Worker(), Worker()
    hooks.install("vllm", "0.18.0", ())
    hooks.attach(hooked, worker.V1_STEP_HOOKS, steps.StepRecorder(hooked))
    sys.modules["vllm.forward_context"] = hooked.context
    imports.exists = sys.modules.__contains__
    steps.watch_runner(hooked)
    cost_ns = extra_ns(hooked.step, plain.step, arguments.steps, arguments.rounds)
    print(json.dumps({"recording": npuprof.enabled(), "step_us": round(cost_ns / 1000, 3)}))


if __name__ == "__main__":
    main()

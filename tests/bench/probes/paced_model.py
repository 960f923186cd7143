"""A plug-in that puts a device with steps of 20 ms under vLLM or SGLang, and times the host.

All that the engine's thread does between two waits for that device is the step's host time. In
$PACED_DIR, `steps` gets a STEP for each, and the one byte of `order` says what to add meanwhile.
"""

import functools
import mmap
import os
import struct
import time
from pathlib import Path

STEP_NS = 20_000_000
SPIN_NS = 500_000  # the end of a wait, so that the core is awake for the host's part
STEP = struct.Struct("5q")  # pid, start and end of the host's part, requests, those just admitted
NOTHING, PLANT, TRACE = range(3)
PLANTED_NS = STEP_NS // 100


def spin_until(time_ns):
    while time.monotonic_ns() < time_ns:
        pass


def map_order(folder):
    with open(folder / "order", "r+b") as file:
        return mmap.mmap(file.fileno(), 1)


class Device:
    def __init__(self):
        from step_costs import open_instant_device

        folder = Path(os.environ["PACED_DIR"])
        self.order, self.log = map_order(folder), (folder / "steps").open("ab", buffering=0)
        self.start_ns, self.admitted = time.monotonic_ns(), 0
        open_instant_device(os.environ["PACED_EVENTS"])

    def run_step(self, requests):
        now_ns, due_ns = time.monotonic_ns(), self.start_ns + STEP_NS
        self.log.write(STEP.pack(os.getpid(), self.start_ns, now_ns, requests, self.admitted))
        time.sleep(max(due_ns - SPIN_NS - time.monotonic_ns(), 0) / 1e9)
        spin_until(due_ns)
        self.start_ns, self.admitted = time.monotonic_ns(), 0
        if self.order[0] == PLANT:
            spin_until(self.start_ns + PLANTED_NS)


device = functools.cache(Device)


def pace_vllm(module):
    execute, module.STEP_SECONDS = module.Worker.execute_model, 0

    def execute_model(worker, step):
        device().admitted += len(step.scheduled_new_reqs)
        device().run_step(len(step.num_scheduled_tokens))
        return execute(worker, step)

    module.Worker.execute_model = execute_model


def trace_on_order(module):
    trace, order = module.OutputProcessor.do_tracing, map_order(Path(os.environ["PACED_DIR"]))

    def do_tracing(*args):
        if order[0] == TRACE:
            trace(*args)

    module.OutputProcessor.do_tracing = do_tracing


def pace_sglang(module):
    """A prefill is a batch of its own. It takes no device time, and counts for the next step."""
    logits = module.torch.zeros(256, 1024)
    logits[:, 5] = 1

    def forward(model, input_ids, positions, batch, *args, **kwargs):
        if batch.forward_mode.is_decode():
            device().run_step(batch.batch_size)
        else:
            device().admitted += batch.batch_size
        return module.LogitsProcessorOutput(next_token_logits=logits[: batch.batch_size])

    module.LlamaForCausalLM.forward = forward


def register():
    from npuprof.engines.imports import when_imported

    when_imported("standin.v1", pace_vllm)
    when_imported("vllm.v1.engine.output_processor", trace_on_order)
    when_imported("sglang.srt.models.llama", pace_sglang)

"""A plug-in that puts a device with steps of 20 ms under vLLM or SGLang, and times the host.

An arm's period is one step of all the requests, with any prefills that SGLang runs as steps of
their own before it. npuprof's hooks are in place only for "on" and for the lead-in before it, in
which they catch up with the steps that they missed, as they do once at a window's start. The file
`steps` in $PACED_DIR gets a STEP for each period, and `traces` a TRACE for each traced request.
"""

import ctypes
import functools
import os
import random
import struct
import time
from pathlib import Path
from types import SimpleNamespace

ARMS = ("off", "on", "control", "planted")
PERIODS = (*ARMS, "lead-in")  # of a round
STEP_NS = 20_000_000
PLANTED_NS = STEP_NS // 100
# pid, period, the thread's CPU time in the step and in prefills before it, requests, those admitted
STEP = struct.Struct("6q")
TRACE = struct.Struct("q")  # the thread's CPU time

hooked = {}  # each of npuprof's wrappers, with what it calls while it is in place


def open_log(name):
    return Path(os.environ["PACED_DIR"], name).open("ab", buffering=0)


def shuffled_periods():
    while True:
        for arm in random.sample(ARMS, len(ARMS)):
            yield from ("lead-in", arm) if arm == "on" else (arm,)


class Device:
    def __init__(self):
        from step_costs import open_instant_device

        self.wait_until = open_instant_device(os.environ["PACED_EVENTS"]).wait_until
        self.log, self.periods, self.due_ns = open_log("steps"), shuffled_periods(), 0
        self.begin_period()

    def begin_period(self):
        self.period, self.admitted, self.prefill_ns = next(self.periods), 0, 0
        for wrapper, hook in hooked.items():
            function = hook if self.period in ("lead-in", "on") else wrapper.__wrapped__
            wrapper.__setstate__((function, (), {}, vars(wrapper)))
        self.begin_step()

    def begin_step(self):
        self.requests, self.start_ns = 0, time.thread_time_ns()
        while self.period == "planted" and time.thread_time_ns() < self.start_ns + PLANTED_NS:
            pass

    def run(self, requests, admitted, is_prefill=False):
        before_ns, self.requests, self.is_prefill = time.thread_time_ns(), requests, is_prefill
        self.admitted += admitted
        self.wait_until(ctypes.c_int64(self.due_ns))
        self.due_ns = time.monotonic_ns() + STEP_NS
        self.start_ns += time.thread_time_ns() - before_ns

    def turn(self):
        if not self.requests:
            return
        cpu_ns = time.thread_time_ns() - self.start_ns
        if self.is_prefill:
            self.prefill_ns += cpu_ns
            self.begin_step()
        else:
            figures = cpu_ns, self.prefill_ns, self.requests, self.admitted
            self.log.write(STEP.pack(os.getpid(), PERIODS.index(self.period), *figures))
            self.begin_period()


device = functools.cache(Device)


def turn_before(owner, name):
    original = getattr(owner, name)

    @functools.wraps(original)
    def turn(*args, **kwargs):
        device().turn()
        return original(*args, **kwargs)

    setattr(owner, name, turn)


def pace_vllm(module):
    """The stand-in has no model runner, so the hooks of one wrap functions that do nothing."""
    from npuprof.engines import hooks
    from npuprof.engines.vllm import steps
    from step_costs import Mode

    execute, module.STEP_SECONDS = module.Worker.execute_model, 0
    answer = [SimpleNamespace(cg_mode=Mode.FULL, num_tokens=256)]
    runner_calls = [hooks._wrap(hook, answer.copy) for hook in steps._V2_HOOKS]

    def execute_model(worker, step):
        for call in runner_calls:
            call()
        device().run(len(step.num_scheduled_tokens), len(step.scheduled_new_reqs))
        return execute(worker, step)

    module.Worker.execute_model = execute_model


def time_tracing(module):
    trace, log = module.OutputProcessor.do_tracing, open_log("traces")

    def do_tracing(*args):
        start_ns = time.thread_time_ns()
        trace(*args)
        log.write(TRACE.pack(time.thread_time_ns() - start_ns))

    module.OutputProcessor.do_tracing = do_tracing


def pace_sglang(module):
    logits = module.torch.zeros(256, 1024)
    logits[:, 5] = 1

    def forward(model, input_ids, positions, batch, *args, **kwargs):
        is_prefill = not batch.forward_mode.is_decode()
        device().run(batch.batch_size, batch.batch_size * is_prefill, is_prefill)
        return module.LogitsProcessorOutput(next_token_logits=logits[: batch.batch_size])

    module.LlamaForCausalLM.forward = forward


def register():
    """It must run before npuprof's own plug-in."""
    from npuprof.engines import hooks
    from npuprof.engines.imports import when_imported

    def wrap_and_note(hook, original):
        wrapper = wrap(hook, original)
        if not hook.replaces:
            hooked[wrapper] = wrapper.func
        return wrapper

    assert not hooks._versions, "npuprof's hooks are in place already"
    wrap, hooks._wrap = hooks._wrap, wrap_and_note
    when_imported("standin.v1", pace_vllm)
    when_imported(
        "vllm.v1.engine.core", lambda m: turn_before(m.EngineCoreProc, "_process_input_queue")
    )
    when_imported("vllm.v1.engine.output_processor", time_tracing)
    when_imported("sglang.srt.models.llama", pace_sglang)
    when_imported(
        "sglang.srt.managers.scheduler", lambda m: turn_before(m.Scheduler, "ingest_requests")
    )

"""A plug-in for vLLM and SGLang that makes each step take as long as a law says, in real time.

As with a device, a launch returns at once, steps run one after another, and the scheduler waits
when it wants a result. The file $PACED_LAW names the law. The model's layers are left out, as they
would be the device's work and not the CPU's.
"""

import collections
import os
import random
import time
from pathlib import Path

from step_laws import step_s, vllm_members

ends_s = collections.deque()  # of the steps in flight


def launch(members):
    begin_s = max([time.monotonic(), *ends_s])
    ends_s.append(begin_s + step_s(Path(os.environ["PACED_LAW"]).read_text(), members, random))


def await_oldest():
    time.sleep(max(ends_s.popleft() - time.monotonic(), 0))


def only_embed(model, input_ids, *args, **kwargs):
    return model.embed_tokens(input_ids)


def pace_vllm():
    from vllm.model_executor.models.llama import LlamaModel
    from vllm.v1.core.sched.scheduler import Scheduler

    schedule, update = Scheduler.schedule, Scheduler.update_from_output

    def paced_schedule(self):
        step = schedule(self)
        if step.total_num_scheduled_tokens:
            launch(vllm_members(self, step))
        return step

    def paced_update(self, step, result):
        if step.total_num_scheduled_tokens:
            await_oldest()
        return update(self, step, result)

    Scheduler.schedule, Scheduler.update_from_output = paced_schedule, paced_update
    LlamaModel.forward = only_embed


def sglang_members(batch):
    if not batch.forward_mode.is_extend():
        return [(True, 1, length) for length in batch.seq_lens_cpu.tolist()]
    prefills = len(batch.reqs) - len(batch.decoding_reqs or ())
    sizes = enumerate(zip(batch.prefix_lens, batch.extend_lens))
    return [(index >= prefills, tokens, before + tokens) for index, (before, tokens) in sizes]


def pace_sglang():
    from sglang.srt.managers.scheduler import Scheduler
    from sglang.srt.models.llama import LlamaModel

    from npuprof.engines.sglang.rank import RankRecorder

    run, process = Scheduler.run_batch, Scheduler.process_batch_result

    def paced_run(self, batch, *args, **kwargs):
        launch(sglang_members(batch))
        return run(self, batch, *args, **kwargs)

    def paced_process(self, *args, **kwargs):
        await_oldest()
        return process(self, *args, **kwargs)

    Scheduler.run_batch, Scheduler.process_batch_result = paced_run, paced_process
    # The law stands for a device, whose work is not over when the forward pass returns.
    RankRecorder.is_on_cpu = property(lambda self: False, lambda self, value: None)
    LlamaModel.forward = only_embed

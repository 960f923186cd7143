"""A V1 worker whose model is arithmetic: the token at position N of a sequence is word 3 + N.

Like vllm-ascend's first NPUWorker, it derives from WorkerBase and not from the GPU's worker, and
only its model runner knows the device.
"""

import dataclasses
import time
from types import SimpleNamespace

import torch
from vllm.v1 import kv_cache_interface, outputs
from vllm.v1.worker import worker_base

from .connector import Transfers

STEP_SECONDS = 0.002
BLOCKS = 1024
PAGE = {"block_size": 16, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
PAGE_BYTES = 16 * 2 * 4
WRONG_TOKEN = 1023
HAS_TWO_CALLS = hasattr(worker_base.WorkerBase, "sample_tokens")


def token_at(position):
    return 3 + position % 1000


def model_output(ids, sampled, **more):
    fields = {
        "req_ids": ids,
        "req_id_to_index": {request_id: index for index, request_id in enumerate(ids)},
        "sampled_token_ids": sampled,
        "logprobs": None,
        "prompt_logprobs_dict": {},
        "pooler_output": [],
        **more,
    }
    known = {field.name for field in dataclasses.fields(outputs.ModelRunnerOutput)}
    return outputs.ModelRunnerOutput(**{k: v for k, v in fields.items() if k in known})


class Worker(worker_base.WorkerBase):
    def init_device(self):
        self.model_runner = SimpleNamespace(device=torch.device("cpu"))
        # The engine calls these as it ends.
        torch.accelerator.empty_cache = torch.accelerator.empty_host_cache = self._do_nothing
        self.lengths = {}  # how many tokens each request has
        self.sampled_ids = []
        self.transfers = Transfers()

    def execute_model(self, scheduler_output):
        step = scheduler_output
        for request_id in step.finished_req_ids:
            self.lengths.pop(request_id, None)
        cached = step.scheduled_cached_reqs
        computed = dict(zip(cached.req_ids, cached.num_computed_tokens))
        for new in step.scheduled_new_reqs:
            computed[new.req_id] = new.num_computed_tokens
            self.lengths[new.req_id] = len(getattr(new, "prefill_token_ids", new.prompt_token_ids))

        time.sleep(STEP_SECONDS)
        ids = list(step.num_scheduled_tokens)
        sampled = [self._sample(step, request_id, computed[request_id]) for request_id in ids]
        self.sampled_ids = [request_id for request_id, tokens in zip(ids, sampled) if tokens]
        self.output = model_output(ids, sampled, kv_connector_output=self.transfers.poll(step))
        return None if HAS_TWO_CALLS and ids else self.output

    def sample_tokens(self, grammar_output):
        return self.output

    def _sample(self, step, request_id, computed):
        drafts = step.scheduled_spec_decode_tokens.get(request_id, [])
        length = computed + step.num_scheduled_tokens[request_id] - len(drafts)
        if length < self.lengths[request_id]:
            return []
        kept = drafts.index(WRONG_TOKEN) if WRONG_TOKEN in drafts else len(drafts)
        self.lengths[request_id] = length + kept + 1
        return [token_at(length + offset) for offset in range(kept + 1)]

    def take_draft_token_ids(self):
        """The first draft is always right, and the second always wrong."""
        drafts = [[token_at(self.lengths[name]), WRONG_TOKEN] for name in self.sampled_ids]
        return outputs.DraftTokenIds(self.sampled_ids, drafts)

    def execute_dummy_batch(self):
        time.sleep(STEP_SECONDS)

    def get_kv_cache_spec(self):
        spec = kv_cache_interface.FullAttentionSpec
        mla = {"use_mla": False} if "use_mla" in spec.__dataclass_fields__ else {}
        return {"layers.0": spec(**PAGE, **mla)}

    def get_kv_cache_layer_configs(self):
        from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

        spec = kv_cache_interface.AttentionSpec(**PAGE)
        return {"layers.0": FullAttentionManager.layer_config(spec)}

    def get_supported_kv_cache_layouts(self):
        return ["LBNHC"]

    def determine_available_memory(self):
        return BLOCKS * PAGE_BYTES

    def get_supported_tasks(self):
        return ("generate",)

    def compile_or_warm_up_model(self):
        return worker_base.CompilationTimes(0, 0) if HAS_TWO_CALLS else None

    def _do_nothing(self, *args, **kwargs):
        pass

    load_model = initialize_cache = initialize_from_config = _do_nothing
    get_kv_connector_handshake_metadata = _do_nothing

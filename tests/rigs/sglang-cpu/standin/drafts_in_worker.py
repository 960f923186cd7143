"""STANDALONE speculation for 0.5.9, whose workers extend a request's output_ids themselves.

Prefill is the real model's. A later step runs no model: it gives 1 to draft_tokens made-up tokens.
"""

import torch
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.mem_cache.common import alloc_token_slots


class StandaloneWorker:
    def __init__(self, server_args, target_worker, **kwargs):
        self.target_worker, self.model_runner = target_worker, target_worker.model_runner
        self.model_config = target_worker.model_config
        self.draft_tokens = server_args.speculative_num_draft_tokens

    def clear_cache_pool(self):
        pass

    def forward_batch_generation(self, batch):
        if batch.forward_mode.is_extend():
            return self.target_worker.forward_batch_generation(batch.get_model_worker_batch())
        counts = torch.tensor([self._extend(batch, req) for req in batch.reqs])
        batch.seq_lens, batch.seq_lens_cpu = batch.seq_lens + counts, batch.seq_lens_cpu + counts
        return GenerationBatchResult(
            next_token_ids=torch.tensor([req.output_ids[-1] for req in batch.reqs]),
            num_accepted_tokens=int((counts - 1).sum()),
        )

    def _extend(self, batch, req):
        start, count = req.seqlen - 1, 0
        while count <= req.spec_verify_ct % self.draft_tokens and not req.finished():
            req.output_ids.append(3 + req.seqlen % 1000)
            req.check_finished()
            count += 1
        req.spec_verify_ct += 1
        req.spec_accepted_tokens += count - 1
        slots = alloc_token_slots(batch.tree_cache, count)
        batch.req_to_token_pool.req_to_token[req.req_pool_idx, start : start + count] = slots
        req.kv_committed_len = req.kv_allocated_len = start + count
        return count

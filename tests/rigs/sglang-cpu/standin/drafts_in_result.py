"""NGRAM speculation for 1.0.1, whose workers leave the accepted tokens to the scheduler.

Prefill is the real model's. A later step runs no model: it gives 1 to draft_tokens made-up tokens.
"""

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.runtime_context import get_spec
from sglang.srt.speculative.base_spec_worker import BaseSpecWorker
from sglang.srt.speculative.ngram_info import NgramVerifyInput


class NGRAMWorker(BaseSpecWorker):
    draft_worker = None

    def __init__(self, target_worker, **kwargs):
        super().__init__()
        self._target_worker, self.model_runner = target_worker, target_worker.model_runner
        self.speculative_num_draft_tokens = get_spec().speculative_num_draft_tokens
        self.steps = 0

    def alloc_memory_pool(self, **kwargs):
        pass

    def init_attention_backends(self):
        pass

    def clear_cache_pool(self):
        pass

    def forward_batch_generation(self, batch, on_publish=None, pp_proxy_tensors=None):
        size, width = len(batch.reqs), self.speculative_num_draft_tokens
        tokens = (3 + (batch.seq_lens[:, None] + torch.arange(width)) % 1000).int().flatten()
        counts = torch.ones(size, dtype=torch.int32)
        if batch.forward_mode.is_extend():
            result = self.target_worker.forward_batch_generation(batch)
            logits, given, lengths = result.logits_output, result.next_token_ids, batch.seq_lens
        else:
            counts += self.steps % width
            self.steps += 1
            logits, given, lengths = LogitsProcessorOutput(None), tokens, batch.seq_lens + counts
        if on_publish:
            on_publish(lengths)
        return GenerationBatchResult(
            logits_output=logits,
            next_token_ids=given,
            accept_lens=counts,
            new_seq_lens=lengths,
            next_draft_input=NgramVerifyInput(
                draft_token_num=width,
                new_seq_lens=lengths,
                accept_tokens=tokens,
                accept_lens=counts,
            ),
            speculative_num_draft_tokens=width,
        )

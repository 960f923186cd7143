#include "session/cause.h"

#include "base/text.h"

const struct cause_words cause_words[CAUSE_COUNT] = {
    [CAUSE_FRONTEND] = { "frontend", "parsing and tokenizing" },
    [CAUSE_HANDOVER] = { "handover", "the way from the prefill node" },
    [CAUSE_PICKUP] = { "pickup", "waiting for the step in flight" },
    [CAUSE_REMOTE_PREFILL] = { "remote_prefill", "another node's prefill and its transfer" },
    [CAUSE_KV_TRANSFER] = { "kv_transfer", "waiting for a remote KV cache" },
    [CAUSE_QUEUED] = { "queued", "queueing behind other requests" },
    [CAUSE_TOKEN_BUDGET] = { "token_budget_full", "steps that the token budget added" },
    [CAUSE_KV_FULL] = { "kv_full", "waiting for KV blocks" },
    [CAUSE_ADAPTER] = { "adapter_wait", "waiting for a place for a LoRA adapter" },
    [CAUSE_GRAMMAR] = { "grammar_wait", "waiting for a grammar to compile" },
    [CAUSE_POLICY] = { "scheduler_policy", "being held back while there was room" },
    [CAUSE_PREFILL] = { "prefill", "computing the prompt" },
    [CAUSE_DECODE] = { "decode", "computing the output" },
    [CAUSE_PREFILL_STALL] = { "prefill_stall", "other requests' prompts" },
    [CAUSE_PREEMPTED] = { "preempted", "preemption" },
    [CAUSE_LOSS + LOSS_GC] = { "gc_pause", "garbage collection" },
    [CAUSE_LOSS + LOSS_COMPILE] = { "graph_compile", "graph compilation" },
    [CAUSE_LOSS + LOSS_STALL] = { "engine_stall", "an engine that stood still" },
    [CAUSE_LOSS + LOSS_RANK] = { "slow_rank", "a slow rank" },
    [CAUSE_LOSS + LOSS_HOST] = { "host_gap", "the host's work, while the devices idled" },
    [CAUSE_HOST_LAUNCH] = { "host_launch", "steps at the pace of the host's launches" },
    [CAUSE_COLD_START] = { "cold_start", "the engine's first steps" },
    [CAUSE_CPU_THROTTLED] = { "cpu_throttled", "the CPU quota" },
    [CAUSE_CPU_CONTENTION] = { "cpu_contention", "waiting for a CPU" },
    [CAUSE_NPU_THROTTLED] = { "npu_throttled", "a lowered NPU clock" },
    [CAUSE_GRAPH_MISS] = { "graph_miss", "steps without a graph" },
    [CAUSE_UNEXPLAINED] = { "unexplained", "slow steps with no recorded cause" },
};

const char *cause_phrase(const char *name)
{
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        if (text_equal(cause_words[cause].name, name))
            return cause_words[cause].phrase;
    return name;
}

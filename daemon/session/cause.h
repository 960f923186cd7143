/* What a request's time can go to. Each nanosecond of each request has one of these. */
#pragma once

/* What a step can lose time to, as its own events show. */
enum loss {
    LOSS_GC,
    LOSS_COMPILE,
    LOSS_STALL,
    LOSS_RANK,
    LOSS_HOST,
    LOSS_COUNT
};

enum cause {
    /* Waits for the prompt's turn. */
    CAUSE_FRONTEND,
    CAUSE_HANDOVER,
    CAUSE_PICKUP,
    CAUSE_REMOTE_PREFILL,
    CAUSE_KV_TRANSFER,
    CAUSE_QUEUED,
    CAUSE_TOKEN_BUDGET,
    CAUSE_KV_FULL,
    CAUSE_ADAPTER,
    CAUSE_GRAMMAR,
    CAUSE_POLICY,

    /* The model's work. */
    CAUSE_PREFILL,
    CAUSE_DECODE,
    CAUSE_PREFILL_STALL,
    CAUSE_PREEMPTED,

    /* What steps took beyond their work. Whoever waits for such a step pays. */
    CAUSE_LOSS, /* the first of one for each enum loss */
    CAUSE_HOST_LAUNCH = CAUSE_LOSS + LOSS_COUNT,
    CAUSE_COLD_START, /* from here to the last but one, rules claim time from the causes above */
    CAUSE_CPU_THROTTLED,
    CAUSE_CPU_CONTENTION,
    CAUSE_NPU_THROTTLED,
    CAUSE_GRAPH_MISS,
    CAUSE_UNEXPLAINED,
    CAUSE_COUNT
};

#define CAUSE_CLAIMED CAUSE_COLD_START
#define CLAIM_COUNT (CAUSE_UNEXPLAINED - CAUSE_CLAIMED)

extern const struct cause_words {
    const char *name;
    const char *phrase; /* follows "goes to" */
} cause_words[CAUSE_COUNT];

/* The name itself if no cause has it. */
const char *cause_phrase(const char *name);

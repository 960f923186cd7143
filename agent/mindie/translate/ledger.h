/* What has been heard of each recent request, by id. */
#pragma once

#include <sys/queue.h>

#include "agent/npuprof.h"

#define LEDGER_BUCKETS 4096
#define LIFE_BATCHES_MAX 4

/* How far a request's output has come: see tokens.c. */
struct progress {
    bool has_iter;
    uint32_t first_iter, iter;
    int64_t in_prompt; /* outputs that a recomputation has moved there */
    int64_t counted;   /* tokens passed on */
};

/* What starts afresh when an id is used again. Times are 0 until known. */
struct story {
    uint64_t arrived_ns;
    uint64_t held_token_ns; /* a token that may yet turn out to be none */
    uint64_t ended_ns;      /* while its finish waits for the count of its tokens */
    uint32_t input_tokens;  /* or NPUPROF_UNKNOWN */
    uint32_t prefilled_tokens;
    struct progress progress;
    bool is_known;  /* heard of before the message at hand */
    bool is_probe;  /* a health check's */
    bool is_remote; /* prefilled on another node */
    bool was_scheduled, has_tokens, is_preempted, was_delivered, is_finished;

    /* The batches that owe it an answer, oldest first. */
    uint32_t scheduler, awaited_count;
    uint64_t awaited[LIFE_BATCHES_MAX];
};

struct life {
    LIST_ENTRY(life) bucket;
    TAILQ_ENTRY(life) by_use, by_end;
    void *process;
    char *link; /* if the id is the engine's number for a request: the request's own id */
    struct story story;
    char id[];
};

TAILQ_HEAD(life_queue, life);

struct ledger {
    uint64_t seed;
    size_t count;
    struct life_queue by_use; /* the stalest first */
    LIST_HEAD(, life) buckets[LEDGER_BUCKETS];
};

/* Of zeroed memory. */
void ledger_init(struct ledger *ledger);

/* These follow a link. The second adds an id that is new, and gives NULL without memory. */
struct life *ledger_find(struct ledger *ledger, const char *id);
struct life *ledger_enter(struct ledger *ledger, const char *id, void *process);

void ledger_link(struct ledger *ledger, const char *number, const char *id, void *process);
void ledger_remove(struct ledger *ledger, struct life *life);

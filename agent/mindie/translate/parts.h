/* What the parts of the translator share. */
#pragma once

#include "ledger.h"
#include "message.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

#define SCHEDULERS_MAX 64
#define IN_FLIGHT_MAX 8
#define MEMBERS_MAX 8192

enum gauge {
    GAUGE_FREE_BLOCKS,
    GAUGE_FREE_HOST_BLOCKS,
    GAUGE_WAITING,
    GAUGE_RUNNING,
    GAUGE_SWAPPED,
    GAUGE_COUNT,
};

/* MindIE runs a scheduler thread for each data-parallel rank. */
struct scheduler {
    uint32_t number, tid, dp_rank;
    uint32_t waiting, running; /* in this round, or NPUPROF_UNKNOWN */
    uint64_t begun, ended;     /* batches */
    struct flight {
        void *process;
        uint64_t handle;
        uint64_t continued_ns; /* when a prompt in it had its next chunk scheduled; or 0 */
    } flights[IN_FLIGHT_MAX];
};

/* Figures that MindIE does not state. The session says so when one is first used. */
enum derivation {
    DERIVED_STEP_TOKENS,
    DERIVED_BATCH_END,
    DERIVED_BATCH_TOKENS,
    DERIVED_INPUT_TOKENS,
    DERIVED_OUTPUT_TOKENS,
    DERIVED_ABORT,
    DERIVED_DEVICE_TIME,
    DERIVED_COUNT,
};

struct translator {
    const struct mindie_sink *sink;
    const char *domains;
    uint32_t kv_blocks;
    bool is_noted[DERIVED_COUNT];

    /* Which events this MindIE turns out to have. */
    bool has_responses, has_executions, has_deliveries, has_links;

    uint32_t step_width; /* the most tokens that a step gives a request; above 1 with speculation */
    bool is_width_exact;

    struct ledger ledger;
    struct life_queue ending; /* by ended_ns */

    STAILQ_HEAD(, parked) parked;
    size_t parked_bytes;

    uint32_t scheduler_count;
    struct scheduler schedulers[SCHEDULERS_MAX];
    uint32_t gauges[SCHEDULERS_MAX][GAUGE_COUNT]; /* by data-parallel rank */

    struct message message;
    struct npuprof_member members[MEMBERS_MAX];
};

typedef void message_handler(struct translator *translator, const struct message *message);
typedef void entrant_handler(struct translator *translator, const struct message *message,
                             const struct entrant *entrant, struct life *life);

/* translator.c */
void translator_note(struct translator *translator, void *process, enum derivation derivation);

/* lives.c */
entrant_handler life_on_encode, life_on_arrival, life_on_remote_arrival, life_on_enqueue,
    life_on_execution, life_on_response, life_on_delivery, life_on_http_end, life_on_handover,
    life_on_swap, life_on_state;
void life_preempt(struct translator *translator, struct life *life, uint64_t time_ns);
/* Passes on what was held back for it. */
void life_settle(struct translator *translator, struct life *life, uint64_t now_ns);

/* steps.c */
message_handler steps_on_schedule, steps_on_queue, steps_on_cache, steps_on_forward;
bool steps_is_prefill(const struct message *message, const struct entrant *entrant,
                      const struct life *life);
/* The oldest batch that the request waits for is done. */
void steps_note_answer(struct translator *translator, struct life *life, uint64_t time_ns);

/* tokens.c */
void tokens_note_iter(struct translator *translator, struct progress *progress, uint32_t iter);
/* Those of its next response. `total` is the whole reply's at the last, or NPUPROF_UNKNOWN. */
uint32_t tokens_take(const struct translator *translator, struct progress *progress,
                     uint32_t total);

/* spans.c */
void span_keep(struct translator *translator, const struct message *message, bool lists_requests);

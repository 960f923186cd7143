/* Where one request's time went. Both the ledger and `explain` are made of these. */
#pragma once

#include "analysis/diagnosis/step_sums.h"

/* Time for which a rank is to blame, or else another request. */
struct blame {
    const struct engine_process *rank;
    request_key request;
    int32_t input_tokens;
    int64_t time_ns;
};

typedef VECTOR(struct blame) blames;

struct account_blames {
    blames of[CAUSE_COUNT]; /* the costliest first */
    bool is_out_of_memory;
};

void account_blames_clear(struct account_blames *culprits);

/* The first adds up to the time to the first token, and the second to the rest of the life. */
struct account {
    int64_t ttft_ns[CAUSE_COUNT], decode_ns[CAUSE_COUNT];
};

/* What settles the timelines of one replica. It is quickest if they come in order. */
struct accountant {
    struct step_sums sums;
    struct spool_cursor preemptions;
    uint32_t near; /* a step */
};

/* The steps must be loaded, and have their claims. False without memory. */
bool accountant_begin(struct accountant *accountant, const struct replica *replica);
void accountant_clear(struct accountant *accountant);

/*
 * Adds a leg's time, at a cost that does not depend on its length. `culprits` may be NULL; finding
 * them goes through the leg's steps.
 */
void account_add_leg(struct account *account, struct accountant *accountant,
                     const struct request_timeline *leg, struct account_blames *culprits);

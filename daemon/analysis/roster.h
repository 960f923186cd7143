/*
 * Which requests were in a batch. The session stores runs of like steps; this sweeps over each
 * scheduler's runs and holds only those that are under way, so ask for batches in their order.
 */
#pragma once

#include "analysis/batch.h"

struct batch_member {
    int64_t request;  /* its row */
    const char *name; /* the engine's id; may be ill-formed UTF-8 */
    int32_t tokens;
    int64_t sequence_length; /* or COUNT_UNKNOWN */
    bool is_prefill;
};

struct batch_members {
    const struct batch_member *items;
    size_t count;
};

/* The sum of the sequence lengths of a batch's other members. Negative if that is not known. */
static inline double batch_context_beside(const struct batch *batch, struct batch_members members)
{
    double context = (double)batch->context_tokens;

    for (size_t i = 0; i < members.count; i++)
        context -= (double)count_or_zero(members.items[i].sequence_length);
    return context;
}

struct roster;

int roster_new(struct roster **ret, struct session *session, struct error *error);
/*
 * Quicker, for batches that come scheduler by scheduler. Its members' names are empty, and it can
 * leave out all that decode. Free it even if this fails.
 */
int roster_new_one_pass(struct roster **ret, struct session *session, bool has_only_prefills,
                        struct error *error);
void roster_free(struct roster *roster);
DEFINE_AUTO(roster)

/* The result is valid until the next call. */
int roster_members(struct roster *roster, const struct batch *batch, struct batch_members *ret,
                   struct error *error);

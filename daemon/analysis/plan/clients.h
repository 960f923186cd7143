/* Makes a replay's calls, in the order in which they reach the schedulers. */
#pragma once

#include "analysis/plan/load.h"
#include "analysis/plan/random.h"

struct clients {
    const struct load *load;
    struct offered_load offered;
    struct random random; /* its own, so that every rate gets the same luck */
    bool is_recorded;     /* it offers the load itself */
    struct spool_cursor recorded;
    size_t made, gap_index;
    int64_t arrived_ns, sent_ns; /* of the last that was made */
    int64_t opening_gap_ns;
    double gap_scale;
    struct call next;
    bool has_next;
    int64_t *answers_ns; /* a ring, with a place for each client */
    size_t answers;
};

/* False without memory. */
bool clients_init(struct clients *clients, const struct load *load, struct offered_load offered,
                  uint64_t seed);
void clients_clear(struct clients *clients);

/* The next call, which is sent at `sent_ns`. NULL if none comes until another is answered. */
const struct call *clients_peek(struct clients *clients);

static inline void clients_pop(struct clients *clients)
{
    clients->has_next = false;
}

static inline bool clients_are_done(const struct clients *clients)
{
    return clients->made == clients->offered.requests && !clients->has_next;
}

void clients_answer(struct clients *clients, int64_t time_ns);

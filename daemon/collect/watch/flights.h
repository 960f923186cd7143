/* The requests that are in flight, as far as a table of fixed size can tell. */
#pragma once

#include "session/record/requests.h"

#define FLIGHTS 16384

/* Times are UNKNOWN until seen. A finished one stays for its stragglers while there is room. */
struct flight {
    uint64_t key, instance;
    const void *reporter; /* the process that first told of it */
    int64_t arrived_ns, first_token_ns, token_ns, finished_ns;
    int64_t seen_ns; /* its latest event; 0 in an empty slot */
    int64_t queued_ns, scheduled_ns;
    uint32_t input_tokens; /* 0 until seen */
    bool is_given_up;      /* aborted or failed */
};

struct flights {
    struct flight slots[FLIGHTS];
};

/* Never NULL: it takes the place of another if need be. */
struct flight *flights_find(struct flights *flights, uint64_t instance, const void *reporter,
                            const struct mention *mention);

/* Forgets all that was seen of it. */
void flight_restart(struct flight *flight, const void *reporter);

/* A process has gone, and the one that replaces it may use the same ids. */
void flights_forget(struct flights *flights, const void *reporter);

/* Those of an instance that were last heard of before a time. */
unsigned flights_count(const struct flights *flights, uint64_t instance, int64_t before_ns);
/* Stops counting them: their finishes may have been lost. */
void flights_write_off(struct flights *flights, uint64_t instance, int64_t now_ns);

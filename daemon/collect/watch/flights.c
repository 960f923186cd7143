#include "collect/watch/flights.h"

#include "proto/hash.h"

#define WAYS 8

static bool is_flying(const struct flight *flight)
{
    return flight->seen_ns && flight->finished_ns == UNKNOWN;
}

static bool is_better_lost(const struct flight *a, const struct flight *b)
{
    return is_flying(a) != is_flying(b) ? is_flying(b) : a->seen_ns < b->seen_ns;
}

void flight_restart(struct flight *flight, const void *reporter)
{
    flight->arrived_ns = flight->queued_ns = flight->scheduled_ns = flight->first_token_ns =
        UNKNOWN;
    flight->token_ns = flight->finished_ns = UNKNOWN;
    flight->input_tokens = 0;
    flight->is_given_up = false;
    flight->reporter = reporter;
}

struct flight *flights_find(struct flights *flights, uint64_t instance, const void *reporter,
                            const struct mention *mention)
{
    uint64_t key = hash_bytes(instance, mention->id, mention->id_size);
    struct flight *set = &flights->slots[key % (FLIGHTS / WAYS) * WAYS], *victim = set;

    for (struct flight *flight = set; flight < set + WAYS; flight++) {
        if (flight->key == key) {
            flight->seen_ns = mention->time_ns;
            return flight;
        }
        if (is_better_lost(flight, victim))
            victim = flight;
    }
    *victim = (struct flight){ key, instance, .seen_ns = mention->time_ns };
    flight_restart(victim, reporter);
    return victim;
}

void flights_forget(struct flights *flights, const void *reporter)
{
    for (struct flight *flight = flights->slots; flight < flights->slots + FLIGHTS; flight++)
        if (flight->reporter == reporter)
            *flight = (struct flight){ 0 };
}

unsigned flights_count(const struct flights *flights, uint64_t instance, int64_t before_ns)
{
    unsigned count = 0;

    for (const struct flight *flight = flights->slots; flight < flights->slots + FLIGHTS; flight++)
        count += flight->instance == instance && is_flying(flight) && flight->seen_ns < before_ns;
    return count;
}

void flights_write_off(struct flights *flights, uint64_t instance, int64_t now_ns)
{
    for (struct flight *flight = flights->slots; flight < flights->slots + FLIGHTS; flight++)
        if (flight->instance == instance && is_flying(flight))
            flight->finished_ns = now_ns;
}

/* A rule is a function and a row in the table at the end of one of the rules_*.c files. */
#pragma once

#include "diagnosis/advice.h"
#include "diagnosis/toll.h"

enum severity {
    SEVERITY_INFO,
    SEVERITY_WARNING,
    SEVERITY_CRITICAL
};

enum need {
    NEEDS_REQUESTS = 1,
    NEEDS_STEPS = 2,
};

/* One rule, put to one replica. */
struct inquiry {
    const struct scene *scene;
    const struct replica *replica;
    double *lost_ns; /* zeroes, for toll_of_slots() */
    const struct rule *rule;
    struct verdicts *verdicts;
    bool is_out_of_memory;
    int failure; /* to read the session, with `error` */
    struct error *error;
};

#define CHECKED NULL

/* What follows from any cause that slows the whole engine down. */
#define SLOWS_ALL "queue_saturated kv_full"

/* A table ends with a row that has no name. Of two rows with one name, the first to report wins. */
struct rule {
    const char *name;
    /* Returns CHECKED, or why it could not check. */
    const char *(*check)(struct inquiry *inquiry);
    enum need needs;
    const char *metrics;  /* those that it reads, with spaces between */
    const char *explains; /* the rules whose findings can be its effects, likewise */
    const struct remedy *remedies;
    struct {
        const char *sql, *lacks; /* the latter says why it gives no row */
        bool is_hint;
    } query; /* see rules_operators.c */
};

extern const struct rule scheduler_rules[], step_rules[], host_rules[], device_rules[],
    request_rules[], node_rules[], operator_rules[];
extern const struct remedy host_bound_remedies[], slow_rank_remedies[];

/* A piece of evidence: JSON, which is taken, if there is any; or else a number. */
struct clue {
    const char *name;
    double number;
    json_t *json;
};

#define CLUES(...) ((const struct clue[]){ __VA_ARGS__, { 0 } })

/* Reports a finding. A warning that cost next to nothing becomes an info. */
void report(struct inquiry *inquiry, enum severity severity, struct toll toll,
            const struct clue *clues, const char *title, ...) PRINTF(5);

/* The toll of what the rule has put in `lost_ns`. */
static inline struct toll inquiry_toll(struct inquiry *inquiry, enum payers payers)
{
    return toll_of_slots(inquiry->replica, inquiry->lost_ns, payers);
}

static inline void inquiry_lose(struct inquiry *inquiry, const struct slot *slot, double time_ns)
{
    double *lost_ns = &inquiry->lost_ns[slot - inquiry->replica->slots.items];

    *lost_ns = fmax(*lost_ns, time_ns);
}

/* Frees the values. NAN if there are none. */
static inline double inquiry_median(struct inquiry *inquiry, struct values *values)
{
    struct distribution distribution;

    inquiry->is_out_of_memory |= !values_finish(values, &distribution);
    return distribution.percentiles[P50];
}

/* The toll of all that was booked as this loss. */
struct toll inquiry_toll_of(struct inquiry *inquiry, enum loss loss);

/* For a rule about a whole instance, which is put to each of its replicas. */
bool inquiry_is_first_of_instance(const struct inquiry *inquiry);

#define ACTOR_NAME_SIZE 160

/* "rank 3", "the scheduler on node7" or the like. It lasts to the end of the enclosing block. */
#define ACTOR_NAME(actor) actor_name(actor, (char[ACTOR_NAME_SIZE]){ 0 })
const char *actor_name(const struct actor *actor, char buffer[static ACTOR_NAME_SIZE]);

/* Without one, a finding names the node of its scheduler. */
// clang-format off
#define NODE_CLUE(name) { "node", NAN, json_string(name) }
#define ACTOR_CLUES(actor) \
    { "rank", count_or_nan((actor)->rank) }, { "pid", count_or_nan((actor)->pid) }, \
    NODE_CLUE((actor)->node_name), { "device", count_or_nan((actor)->device) }
// clang-format on

static inline const char *plural(double count)
{
    return count == 1 ? "" : "s";
}

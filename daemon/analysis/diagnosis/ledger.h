/* Where requests' time went: the sum of their accounts. */
#pragma once

#include "analysis/diagnosis/account.h"
#include "analysis/diagnosis/cost.h"
#include "analysis/filter.h"

/* TTFT is of the requests that the summary's is of, and decoding of those that also finished. */
struct ledger {
    struct ledger_side {
        double requests, time_ns[CAUSE_COUNT];
    } ttft, decode;
};

static inline double ledger_side_ns(const struct ledger_side *side)
{
    double sum_ns = 0;

    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        sum_ns += side->time_ns[cause];
    return sum_ns;
}

/* The share of decoding that went to other requests' prompts. */
static inline double ledger_prompts_share(const struct ledger *ledger)
{
    return ratio(ledger->decode.time_ns[CAUSE_PREFILL_STALL], ledger_side_ns(&ledger->decode));
}

static inline bool ledger_is_crowded(const struct ledger *ledger)
{
    return ledger_prompts_share(ledger) >= 0.5;
}

void ledger_merge(struct ledger *ledger, const struct ledger *other);

/* {"ttft_ms", "decode_ms"}, each a list of {"cause", "ms"}: means, the largest first. */
json_t *ledger_describe(const struct ledger *ledger);

enum ledger_sides {
    SIDE_TTFT = 1,
    SIDE_DECODE = 2,
    SIDE_BOTH = 3
};

/* Adds each cause's time in those sides of such JSON, times `weight`. */
void ledger_weigh(const json_t *ledger, enum ledger_sides sides, double weight,
                  double time_ms[static CAUSE_COUNT]);

/* A list of {"cause", "ms"} of those that are not 0, the largest in either direction first. */
json_t *ledger_describe_times(const double time_ms[static CAUSE_COUNT]);

/* The tenth of the requests with the longest TTFT, and the tenth with the longest TPOT. */
struct slowest_tenth {
    double least_ttft_ms, least_tpot_ms;
    struct ledger ledger;
};

/* Of those that arrived in that range. False without memory. */
bool slowest_tenth_begin(struct slowest_tenth *tenth, const struct workload *workload,
                         struct range range);

/* The ledger of some requests of one replica, with what rules need to know of its entries. */
struct entries {
    struct ledger ledger;
    double requests, ttft_ms;   /* of all, with those that the window cut or that failed */
    struct cost of[CAUSE_LOSS]; /* only the waits, and CAUSE_PREEMPTED */
    struct cost burst;          /* what requests that came at once waited; not in the above */
    struct time_range queue;    /* see came_in_burst() */
};

/* To be asked in the order of their starts. `queue`, at first zeroes, is when some last waited. */
bool came_in_burst(struct time_range *queue, const struct life *life);

/* Adds a timeline. They must come in the order of their starts. */
void entries_add(struct entries *entries, struct slowest_tenth *tenth,
                 struct accountant *accountant, const struct request_timeline *timeline);
void entries_merge(struct entries *entries, const struct entries *other);

#include "analysis/diagnosis/cost.h"

#include <string.h>

void cost_charge(struct cost *cost, double running_ms, double queue_ms)
{
    cost->running_ms += running_ms;
    cost->queue_ms += queue_ms;
    cost->worst_ms = fmax(cost->worst_ms, running_ms + queue_ms);
    cost->requests += running_ms + queue_ms > 0;
}

void cost_extend(struct cost *cost, int64_t start_ns, int64_t end_ns)
{
    cost->start_ns = cost->has_range ? MIN(cost->start_ns, start_ns) : start_ns;
    cost->end_ns = cost->has_range ? MAX(cost->end_ns, end_ns) : end_ns;
    cost->has_range = true;
}

void cost_merge(struct cost *cost, struct cost other)
{
    cost->running_ms += other.running_ms;
    cost->queue_ms += other.queue_ms;
    cost->worst_ms = fmax(cost->worst_ms, other.worst_ms);
    cost->lost_ms = fmax(cost->lost_ms, other.lost_ms);
    cost->requests = MAX(cost->requests, other.requests);
    if (other.has_range)
        cost_extend(cost, other.start_ns, other.end_ns);
}

/* `before_ns[i]` is what the steps before i lost. */
static void charge_request(struct cost *cost, const struct replica *replica,
                           const struct request_steps *at, const double *before_ns,
                           enum payers payers)
{
    size_t backlog =
        at->ready < replica->steps.count ? replica->steps.items[at->ready].backlog : at->ready;
    double prefill_ns = before_ns[at->decode] - before_ns[at->first];
    double decode_ns = before_ns[at->end] - before_ns[at->decode];
    double queue_ns = before_ns[at->first] - before_ns[backlog];

    /* The gap before its first step was a part of its wait. */
    if (at->first < at->decode) {
        const struct step *step = &replica->steps.items[at->first];
        double gap_share =
            fmax(ratio((double)(step->begin_ns - step->from_ns), (double)step_ns(step)), 0);
        double gap_ns = gap_share * (before_ns[at->first + 1] - before_ns[at->first]);

        prefill_ns -= gap_ns;
        queue_ns += gap_ns;
    }
    prefill_ns = payers & PAID_IN_PREFILL ? fmin(prefill_ns, (double)at->prefill_ns) : 0;
    decode_ns = payers & PAID_IN_DECODE ? fmin(decode_ns, (double)at->decode_ns) : 0;
    queue_ns = payers & PAID_IN_QUEUE ? fmin(queue_ns, (double)at->wait_ns) : 0;
    cost_charge(cost, ms(prefill_ns + decode_ns), ms(queue_ns));
}

struct cost cost_of_steps(const struct replica *replica, double *lost_ns, enum payers payers)
{
    size_t count = replica->steps.count;
    struct cost cost = { 0 };
    double sum_ns = 0;

    for (size_t i = 0; i < count; i++) {
        const struct step *step = &replica->steps.items[i];
        double lost = lost_ns[i] > 0 ? fmin(lost_ns[i], (double)step_ns(step)) : 0;

        if (lost > 0)
            cost_extend(&cost, step->from_ns, step->end_ns);
        lost_ns[i] = sum_ns;
        sum_ns += lost;
    }
    lost_ns[count] = sum_ns;
    cost.lost_ms = ms(sum_ns);
    if (replica->timelines.count == 0)
        cost.running_ms = cost.worst_ms = cost.lost_ms;
    if (sum_ns > 0)
        SPOOL_FOREACH (request, &replica->request_steps)
            charge_request(&cost, replica, request, lost_ns, payers);
    memset(lost_ns, 0, (count + 1) * sizeof(*lost_ns));
    return cost;
}

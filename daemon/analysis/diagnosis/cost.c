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
    cost->remaining_ms += other.remaining_ms;
    cost->ttft_ms += other.ttft_ms;
    cost->worst_ms = fmax(cost->worst_ms, other.worst_ms);
    cost->lost_ms = fmax(cost->lost_ms, other.lost_ms);
    cost->requests = MAX(cost->requests, other.requests);
    if (other.has_range)
        cost_extend(cost, other.start_ns, other.end_ns);
}

void cost_add(struct cost *cost, struct cost other)
{
    int64_t requests = cost->requests + other.requests;

    cost_merge(cost, other);
    cost->requests = requests;
}

/* What was lost before a step. `sums_ns` covers only the steps that the replica shows. */
static double lost_before(const struct replica *replica, const double *sums_ns, size_t step)
{
    return sums_ns[clamp((int64_t)(step - replica->skipped_steps), 0,
                         (int64_t)replica->steps.count)];
}

static void charge_request(struct cost *cost, const struct replica *replica,
                           const struct request_steps *at, const double *sums_ns,
                           enum payers payers)
{
    const struct step *steps = replica->steps.items - replica->skipped_steps;
    size_t backlog = at->ready < replica->step_count ? steps[at->ready].backlog : at->ready;
    double admitted_ns = lost_before(replica, sums_ns, at->first);
    double started_ns = lost_before(replica, sums_ns, at->decode);

    /* The gap before its first step was a part of its wait. */
    if (at->first < at->decode && started_ns > admitted_ns) {
        const struct step *step = &steps[at->first];

        admitted_ns +=
            fmax(ratio((double)(step->begin_ns - step->from_ns), (double)step_ns(step)), 0) *
            (lost_before(replica, sums_ns, at->first + 1) - admitted_ns);
    }

    double prefill_ns = MIN(started_ns - admitted_ns, (double)at->prefill_ns);
    /* A batch can be made while the step before still runs. What that lost was then in the wait. */
    admitted_ns = started_ns - prefill_ns;

    double decode_ns =
        MIN(lost_before(replica, sums_ns, at->end) - started_ns, (double)at->decode_ns);
    double queue_ns =
        MIN(admitted_ns - lost_before(replica, sums_ns, backlog), (double)at->wait_ns);

    prefill_ns = payers & PAID_IN_PREFILL ? prefill_ns : 0;
    decode_ns = payers & PAID_IN_DECODE ? decode_ns : 0;
    queue_ns = payers & PAID_IN_QUEUE ? queue_ns : 0;
    cost_charge(cost, ms(prefill_ns + decode_ns), ms(queue_ns));
    cost->ttft_ms +=
        ms(prefill_ns + MIN(queue_ns, admitted_ns - lost_before(replica, sums_ns, at->ready)));
}

struct cost cost_of_steps(const struct replica *replica, double *lost_ns,
                          struct request_extent requests, enum payers payers)
{
    struct spool_cursor cursor = spool_open(&replica->request_steps);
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
    for (size_t i = requests.first; sum_ns > 0 && i < requests.end; i++)
        charge_request(&cost, replica, spool_at(&cursor, i), lost_ns, payers);
    memset(lost_ns, 0, (count + 1) * sizeof(*lost_ns));
    return cost;
}

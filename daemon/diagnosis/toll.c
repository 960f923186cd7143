#include "diagnosis/toll.h"

#include <string.h>

void toll_charge(struct toll *toll, double running_ms, double queue_ms)
{
    toll->running_ms += running_ms;
    toll->queue_ms += queue_ms;
    toll->worst_ms = fmax(toll->worst_ms, running_ms + queue_ms);
    toll->requests += running_ms + queue_ms > 0;
}

void toll_extend(struct toll *toll, int64_t start_ns, int64_t end_ns)
{
    toll->start_ns = toll->has_range ? MIN(toll->start_ns, start_ns) : start_ns;
    toll->end_ns = toll->has_range ? MAX(toll->end_ns, end_ns) : end_ns;
    toll->has_range = true;
}

void toll_merge(struct toll *toll, struct toll other)
{
    toll->running_ms += other.running_ms;
    toll->queue_ms += other.queue_ms;
    toll->worst_ms = fmax(toll->worst_ms, other.worst_ms);
    toll->lost_ms = fmax(toll->lost_ms, other.lost_ms);
    toll->requests = MAX(toll->requests, other.requests);
    if (other.has_range)
        toll_extend(toll, other.start_ns, other.end_ns);
}

/* `before_ns[i]` is what the slots before i lost. */
static void charge_stay(struct toll *toll, const struct replica *replica, const struct stay *stay,
                        const double *before_ns, enum payers payers)
{
    const struct life *life = &stay->life;
    double prefill_ns = before_ns[stay->decode] - before_ns[stay->first];
    double decode_ns = before_ns[stay->end] - before_ns[stay->decode];
    double queue_ns = before_ns[stay->first] - before_ns[stay->backlog];

    /* The gap before its first step was a part of its wait. */
    if (stay->first < stay->decode) {
        const struct slot *slot = &replica->slots.items[stay->first];
        double gap_share =
            fmax(ratio((double)(slot->begin_ns - slot->from_ns), (double)slot_ns(slot)), 0);
        double gap_ns = gap_share * (before_ns[stay->first + 1] - before_ns[stay->first]);

        prefill_ns -= gap_ns;
        queue_ns += gap_ns;
    }
    prefill_ns = payers & PAID_IN_PREFILL
                     ? fmin(prefill_ns, (double)(life->decode_ns - life->prefill_ns))
                     : 0;
    decode_ns =
        payers & PAID_IN_DECODE ? fmin(decode_ns, (double)(life->end_ns - life->decode_ns)) : 0;
    toll_charge(toll, ms(prefill_ns + decode_ns),
                payers & PAID_IN_QUEUE ? fmin(ms(queue_ns), stay_wait_ms(stay)) : 0);
}

struct toll toll_of_slots(const struct replica *replica, double *lost_ns, enum payers payers)
{
    size_t count = replica->slots.count;
    struct toll toll = { 0 };
    double sum_ns = 0;

    for (size_t i = 0; i < count; i++) {
        const struct slot *slot = &replica->slots.items[i];
        double lost = lost_ns[i] > 0 ? fmin(lost_ns[i], (double)slot_ns(slot)) : 0;

        if (lost > 0)
            toll_extend(&toll, slot->from_ns, slot->end_ns);
        lost_ns[i] = sum_ns;
        sum_ns += lost;
    }
    lost_ns[count] = sum_ns;
    toll.lost_ms = ms(sum_ns);
    if (replica->stays.count == 0)
        toll.running_ms = toll.worst_ms = toll.lost_ms;
    for (size_t i = 0; sum_ns > 0 && i < replica->stays.count; i++)
        charge_stay(&toll, replica, replica->stays.items[i], lost_ns, payers);
    memset(lost_ns, 0, (count + 1) * sizeof(*lost_ns));
    return toll;
}

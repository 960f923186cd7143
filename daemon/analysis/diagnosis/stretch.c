#include "analysis/diagnosis/stretch.h"

#define JUDGED_NS (10 * NS_PER_S)

static struct range phase_in_scope(const struct workload *workload, size_t index,
                                   struct range scope)
{
    const struct phase *phase = &workload->phases.items[index];

    if (index > 0)
        scope.from_ns = MAX(scope.from_ns, phase->start_ns);
    if (index + 1 < workload->phases.count)
        scope.to_ns = MIN(scope.to_ns, phase->end_ns);
    return scope;
}

static bool divide_phase(stretches *all, const struct replica *replica, int phase,
                         struct range range)
{
    AUTO_VECTOR changes found = { 0 };

    if (!changes_find(&found, replica, range) ||
        !vector_push(all, (struct stretch){ range, phase }))
        return false;
    VECTOR_FOREACH (change, &found) {
        all->items[all->count - 1].range.to_ns = change->time_ns;
        if (!vector_push(all, (struct stretch){ { change->time_ns, range.to_ns }, phase, *change }))
            return false;
    }
    return true;
}

/* The last also has a step that has only begun in it: that may be the very freeze in question. */
static void take_steps(struct stretch *stretch, const struct replica *replica, bool is_last)
{
    const struct step *steps = replica->steps.items;

    stretch->first_step = replica_step_at(replica, stretch->range.from_ns);
    stretch->end_step = replica_step_at(replica, stretch->range.to_ns);
    stretch->end_step += is_last && stretch->end_step < replica->steps.count &&
                         steps[stretch->end_step].from_ns < stretch->range.to_ns;
    for (const struct step *step = steps + stretch->first_step; step < steps + stretch->end_step;
         step++) {
        stretch->busy_ns += replica_is_busy(replica, step) ? step_ns(step) : 0;
        stretch->running_ms += ms((double)step_ns(step)) * step->running;
        stretch->request_ms += ms((double)step_ns(step)) * ((double)step->running + step->waiting);
    }
}

/* A cause looks large in the very moment that it marks out, so that is judged as if it were longer.
 */
static void weigh(stretches *all)
{
    VECTOR_FOREACH (stretch, all) {
        int64_t phase_ns = 0;

        VECTOR_FOREACH (other, all)
            phase_ns += other->phase == stretch->phase ? other->busy_ns : 0;
        stretch->weight =
            fmin(ratio((double)stretch->busy_ns, (double)MIN(phase_ns, JUDGED_NS)), 1);
    }
}

/* A queue that a stretch leaves behind is followed through the next. */
static void find_payers(stretches *all, const struct replica *replica)
{
    struct spool_cursor requests = spool_open(&replica->request_steps);

    VECTOR_FOREACH (stretch, all) {
        bool has_next = stretch + 1 < all->items + all->count;

        spool_skip(&requests, struct request_steps, at, at->end <= stretch->first_step);
        stretch->payers = (struct request_extent){ MIN(requests.index, stretch->first_timeline),
                                                   stretch[has_next].end_timeline };
    }
}

bool stretches_make(stretches *ret, const struct workload *workload, const struct replica *replica,
                    struct range scope, struct slowest_tenth *tenth)
{
    CLEANUP(accountant_clear) struct accountant accountant = { 0 };
    struct spool_cursor timelines = spool_open(&replica->timelines);

    for (size_t i = 0; i < workload->phases.count; i++) {
        struct range range = phase_in_scope(workload, i, scope);

        if (range.from_ns < range.to_ns && !divide_phase(ret, replica, (int)i, range))
            return false;
    }
    if ((ret->count == 0 && !vector_push(ret, (struct stretch){ scope, SCOPE_ANY })) ||
        !accountant_begin(&accountant, replica))
        return false;
    VECTOR_FOREACH (stretch, ret) {
        take_steps(stretch, replica, stretch == &ret->items[ret->count - 1]);
        stretch->first_timeline = replica_arrivals_before(replica, stretch->range.from_ns);
        stretch->end_timeline = replica_arrivals_before(replica, stretch->range.to_ns);
        for (size_t i = stretch->first_timeline; i < stretch->end_timeline; i++)
            entries_add(&stretch->entries, tenth, &accountant, spool_at(&timelines, i));
    }
    weigh(ret);
    find_payers(ret, replica);
    return true;
}

void stretch_join(struct stretch *stretch, const struct stretch *next)
{
    stretch->range.to_ns = next->range.to_ns;
    stretch->phase = stretch->phase == next->phase ? next->phase : SCOPE_ANY;
    stretch->weight = 1;
    stretch->end_step = next->end_step;
    stretch->end_timeline = next->end_timeline;
    stretch->payers.end = next->payers.end;
    stretch->busy_ns += next->busy_ns;
    stretch->running_ms += next->running_ms;
    entries_merge(&stretch->entries, &next->entries);
}

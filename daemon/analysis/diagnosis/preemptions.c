#include "analysis/diagnosis/stages.h"

/*
 * A preemption ends with the last chunk before `limit_ns`. With no chunk, it ends with the request
 * if no token followed; otherwise the cache was swapped, for a time that is unknown.
 */
static void find_end(const struct replica *replica, struct preemption *preemption, int64_t limit_ns,
                     struct spool_cursor *chunks)
{
    const struct chunk *chunk;

    preemption->end_ns = preemption->start_ns;
    for (; (chunk = spool_peek(chunks)) && chunk->request <= preemption->request; chunks->index++) {
        const struct step *step = &replica->steps.items[chunk->step];

        if (chunk->request < preemption->request)
            continue;
        if (step->batch->start_ns >= limit_ns)
            break;
        if (step->batch->start_ns >= preemption->start_ns) {
            preemption->end_ns = MIN(step->end_ns, limit_ns);
            preemption->recomputed_tokens += chunk->tokens;
        }
    }
    if (preemption->recomputed_tokens == 0 && preemption->was_final)
        preemption->end_ns = limit_ns;
}

bool preemptions_end(struct replica *replica)
{
    if (replica->have_preemptions_ended)
        return true;

    AUTO_SPOOL __auto_type begun = replica->preemptions;
    struct spool_cursor ahead = spool_open(&begun), chunks = spool_open(&replica->preempted_chunks);

    replica->preemptions = (__typeof__(begun)){ 0 };
    replica->have_preemptions_ended = true;
    SPOOL_FOREACH (each, &begun) {
        const struct preemption *next = spool_at(&ahead, ++ahead.index);
        struct preemption preemption = *each;

        find_end(replica, &preemption,
                 next && next->request == each->request ? next->start_ns : each->end_ns, &chunks);
        if (!spool_push(&replica->preemptions, preemption))
            return false;
    }
    return true;
}

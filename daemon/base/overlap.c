#include "base/overlap.h"

#include <sys/param.h>

/* No operator starts before `until_ns` any more, so the time up to there is settled. */
static void tell(struct overlap *overlap, int64_t until_ns)
{
    while (overlap->told_ns < until_ns) {
        enum occupation occupation = OCCUPIED_BY_NOTHING;
        int64_t to_ns = until_ns;

        if (overlap->computing_end_ns > overlap->told_ns) {
            occupation |= OCCUPIED_BY_COMPUTING;
            to_ns = MIN(to_ns, overlap->computing_end_ns);
        }
        if (overlap->communication_end_ns > overlap->told_ns) {
            occupation |= OCCUPIED_BY_COMMUNICATION;
            to_ns = MIN(to_ns, overlap->communication_end_ns);
        }
        overlap->take(overlap->context, occupation, overlap->told_ns, to_ns);
        overlap->told_ns = to_ns;
    }
}

void overlap_add(struct overlap *overlap, bool is_communication, int64_t start_ns, int64_t end_ns)
{
    int64_t *busy_until_ns =
        is_communication ? &overlap->communication_end_ns : &overlap->computing_end_ns;

    if (!overlap->has_begun)
        overlap->told_ns = overlap->computing_end_ns = overlap->communication_end_ns = start_ns;
    overlap->has_begun = true;
    tell(overlap, start_ns);
    *busy_until_ns = MAX(*busy_until_ns, end_ns);
}

int64_t overlap_finish(struct overlap *overlap)
{
    tell(overlap, MAX(overlap->computing_end_ns, overlap->communication_end_ns));
    overlap->has_begun = false;
    return overlap->told_ns;
}

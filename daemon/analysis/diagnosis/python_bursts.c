/*
 * Python that runs for long in some steps and not in others, such as work for each new request.
 * Such a step has enough samples to tell its own loss.
 */
#include "analysis/diagnosis/python_bursts.h"

#include "analysis/diagnosis/stages.h"
#include "analysis/diagnosis/step_samples.h"

#define LEAST_SAMPLES 4
#define LEAST_STALLS 8
#define STALL_MAX_NS (400 * NS_PER_MS)
#define STALL_COVER 0.7

int64_t python_burst_ns(const struct deployment *deployment, const struct replica *replica,
                        const struct engine_process *process, const struct step *step)
{
    struct sample_walk walk;
    int64_t sum_ns = 0, samples = 0;

    sample_walk_begin(&walk, deployment, replica, process,
                      step->begin_ns + step->step_lost_ns[LOSS_HOST], step->end_ns);
    for (const struct step_sample *sample; (sample = sample_walk_next(&walk));)
        if (!sample->is_idle && sample->kind->holds_gil && !sample_is_paused(sample))
            sum_ns += sample->weight_ns, samples++;
    return samples >= LEAST_SAMPLES ? sum_ns : 0;
}

/* One rank's burst is a stall for its peers. */
static bool is_burst(const struct deployment *deployment, const struct replica *replica,
                     const struct step *step)
{
    int64_t stall_ns = step->step_lost_ns[LOSS_STALL];
    size_t ranks = 0;

    if (stall_ns == 0 || stall_ns > STALL_MAX_NS)
        return false;
    VECTOR_FOREACH (process, &replica->processes) {
        if (!(*process)->is_worker)
            continue;
        if ((double)python_burst_ns(deployment, replica, *process, step) <
            STALL_COVER * (double)stall_ns)
            return false;
        ranks++;
    }
    return ranks > 0;
}

void python_bursts_unbook(const struct deployment *deployment, struct replica *replica)
{
    size_t count = 0;

    if (deployment->stacks->sample_count == 0)
        return;
    VECTOR_FOREACH (step, &replica->steps)
        count += count < LEAST_STALLS && is_burst(deployment, replica, step);
    VECTOR_FOREACH (step, &replica->steps)
        if (count == LEAST_STALLS && is_burst(deployment, replica, step))
            step->step_lost_ns[LOSS_STALL] = 0;
}

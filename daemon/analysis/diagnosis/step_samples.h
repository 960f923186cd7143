/*
 * What a process's threads were doing during a replica's steps: its stack samples in time order,
 * each with its step. A sample is an instant, so all of its weight goes to the step that holds it.
 */
#pragma once

#include "analysis/diagnosis/deployment.h"
#include "analysis/stacks/stacks.h"

struct step_sample {
    const struct step *step;       /* NULL while the engine had no work */
    const struct stack_kind *kind; /* its stack, state and span */
    int64_t time_ns, weight_ns;
    int32_t thread;
    /* It only waited: for work, for another process or for the device. That is nobody's cost. */
    bool is_idle;
    /* It held the GIL; or it was the user's code in sampling, whatever that waited for. */
    bool is_hosts_work;
    bool is_in_connector; /* within a call of the engine's KV connector */
};

bool sample_is_in_sampling(const struct step_sample *sample);

/* Whether it fell into a collection or a compilation, which is not its function's doing. */
bool sample_is_paused(const struct step_sample *sample);

struct sample_walk {
    const struct stacks *stacks;
    const struct replica *replica;
    bool is_front, has_peers;
    int64_t to_ns;
    size_t step;
    struct step_sample sample;
    struct spool_cursor samples;
};

/* Over the samples from `from_ns` to before `to_ns`. The replica's steps must be loaded. */
void sample_walk_begin(struct sample_walk *walk, const struct deployment *deployment,
                       const struct replica *replica, const struct engine_process *process,
                       int64_t from_ns, int64_t to_ns);

/* NULL at the end. A sample lasts until the next is given. */
const struct step_sample *sample_walk_next(struct sample_walk *walk);

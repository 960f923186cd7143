#include "analysis/diagnosis/step_samples.h"

#include "analysis/stacks/waits.h"
#include "base/text.h"

bool sample_is_in_sampling(const struct step_sample *sample)
{
    return text_equal(sample->kind->span ?: "", "sample");
}

bool sample_is_paused(const struct step_sample *sample)
{
    const char *span = sample->kind->span ?: "";

    return text_equal(span, "gc") || text_equal(span, "compile");
}

static bool has_peers(const struct replica *replica, const struct engine_process *process)
{
    VECTOR_FOREACH (other, &replica->processes)
        if (*other != process && !process_only_fronts(*other))
            return true;
    return false;
}

void sample_walk_begin(struct sample_walk *walk, const struct deployment *deployment,
                       const struct replica *replica, const struct engine_process *process,
                       int64_t from_ns, int64_t to_ns)
{
    const stack_samples *samples = stacks_of_process(deployment->stacks, process->id);

    walk->stacks = deployment->stacks;
    walk->replica = replica;
    walk->is_front = process_only_fronts(process);
    walk->has_peers = has_peers(replica, process);
    walk->to_ns = to_ns;
    walk->step = replica_step_at(replica, from_ns);
    walk->samples = spool_open(samples);
    walk->samples.index = spool_count_before(samples, sample, sample->time_ns < from_ns);
}

static const struct step *step_at(struct sample_walk *walk, int64_t time_ns)
{
    const struct step *steps = walk->replica->steps.items;

    while (walk->step < walk->replica->steps.count && steps[walk->step].end_ns <= time_ns)
        walk->step++;
    if (walk->step == walk->replica->steps.count)
        return NULL;

    const struct step *step = &steps[walk->step];
    bool has_work = step->batch || step->running + step->waiting > 0;
    return has_work && step->from_ns <= time_ns ? step : NULL;
}

/* An engine often waits in a method without a frame, such as a tensor's tolist(). */
static bool awaits_device(const struct call_tree *tree, const struct step_sample *sample)
{
    const struct step *step = sample->step;

    return step && step->batch && step->batch->pace.set_by == PACE_DEVICE &&
           sample->time_ns >= step->begin_ns + step->step_lost_ns[LOSS_HOST] &&
           stack_may_be_blocked(sample->kind) && !stack_is_users(tree, sample->kind);
}

static bool is_idle(const struct sample_walk *walk, const struct step_sample *sample)
{
    const struct call_tree *tree = &walk->stacks->tree;

    if (stack_waits(tree, sample->kind, walk->has_peers))
        return true;
    if (!walk->is_front && awaits_device(tree, sample))
        return true;
    if (sample->step || sample->kind->span || walk->is_front)
        return false;

    /* An engine without work may spin through all of its loop. */
    return stack_may_be_blocked(sample->kind) || !stack_is_users(tree, sample->kind);
}

/* A layer-wise connector waits for the device to compute the layer, which is no transfer. */
static bool is_in_connector(const struct call_tree *tree, const struct stack_kind *kind)
{
    return tree->calls.items[kind->call].waits & 1 << WAIT_KV_CONNECTOR &&
           call_function(tree, kind->call)->wait != WAIT_DEVICE;
}

/* Only device times tell that such code was not waiting for the model. */
static bool is_hosts_work(const struct call_tree *tree, const struct step_sample *sample)
{
    const struct batch *batch = sample->step ? sample->step->batch : NULL;

    return sample->kind->holds_gil ||
           (batch && batch->pace.set_by == PACE_DEVICE && sample_is_in_sampling(sample) &&
            stack_is_plugged_in(tree, sample->kind));
}

const struct step_sample *sample_walk_next(struct sample_walk *walk)
{
    const struct stack_sample *next = spool_next(&walk->samples);

    if (!next || next->time_ns >= walk->to_ns)
        return NULL;
    walk->sample =
        (struct step_sample){ step_at(walk, next->time_ns), &walk->stacks->kinds.items[next->kind],
                              next->time_ns, next->weight_ns, next->thread };
    walk->sample.is_in_connector = is_in_connector(&walk->stacks->tree, walk->sample.kind);
    walk->sample.is_idle = is_idle(walk, &walk->sample);
    walk->sample.is_hosts_work = is_hosts_work(&walk->stacks->tree, &walk->sample);
    return &walk->sample;
}

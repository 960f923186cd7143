#include "analysis/diagnosis/stack_evidence.h"

#include "analysis/diagnosis/step_samples.h"
#include "analysis/stacks/culprits.h"
#include "base/text.h"

#define FUNCTIONS_MAX 5
/* A function is named in the title if it took this much of the loss. */
#define NAMED_SHARE 0.2
#define SOLE_SHARE 0.7 /* from which nothing else is worth trying */

void report_owner(struct evaluation *evaluation, const json_t *function)
{
    const json_t *caller = json_at(function, "called_by");
    const char *owner = json_text_at(caller ?: function, "owner");

    if (caller && text_equal(owner, "user"))
        report_more(evaluation, NULL, "That is a library's code, called by your own " PLACE ".",
                    PLACE_OF(caller));
    else if (caller)
        report_more(evaluation, NULL, "That is a library's code, called by the engine's " PLACE ".",
                    PLACE_OF(caller));
    else if (text_equal(owner, "user"))
        report_more(evaluation, NULL, "That is your own code.");
    else if (text_equal(owner, "engine"))
        report_more(evaluation, NULL, "That is the engine's code.");
    else
        report_more(evaluation, NULL, "That is a library's code.");
    if (text_equal(owner, "user"))
        report_advice(evaluation, "Make " PLACE " faster, or move it to another process.",
                      PLACE_OF(caller ?: function));
}

struct suspect {
    struct culprit culprit;
    const struct engine_process *process;
};

/* The costliest functions of several processes, each with the process in which it cost most. */
struct inquiry {
    struct evaluation *evaluation;
    const struct call_tree *tree;
    struct profile *profile;
    culprits culprits;
    VECTOR(struct suspect) suspects;
};

static void inquiry_clear(struct inquiry *inquiry)
{
    profile_free(inquiry->profile);
    free(inquiry->culprits.items);
    free(inquiry->suspects.items);
}

/* False if there is nothing to ask, or no memory. */
static bool inquiry_begin(struct inquiry *inquiry, struct evaluation *evaluation)
{
    const struct stacks *stacks = evaluation->deployment->stacks;

    if (stacks->sample_count == 0)
        return false;
    *inquiry = (struct inquiry){ evaluation, &stacks->tree, profile_new(stacks) };
    evaluation->is_out_of_memory |= !inquiry->profile;
    return inquiry->profile;
}

static void inquiry_add(struct inquiry *inquiry, const struct step_sample *sample, double times)
{
    profile_add(inquiry->profile, sample->kind, times * (double)sample->weight_ns);
}

/* Takes what was added since the last call as that process's. */
static void inquiry_blame(struct inquiry *inquiry, const struct engine_process *process)
{
    bool ok = culprits_find(inquiry->profile, &inquiry->culprits);

    for (size_t i = 0; ok && i < MIN(inquiry->culprits.count, FUNCTIONS_MAX); i++)
        ok = vector_push(&inquiry->suspects,
                         (struct suspect){ inquiry->culprits.items[i], process });
    inquiry->evaluation->is_out_of_memory |= !ok;
    profile_reset(inquiry->profile);
}

static int compare_suspects(const void *a, const void *b)
{
    const struct suspect *x = a, *y = b;

    return ORDER(y->culprit.time_ns, x->culprit.time_ns) ?: ORDER(x->process, y->process) ?: ORDER(x->culprit.call, y->culprit.call);
}

static bool repeats_a_function(const struct inquiry *inquiry, const struct suspect *suspect)
{
    for (const struct suspect *other = inquiry->suspects.items; other < suspect; other++)
        if (call_function(inquiry->tree, other->culprit.call) ==
            call_function(inquiry->tree, suspect->culprit.call))
            return true;
    return false;
}

json_t *describe_sampled_process(const struct engine_process *process)
{
    return json_pack("{s:o, s:o, s:s?}", "rank", json_count_or_null(process->rank), "pid",
                     json_count_or_null(process->pid), "node", process->node_name);
}

/* Reports them as "functions". Gives the first, if it took enough of `lost_ns` to be named. */
static const json_t *inquiry_report(struct inquiry *inquiry, double lost_ns)
{
    json_auto_t *functions = json_array();

    vector_sort(&inquiry->suspects, compare_suspects);
    VECTOR_FOREACH (suspect, &inquiry->suspects) {
        if (json_array_size(functions) == FUNCTIONS_MAX || repeats_a_function(inquiry, suspect))
            continue;

        json_auto_t *function = culprit_describe(inquiry->tree, &suspect->culprit);
        inquiry->evaluation->is_out_of_memory |=
            json_object_update_new(function, describe_sampled_process(suspect->process)) < 0 ||
            json_array_append(functions, function) < 0;
    }
    if (json_array_size(functions) == 0)
        return NULL;
    report_more(inquiry->evaluation, EVIDENCE({ "functions", .json = json_incref(functions) }),
                NULL);

    const struct culprit *first = &inquiry->suspects.items[0].culprit;
    return first->time_ns >= NAMED_SHARE * lost_ns && first->samples >= NAMED_SAMPLES &&
                   !inquiry->evaluation->is_out_of_memory
               ? json_array_get(functions, 0)
               : NULL;
}

static void inquiry_report_by_step(struct inquiry *inquiry, double lost_ns, double steps)
{
    const json_t *function = inquiry_report(inquiry, lost_ns);

    if (!function)
        return;
    report_more(inquiry->evaluation, NULL, "In %s, %.1f ms a step went into " PLACE ".",
                PROCESS_NAME(inquiry->suspects.items[0].process), number_at(function, "ms") / steps,
                PLACE_OF(function));
    report_owner(inquiry->evaluation, function);
    if (number_at(function, "ms") >= SOLE_SHARE * ms(lost_ns))
        report_only_that_advice(inquiry->evaluation);
}

/* Over the steps that are being judged, of which there are some. */
static void walk_all(struct sample_walk *walk, const struct evaluation *evaluation,
                     const struct engine_process *process)
{
    const struct replica *replica = evaluation->replica;

    sample_walk_begin(walk, evaluation->deployment, replica, process,
                      replica->steps.items[0].from_ns,
                      replica->steps.items[replica->steps.count - 1].end_ns);
}

static int64_t host_lost_ns(const struct step *step)
{
    return step_lost_ns(step, LOSS_HOST) + step->launch_ns;
}

/* Whether it fell into that time. A scheduler that runs ahead is not waited for in the step. */
static bool is_hosts_loss(const struct engine_process *process, const struct step_sample *sample)
{
    const struct step *step = sample->step;

    if (!step || sample->is_idle || host_lost_ns(step) == 0 || step_lost_ns(step, LOSS_STALL) > 0 ||
        sample_is_paused(sample))
        return false;
    if (sample->time_ns < step->begin_ns + step->step_lost_ns[LOSS_HOST] - step->python_ns)
        return true;
    return step_awaits(step, process) &&
           (step->launch_ns > 0 || (step->python_ns > 0 && sample->is_hosts_work));
}

typedef bool sample_test(const struct engine_process *process, const struct step_sample *sample);

/* Those of the scheduler's and the ranks' samples that pass, which stand for `lost_ns` in all. */
static void report_step_functions(struct evaluation *evaluation, sample_test *is_loss,
                                  double lost_ns)
{
    CLEANUP(inquiry_clear) struct inquiry inquiry = { 0 };
    double steps = 0;
    struct sample_walk walk;

    if (!inquiry_begin(&inquiry, evaluation))
        return;
    VECTOR_FOREACH (process, &evaluation->replica->processes) {
        if (process_only_fronts(*process))
            continue;
        walk_all(&walk, evaluation, *process);
        for (const struct step_sample *sample; (sample = sample_walk_next(&walk));)
            if (is_loss(*process, sample))
                inquiry_add(&inquiry, sample, 1);
        inquiry_blame(&inquiry, *process);
    }
    VECTOR_FOREACH (step, &evaluation->replica->steps)
        steps += step->batch != NULL;
    inquiry_report_by_step(&inquiry, lost_ns, steps);
}

void report_host_functions(struct evaluation *evaluation)
{
    double lost_ns = 0;

    VECTOR_FOREACH (step, &evaluation->replica->steps)
        lost_ns += (double)host_lost_ns(step);
    report_step_functions(evaluation, is_hosts_loss, lost_ns);
}

/* Behind a device that set the pace, a connector's time is hidden. */
static bool is_connectors_loss(const struct engine_process *process,
                               const struct step_sample *sample)
{
    const struct step *step = sample->step;

    return step && sample->is_in_connector && step_awaits(step, process) &&
           !(step->batch && step->batch->pace.set_by == PACE_DEVICE &&
             sample->time_ns >= step->begin_ns + step->step_lost_ns[LOSS_HOST]);
}

struct cost cost_of_connector(struct evaluation *evaluation)
{
    struct sample_walk walk;

    if (!replica_setting(evaluation->replica, "kv_connector"))
        return (struct cost){ 0 };
    VECTOR_FOREACH (process, &evaluation->replica->processes) {
        const struct step *step = NULL;
        double lost_ns = 0;

        walk_all(&walk, evaluation, *process);
        for (const struct step_sample *sample; (sample = sample_walk_next(&walk));) {
            if (!is_connectors_loss(*process, sample))
                continue;
            lost_ns = (sample->step == step ? lost_ns : 0) + (double)sample->weight_ns;
            step = sample->step;
            evaluation_lose(evaluation, step, lost_ns);
        }
    }
    return evaluation_cost(evaluation, PAID_BY_ALL);
}

void report_connector_functions(struct evaluation *evaluation, double lost_ns)
{
    report_step_functions(evaluation, is_connectors_loss, lost_ns);
}

static bool is_sampled_peer(const struct evaluation *evaluation,
                            const struct engine_process *process,
                            const struct engine_process *straggler)
{
    return process != straggler && process->is_worker && process->pp_rank == straggler->pp_rank &&
           stacks_of_process(evaluation->deployment->stacks, process->id)->count > 0;
}

void report_rank_functions(struct evaluation *evaluation, const struct engine_process *straggler)
{
    CLEANUP(inquiry_clear) struct inquiry inquiry = { 0 };
    double lost_ns = 0, steps = 0, peers = 0;
    struct sample_walk walk;

    if (!inquiry_begin(&inquiry, evaluation))
        return;
    VECTOR_FOREACH (process, &evaluation->replica->processes)
        peers += is_sampled_peer(evaluation, *process, straggler);
    VECTOR_FOREACH (process, &evaluation->replica->processes) {
        if (*process != straggler && !is_sampled_peer(evaluation, *process, straggler))
            continue;
        walk_all(&walk, evaluation, *process);
        for (const struct step_sample *sample; (sample = sample_walk_next(&walk));)
            if (!sample->is_idle && !sample_is_paused(sample) && sample->step &&
                sample->step->straggler == straggler)
                inquiry_add(&inquiry, sample, *process == straggler ? 1 : -1 / peers);
    }
    inquiry_blame(&inquiry, straggler);
    VECTOR_FOREACH (step, &evaluation->replica->steps)
        if (step->straggler == straggler)
            lost_ns += (double)step_lost_ns(step, LOSS_RANK), steps++;
    inquiry_report_by_step(&inquiry, lost_ns, steps);
}

void report_front_functions(struct evaluation *evaluation, const struct engine_process *front,
                            int64_t from_ns, int64_t to_ns)
{
    CLEANUP(inquiry_clear) struct inquiry inquiry = { 0 };
    struct sample_walk walk;

    if (!inquiry_begin(&inquiry, evaluation))
        return;
    sample_walk_begin(&walk, evaluation->deployment, evaluation->replica, front, from_ns, to_ns);
    for (const struct step_sample *sample; (sample = sample_walk_next(&walk));)
        if (!sample->is_idle)
            inquiry_add(&inquiry, sample, 1);

    double busy_ns = inquiry.profile->time_ns;
    inquiry_blame(&inquiry, front);

    const json_t *function = inquiry_report(&inquiry, busy_ns);
    if (!function)
        return;
    report_more(evaluation, NULL, "Of its work, %.0f %% went into " PLACE ".",
                fmin(100 * number_at(function, "ms") / ms(busy_ns), 100), PLACE_OF(function));
    report_owner(evaluation, function);
}

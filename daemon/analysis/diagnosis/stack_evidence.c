#include "analysis/diagnosis/stack_evidence.h"

#include "analysis/diagnosis/step_samples.h"
#include "analysis/stacks/culprits.h"
#include "analysis/stacks/groups.h"
#include "analysis/stacks/waits.h"
#include "base/json.h"
#include "base/text.h"

#define FUNCTIONS_MAX 5
#define GROUPS_MAX 32
#define LEAST_SAMPLES 5
/* A function is named in the title if it took this much of the loss. */
#define NAMED_SHARE 0.2
/* A process whose sampler took less than this share of its samples was not running at all. */
#define STOPPED_SHARE 0.25

#define PLACE "%.120s (%.160s:%.0f)"
#define PLACE_OF(function) \
    text_at(function, "qualified_name"), text_at(function, "module"), number_at(function, "line")

static const char *text_at(const json_t *root, const char *path)
{
    return json_string_value(json_at(root, path)) ?: "";
}

/* Follows a sentence that ends with that function. */
static void report_owner(struct evaluation *evaluation, const json_t *function)
{
    const json_t *caller = json_at(function, "called_by");
    const char *owner = text_at(caller ?: function, "owner");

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
    double weight_ns; /* of a sample */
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
    inquiry->weight_ns = (double)sample->weight_ns;
    profile_add(inquiry->profile, sample->kind, times * inquiry->weight_ns);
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

static json_t *describe_process(const struct engine_process *process)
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
            json_object_update_new(function, describe_process(suspect->process)) < 0 ||
            json_array_append(functions, function) < 0;
    }
    if (json_array_size(functions) == 0)
        return NULL;
    report_more(inquiry->evaluation, EVIDENCE({ "functions", .json = json_incref(functions) }),
                NULL);

    double least_ns = fmax(NAMED_SHARE * lost_ns, LEAST_SAMPLES * inquiry->weight_ns);
    return inquiry->suspects.items[0].culprit.time_ns >= least_ns &&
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
}

static void walk_all(struct sample_walk *walk, const struct evaluation *evaluation,
                     const struct engine_process *process)
{
    sample_walk_begin(walk, evaluation->deployment, evaluation->replica, process, -TIME_MAX,
                      TIME_MAX);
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
        text_equal(sample->kind->span ?: "", "gc") ||
        text_equal(sample->kind->span ?: "", "compile"))
        return false;
    if (sample->time_ns < step->begin_ns + step->step_lost_ns[LOSS_HOST] - step->python_ns)
        return true;
    return (process->is_worker || !step->is_overlapped) &&
           (step->launch_ns > 0 || (step->python_ns > 0 && sample->kind->holds_gil));
}

void report_host_functions(struct evaluation *evaluation)
{
    CLEANUP(inquiry_clear) struct inquiry inquiry = { 0 };
    double lost_ns = 0, steps = 0;
    struct sample_walk walk;

    if (!inquiry_begin(&inquiry, evaluation))
        return;
    VECTOR_FOREACH (process, &evaluation->replica->processes) {
        if (process_only_fronts(*process))
            continue;
        walk_all(&walk, evaluation, *process);
        for (const struct step_sample *sample; (sample = sample_walk_next(&walk));)
            if (is_hosts_loss(*process, sample))
                inquiry_add(&inquiry, sample, 1);
        inquiry_blame(&inquiry, *process);
    }
    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        lost_ns += (double)host_lost_ns(step);
        steps += step->batch != NULL;
    }
    inquiry_report_by_step(&inquiry, lost_ns, steps);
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
            if (!sample->is_idle && sample->step && sample->step->straggler == straggler)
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

/* The last sample before that time; NULL if there is none. */
static const struct stack_kind *last_seen(const struct stacks *stacks,
                                          const struct engine_process *process, int64_t time_ns,
                                          double *ret_weight_ns)
{
    const stack_samples *samples = stacks_of_process(stacks, process->id);
    struct spool_cursor cursor = spool_open(samples);
    size_t count = spool_count_before(samples, sample, sample->time_ns < time_ns);
    const struct stack_sample *last = count ? spool_at(&cursor, count - 1) : NULL;

    *ret_weight_ns = last ? last->weight_ns : 0;
    return last ? &stacks->kinds.items[last->kind] : NULL;
}

static json_t *describe_thread(const struct inquiry *inquiry, const struct engine_process *process,
                               const struct culprit *culprit, const char *state)
{
    json_auto_t *thread = describe_process(process);
    json_auto_t *more =
        json_pack("{s:s, s:s, s:s?, s:b, s:o, s:o}", "role",
                  process->is_scheduler ? "scheduler" : "worker", "state", state, "span",
                  culprit->kind->span, "is_idle", stack_waits(inquiry->tree, culprit->kind, true),
                  "frames", call_describe(inquiry->tree, culprit->kind->call), "function",
                  culprit_describe(inquiry->tree, culprit));

    return json_object_update(thread, more) == 0 ? TAKE(thread) : NULL;
}

/* Its most usual stack in that time, if it was sampled. */
static bool add_stalled_thread(struct inquiry *inquiry, const struct engine_process *process,
                               int32_t thread, const struct step *step, json_t *threads)
{
    const struct evaluation *evaluation = inquiry->evaluation;
    struct sample_walk walk;

    profile_reset(inquiry->profile);
    sample_walk_begin(&walk, evaluation->deployment, evaluation->replica, process, step->from_ns,
                      step->end_ns);
    for (const struct step_sample *sample; (sample = sample_walk_next(&walk));)
        if (sample->thread == thread)
            inquiry_add(inquiry, sample, 1);
    if (inquiry->profile->time_ns < STOPPED_SHARE * (double)step_ns(step))
        return true;
    if (!culprits_find(inquiry->profile, &inquiry->culprits))
        return false;

    const struct culprit *first = inquiry->culprits.items;
    return inquiry->culprits.count == 0 ||
           json_array_append_new(threads,
                                 describe_thread(inquiry, process, first,
                                                 thread_state_names[first->kind->state])) == 0;
}

/* One that was sampled before the stall and not in it. The sampler stops with it, as under SIGSTOP.
 */
static bool add_stopped_process(struct inquiry *inquiry, const struct engine_process *process,
                                const struct step *step, json_t *threads)
{
    double weight_ns;
    const struct stack_kind *kind =
        last_seen(inquiry->profile->stacks, process, step->from_ns + step_ns(step) / 2, &weight_ns);

    if (!kind || (double)step_ns(step) < 2 * LEAST_SAMPLES * weight_ns)
        return true;
    return json_array_append_new(threads, describe_thread(inquiry, process,
                                                          &(struct culprit){ 0, kind, kind->call },
                                                          "stopped")) == 0;
}

static bool add_stalled_process(struct inquiry *inquiry, const struct engine_process *process,
                                const struct step *step, json_t *threads)
{
    const struct stacks *stacks = inquiry->profile->stacks;
    size_t count = json_array_size(threads);

    VECTOR_FOREACH (thread, &stacks->threads)
        if (thread->has_samples && stacks->processes.items[thread->process].id == process->id &&
            !add_stalled_thread(inquiry, process, (int32_t)(thread - stacks->threads.items), step,
                                threads))
            return false;
    return json_array_size(threads) > count || add_stopped_process(inquiry, process, step, threads);
}

static bool is_thread_of(const json_t *thread, const struct engine_process *process)
{
    return number_at(thread, "pid") == process->pid &&
           text_equal(text_at(thread, "node"), process->node_name ?: "");
}

/* The index of the first group with a thread of that process; or the count. */
static size_t find_group(const json_t *groups, const struct engine_process *process)
{
    const json_t *group, *thread;
    size_t i, n;

    json_array_foreach (groups, i, group)
        json_array_foreach (json_at(group, "threads"), n, thread)
            if (is_thread_of(thread, process))
                return i;
    return json_array_size(groups);
}

static bool is_users(const json_t *group)
{
    const json_t *function = json_at(json_array_get(json_at(group, "threads"), 0), "function");

    return text_equal(text_at(json_at(function, "called_by") ?: function, "owner"), "user");
}

/*
 * A wait for the device can look like work. So of two groups of one size that both seem busy,
 * neither stands out unless only one is in the user's code.
 */
static json_t *guess_odd_group(const json_t *groups)
{
    json_t *first = json_array_get(groups, 0), *second = json_array_get(groups, 1);

    if (json_is_true(json_at(first, "is_waiting")))
        return NULL;
    if (!json_is_false(json_at(second, "is_waiting")) ||
        json_array_size(json_at(second, "threads")) != json_array_size(json_at(first, "threads")) ||
        text_equal(text_at(json_array_get(json_at(first, "threads"), 0), "state"), "stopped"))
        return first;
    return is_users(first) == is_users(second) ? NULL : is_users(first) ? first : second;
}

/* It goes to the front. */
static void find_odd_group(struct stall_stacks *stacks, const struct replica *replica,
                           const struct engine_process *suspect)
{
    json_t *group = suspect ? json_array_get(stacks->groups, find_group(stacks->groups, suspect))
                            : guess_odd_group(stacks->groups);
    const json_t *threads = json_at(group, "threads");

    if (!group)
        return;
    json_array_insert(stacks->groups, 0, group);
    for (size_t i = json_array_size(stacks->groups); i-- > 1;)
        if (json_array_get(stacks->groups, i) == group)
            json_array_remove(stacks->groups, i);
    stacks->odd = group;
    VECTOR_FOREACH (process, &replica->processes)
        if (json_array_size(threads) == 1 && is_thread_of(json_array_get(threads, 0), *process))
            stacks->suspect = *process;
}

struct stall_stacks stall_stacks_examine(struct evaluation *evaluation, const struct step *step,
                                         const struct engine_process *suspect)
{
    CLEANUP(inquiry_clear) struct inquiry inquiry = { 0 };
    json_auto_t *threads = json_array();
    struct stall_stacks stacks = { 0 };

    if (!inquiry_begin(&inquiry, evaluation))
        return stacks;
    VECTOR_FOREACH (process, &evaluation->replica->processes)
        if (!process_only_fronts(*process))
            evaluation->is_out_of_memory |= !add_stalled_process(&inquiry, *process, step, threads);
    stacks.groups = stack_groups(threads);
    evaluation->is_out_of_memory |= !stacks.groups;
    find_odd_group(&stacks, evaluation->replica, suspect);
    while (json_array_size(stacks.groups) > GROUPS_MAX)
        json_array_remove(stacks.groups, json_array_size(stacks.groups) - 1);
    return stacks;
}

/* Each thread came with its function, but only that of the odd group is kept. */
static void drop_functions(json_t *groups)
{
    json_t *group, *thread;
    size_t i, n;

    json_array_foreach (groups, i, group)
        json_array_foreach (json_at(group, "threads"), n, thread)
            json_object_del(thread, "function");
}

void report_stall_stacks(struct evaluation *evaluation, struct stall_stacks *stacks)
{
    const json_t *thread = json_array_get(json_at(stacks->odd, "threads"), 0);
    json_t *function = json_at(thread, "function");
    char name[STACK_GROUP_NAME_SIZE];

    if (thread && text_equal(text_at(thread, "state"), "stopped")) {
        report_more(evaluation, NULL, "No thread of %s ran, as when a process is stopped or gone.",
                    stack_group_name(stacks->odd, name));
    } else if (function) {
        report_more(evaluation, EVIDENCE({ "functions", .json = json_pack("[O]", function) }),
                    "The stack of %s stood in " PLACE ".", stack_group_name(stacks->odd, name),
                    PLACE_OF(function));
        report_owner(evaluation, function);
    }
    drop_functions(stacks->groups);
    if (stacks->groups)
        report_more(evaluation, EVIDENCE({ "stacks", .json = TAKE(stacks->groups) }), NULL);
}

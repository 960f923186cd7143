#include "analysis/diagnosis/stall_stacks.h"

#include "analysis/diagnosis/stack_evidence.h"
#include "analysis/diagnosis/step_samples.h"
#include "analysis/stacks/culprits.h"
#include "analysis/stacks/groups.h"
#include "analysis/stacks/waits.h"
#include "base/text.h"

#define GROUPS_MAX 32
/* A process whose sampler took less than this share of its samples was not running at all. */
#define STOPPED_SHARE 0.25

struct inquiry {
    const struct evaluation *evaluation;
    const struct call_tree *tree;
    struct profile *profile;
};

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

/* Its "function" is null unless it stayed in one for most of the profile. */
static json_t *describe_thread(const struct inquiry *inquiry, const struct engine_process *process,
                               const struct culprit *culprit, const char *state)
{
    bool is_steady =
        culprit->time_ns > inquiry->profile->time_ns / 2 && culprit->samples >= NAMED_SAMPLES;
    json_auto_t *thread = describe_sampled_process(process);
    json_auto_t *more =
        json_pack("{s:s, s:s, s:s?, s:b, s:o, s:o}", "role",
                  process->is_scheduler ? "scheduler" : "worker", "state", state, "span",
                  culprit->kind->span, "is_idle", stack_waits(inquiry->tree, culprit->kind, true),
                  "frames", call_describe(inquiry->tree, culprit->kind->call), "function",
                  is_steady ? culprit_describe(inquiry->tree, culprit) : json_null());

    return json_object_update(thread, more) == 0 ? TAKE(thread) : NULL;
}

/* Its most usual stack in that time, if it was sampled. */
static bool add_stalled_thread(struct inquiry *inquiry, const struct engine_process *process,
                               int32_t thread, const struct step *step, json_t *threads)
{
    const struct evaluation *evaluation = inquiry->evaluation;
    AUTO_VECTOR culprits found = { 0 };
    struct sample_walk walk;

    profile_reset(inquiry->profile);
    sample_walk_begin(&walk, evaluation->deployment, evaluation->replica, process, step->from_ns,
                      step->end_ns);
    for (const struct step_sample *sample; (sample = sample_walk_next(&walk));)
        if (sample->thread == thread)
            profile_add(inquiry->profile, sample->kind, (double)sample->weight_ns);
    if (inquiry->profile->time_ns < STOPPED_SHARE * (double)step_ns(step))
        return true;
    if (!culprits_find(inquiry->profile, &found))
        return false;

    const struct culprit *first = found.items;
    return found.count == 0 ||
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

    if (!kind || (double)step_ns(step) < 2 * NAMED_SAMPLES * weight_ns)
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
           text_equal(json_text_at(thread, "node"), process->node_name ?: "");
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

static bool is_stopped(const json_t *thread)
{
    return text_equal(json_text_at(thread, "state"), "stopped");
}

static bool is_users(const json_t *group)
{
    const json_t *function = json_at(json_array_get(json_at(group, "threads"), 0), "function");

    return text_equal(json_text_at(json_at(function, "called_by") ?: function, "owner"), "user");
}

/*
 * A wait for the device can look like work. So of two groups of one size that both seem busy,
 * neither stands out unless only one is in the user's code.
 */
static json_t *guess_odd_group(const json_t *groups)
{
    json_t *first = json_array_get(groups, 0), *second = json_array_get(groups, 1);
    const json_t *thread = json_array_get(json_at(first, "threads"), 0);

    if (is_stopped(thread))
        return first;
    if (json_is_true(json_at(first, "is_waiting")) || !json_at(thread, "function"))
        return NULL;
    if (!json_is_false(json_at(second, "is_waiting")) ||
        json_array_size(json_at(second, "threads")) != json_array_size(json_at(first, "threads")))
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
    const struct stacks *sampled = evaluation->deployment->stacks;
    AUTO(profile) profile = profile_new(sampled);
    struct inquiry inquiry = { evaluation, &sampled->tree, profile };
    json_auto_t *threads = json_array();
    struct stall_stacks stacks = { 0 };

    evaluation->is_out_of_memory |= !profile;
    if (!profile || sampled->sample_count == 0)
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

    if (is_stopped(thread)) {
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

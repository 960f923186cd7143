#include "analysis/hotspots/ranking.h"

#include "analysis/describe.h"
#include "analysis/statistics.h"
#include "base/json.h"

#define STANDARD_ERRORS 1.96 /* for 95 % */

struct times {
    double self_ns, total_ns;
};

struct function_times {
    struct times times;
    double state_ns[STATE_COUNT], self_variance; /* of its own time */
    int64_t steps, processes;                    /* of the processes in which it was seen */
    int64_t last_stack, last_process;            /* in which it was counted, from 1 */
    int32_t function, hottest_frame;
};

struct ranking {
    const struct call_tree *tree;
    VECTOR(struct function_times) functions; /* as the tree's, until they are sorted */
    struct times *frames;
    json_t *processes;
    int64_t stacks, samples, most_steps;
    double time_ns, idle_ns;
};

static void ranking_clear(struct ranking *ranking)
{
    free(ranking->functions.items);
    free(ranking->frames);
    json_decref(ranking->processes);
}

static bool ranking_begin(struct ranking *ranking, const struct call_tree *tree)
{
    *ranking =
        (struct ranking){ tree, .frames = calloc(tree->frames.count + 1, sizeof(struct times)),
                          .processes = json_array() };
    for (size_t i = 0; i < tree->functions.count; i++)
        if (!vector_push(&ranking->functions,
                         (struct function_times){ .function = (int32_t)i, .hottest_frame = -1 }))
            return false;
    return ranking->frames && ranking->processes;
}

static void add_own_time(struct ranking *ranking, const struct profile_entry *entry)
{
    int32_t frame = ranking->tree->calls.items[entry->kind->call].frame;
    struct function_times *function =
        &ranking->functions.items[ranking->tree->frames.items[frame].function];

    ranking->frames[frame].self_ns += entry->time_ns;
    function->times.self_ns += entry->time_ns;
    function->state_ns[entry->kind->state] += entry->time_ns;
    function->self_variance += entry->time_ns * entry->time_ns / (double)entry->samples;
}

/* A function that is in a stack several times counts once. */
static void add_total_time(struct ranking *ranking, const struct profile_entry *entry,
                           int64_t steps)
{
    const struct call_tree *tree = ranking->tree;
    int64_t stack = ++ranking->stacks, process = (int64_t)json_array_size(ranking->processes) + 1;

    CALLERS_FOREACH (call, tree, entry->kind->call) {
        struct function_times *function =
            &ranking->functions.items[call_frame(tree, call)->function];

        if (function->last_stack == stack)
            continue;
        function->last_stack = stack;
        function->times.total_ns += entry->time_ns;
        ranking->frames[tree->calls.items[call].frame].total_ns += entry->time_ns;
        if (function->last_process != process) {
            function->last_process = process;
            function->processes++;
            function->steps += steps;
        }
    }
}

static json_t *describe_process(const struct selected_process *selected)
{
    const struct engine_process *process = selected->process;

    return json_pack("{s:s?, s:s?, s:o, s:o, s:s?, s:I, s:o, s:o}", "instance", selected->instance,
                     "role", selected->role, "rank", json_count_or_null(process->rank), "pid",
                     json_count_or_null(process->pid), "node", process->node_name, "steps",
                     (json_int_t)selected->steps, "time_ms",
                     describe_number(ms(selected->profile->time_ns)), "idle_ms",
                     describe_number(ms(selected->idle_ns)));
}

static bool add_process(void *context, const struct selected_process *selected)
{
    struct ranking *ranking = context;

    VECTOR_FOREACH (entry, &selected->profile->entries) {
        add_own_time(ranking, entry);
        add_total_time(ranking, entry, selected->steps);
    }
    ranking->samples += selected->profile->samples;
    ranking->time_ns += selected->profile->time_ns;
    ranking->idle_ns += selected->idle_ns;
    ranking->most_steps = MAX(ranking->most_steps, selected->steps);
    return json_array_append_new(ranking->processes, describe_process(selected)) == 0;
}

/* Negative if `a` is the costlier. */
static int compare_self(const struct times *a, const struct times *b)
{
    return ORDER(b->self_ns, a->self_ns) ?: ORDER(b->total_ns, a->total_ns);
}

static void find_hottest_frames(struct ranking *ranking)
{
    for (size_t i = 0; i < ranking->tree->frames.count; i++) {
        int32_t *hottest =
            &ranking->functions.items[ranking->tree->frames.items[i].function].hottest_frame;

        if (*hottest < 0 || compare_self(&ranking->frames[i], &ranking->frames[*hottest]) < 0)
            *hottest = (int32_t)i;
    }
}

static int by_self(const void *a, const void *b)
{
    const struct function_times *x = a, *y = b;

    return compare_self(&x->times, &y->times) ?: ORDER(x->function, y->function);
}

static int by_total(const void *a, const void *b)
{
    const struct function_times *x = a, *y = b;

    return ORDER(y->times.total_ns, x->times.total_ns) ?: by_self(a, b);
}

static json_t *describe_states(const struct function_times *function)
{
    json_auto_t *states = json_object();

    for (enum thread_state state = 0; state < STATE_COUNT; state++)
        if ((state != STATE_UNKNOWN || function->state_ns[state] > 0) &&
            json_object_set_new(states, thread_state_names[state],
                                describe_number(ms(function->state_ns[state]))) < 0)
            return NULL;
    return TAKE(states);
}

static json_t *describe_function(const struct ranking *ranking,
                                 const struct function_times *function)
{
    const struct call_tree *tree = ranking->tree;
    double self_ms = ms(function->times.self_ns), total_ms = ms(function->times.total_ns);
    json_auto_t *result = function_describe(&tree->functions.items[function->function],
                                            tree->frames.items[function->hottest_frame].line);
    json_auto_t *times = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:I}", "self_ms", describe_number(self_ms),
        "total_ms", describe_number(total_ms), "self_ms_per_step",
        describe_number(ratio(self_ms, (double)function->steps)), "total_ms_per_step",
        describe_number(ratio(total_ms, (double)function->steps)), "self_share",
        describe_number(ratio(self_ms, ms(ranking->time_ns))), "total_share",
        describe_number(ratio(total_ms, ms(ranking->time_ns))), "self_error_ms",
        describe_number(STANDARD_ERRORS * ms(sqrt(function->self_variance))), "states_ms",
        describe_states(function), "processes", (json_int_t)function->processes);

    return json_object_update(result, times) == 0 ? TAKE(result) : NULL;
}

static json_t *describe(const struct ranking *ranking, struct range range, size_t limit)
{
    json_auto_t *functions = json_array();
    size_t count = 0;

    VECTOR_FOREACH (function, &ranking->functions)
        if (function->processes > 0 && count++ < limit &&
            json_array_append_new(functions, describe_function(ranking, function)) < 0)
            return NULL;
    return json_pack(
        "{s:O, s:I, s:o, s:o, s:I, s:I, s:o, s:O}", "functions", functions, "function_count",
        (json_int_t)count, "time_ms", describe_number(ms(ranking->time_ns)), "idle_ms",
        describe_number(ms(ranking->idle_ns)), "samples", (json_int_t)ranking->samples, "steps",
        (json_int_t)ranking->most_steps, "duration_s",
        describe_number(seconds(range.to_ns - range.from_ns)), "processes", ranking->processes);
}

int ranking_build(struct session *session, const json_t *params, bool is_by_total, size_t limit,
                  json_t **ret, struct error *error)
{
    AUTO(selection) selection = NULL;
    CLEANUP(ranking_clear) struct ranking ranking = { 0 };
    int r = selection_new(&selection, session, params, error);

    if (r < 0)
        return r;
    if (!ranking_begin(&ranking, &selection_stacks(selection)->tree))
        return error_no_memory(error);
    r = selection_scan(selection, add_process, &ranking, error);
    if (r < 0)
        return r;

    find_hottest_frames(&ranking);
    vector_sort(&ranking.functions, is_by_total ? by_total : by_self);
    *ret = describe(&ranking, selection_range(selection), limit);
    return *ret ? 0 : error_no_memory(error);
}

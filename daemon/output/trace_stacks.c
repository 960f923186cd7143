/*
 * Stack samples, on a track beside each thread's spans. A run of like samples is one slice, named
 * after its innermost function: a slice for every frame would make the trace ten times as large.
 */
#include "analysis/stacks/stacks.h"
#include "base/text.h"
#include "output/tracer.h"

#define CALLERS_SHOWN 8

/* A thread's run of like samples. */
struct run {
    struct track track;
    const struct stack_kind *kind; /* NULL before its first sample */
    int64_t samples;
    struct range slice; /* up to where the next sample would still follow on */
    int64_t weight_ns;
};

static void write_callers(struct tracer *tracer, const struct call_tree *tree, int32_t innermost)
{
    char callers[512] = "";
    int count = 0;

    CALLERS_FOREACH (call, tree, tree->calls.items[innermost].caller) {
        if (count++ == CALLERS_SHOWN)
            break;
        text_append(callers, sizeof(callers), " < ", "%s",
                    call_function(tree, call)->qualified_name);
    }
    tracer_text(tracer, "callers", count ? callers : NULL);
}

/* It lasts until the next sample, unless some were lost in between. */
static void write_run(struct tracer *tracer, const struct stacks *stacks, struct run *run,
                      int32_t thread, int pid, int64_t next_ns)
{
    const struct sampled_thread *sampled = &stacks->threads.items[thread];
    const struct call_tree *tree = &stacks->tree;
    struct range slice = { run->slice.from_ns, next_ns <= run->slice.to_ns
                                                   ? next_ns
                                                   : run->slice.to_ns - run->weight_ns };

    if (!run->kind || !tracer_cut(tracer, &slice))
        return;
    if (!run->track.pid)
        run->track =
            tracer_add_thread(tracer, pid, 0, "Python stacks of %s %ld",
                              sampled->name[0] ? sampled->name : "thread", (long)sampled->tid);

    const struct function *function = call_function(tree, run->kind->call);
    tracer_slice(tracer, run->track, "stack", function->qualified_name, slice);
    tracer_text(tracer, "file", function->module);
    tracer_number(tracer, "line", count_or_nan(call_frame(tree, run->kind->call)->line));
    tracer_text(tracer, "state", thread_state_names[run->kind->state]);
    tracer_number(tracer, "samples", (double)run->samples);
    write_callers(tracer, tree, run->kind->call);
    tracer_end(tracer);
}

static void write_process(struct tracer *tracer, const struct stacks *stacks, struct run *runs,
                          const struct traced_process *process)
{
    SPOOL_FOREACH (sample, stacks_of_process(stacks, process->id)) {
        const struct stack_kind *kind = &stacks->kinds.items[sample->kind];
        struct run *run = &runs[sample->thread];

        if (!stream_is_good(tracer->stream))
            return;
        if (kind != run->kind || sample->time_ns > run->slice.to_ns) {
            write_run(tracer, stacks, run, sample->thread, process->pid, sample->time_ns);
            *run = (struct run){ run->track, kind, .slice.from_ns = sample->time_ns };
        }
        run->samples++;
        run->weight_ns = sample->weight_ns;
        run->slice.to_ns = sample->time_ns + 2 * run->weight_ns; /* anywhere in the next period */
    }
}

int trace_stacks(struct tracer *tracer, struct error *error)
{
    AUTO(stacks) stacks = NULL;

    if (!tracer_has_layer(tracer, "stacks"))
        return 0;

    int r = stacks_load(&stacks, tracer->session, error);
    if (r < 0)
        return r;

    AUTO_FREE struct run *runs = calloc(stacks->threads.count + 1, sizeof(*runs));
    if (!runs)
        return error_no_memory(error);
    VECTOR_FOREACH (process, &tracer->processes)
        write_process(tracer, stacks, runs, process);
    for (size_t i = 0; i < stacks->threads.count; i++) {
        int64_t id = stacks->processes.items[stacks->threads.items[i].process].id;
        ptrdiff_t process = rows_find(&tracer->processes, id);

        if (process >= 0)
            write_run(tracer, stacks, &runs[i], (int32_t)i, tracer->processes.items[process].pid,
                      INT64_MAX);
    }
    return 0;
}

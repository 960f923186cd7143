/* The traces of torch_npu, msprof and PyTorch, in one pass and in any order of events. */
#include <inttypes.h>
#include <sys/param.h>

#include "base/parse/input.h"
#include "base/text.h"
#include "import/operators/collectives.h"
#include "import/operators/origins.h"
#include "import/operators/readers.h"
#include "import/operators/sightings.h"
#include "import/operators/trace_threads.h"
#include "proto/hash.h"

#define MIB (1024.0 * 1024.0)

struct trace {
    struct loader *loader;
    struct trace_header header;
    struct trace_threads threads;
    int64_t base_ns; /* that the events so far were given */
    int64_t timeless_events;
};

struct slice {
    const struct strview *fields;
    struct trace_thread *thread;
    int64_t start_ns, duration_ns;
};

/* "Other" is msprof's word for a task whose type was not recorded. */
#define UNTYPED "Other"

/* Tasks that are no kernels are named after their type, as MEMCPY_ASYNC is. */
static bool is_untyped_kernel(const struct strview *fields)
{
    struct strview name = fields[EVENT_NAME];

    if (!strview_is(fields[ARGUMENT_TASK_TYPE], UNTYPED) || strview_is(name, UNTYPED))
        return false;
    for (size_t i = 0; i < name.size; i++)
        if (name.bytes[i] >= 'a' && name.bytes[i] <= 'z')
            return true;
    return false;
}

static bool is_kernel(const struct strview *fields)
{
    static const char *const cores[] = { "AI_CORE", "AI_VECTOR_CORE", "AI_CPU", "MIX_AIC",
                                         "MIX_AIV", "DSA_SQE",        "DVPP",   NULL };
    struct strview core = fields[ARGUMENT_TASK_TYPE], name = fields[EVENT_NAME];

    if (strview_is(fields[EVENT_CATEGORY], "kernel") ||
        strview_is(fields[EVENT_CATEGORY], "Kernel"))
        return true;
    return (strview_is_among(core, cores) || strview_starts(core, "KERNEL_") ||
            is_untyped_kernel(fields)) &&
           !strview_starts(name, "hcom_") && !kernel_repeats_collective(name);
}

static struct strview core_of(const struct strview *fields)
{
    struct strview core = fields[ARGUMENT_TASK_TYPE];

    return strview_is(core, UNTYPED) ? strview_of(NULL) : core;
}

static bool is_collective(const struct slice *slice)
{
    const char *layer = slice->thread->process->layer;

    if (layer && text_equal(layer, "communication"))
        return !text_after(slice->thread->name, "Plane");
    return slice->fields[ARGUMENT_ALGORITHM].size;
}

/* The second is the name in PyTorch's first traces. */
static bool is_host_call(struct strview category)
{
    return strview_is(category, "cpu_op") || strview_is(category, "Operator");
}

/* PyTorch also files under cpu_op what only wraps other operators. */
static bool is_host_operator(const struct strview *fields)
{
    struct strview name = fields[EVENT_NAME];

    return is_host_call(fields[EVENT_CATEGORY]) && !strview_holds(name, "Compiled") &&
           !strview_starts(name, "TorchDynamo") && !strview_starts(name, "autograd::engine");
}

static bool is_overlap_analysis(const struct strview *fields)
{
    static const char *const names[] = { "Computing", "Communication", "Free",
                                         "Communication(Not Overlapped)", NULL };

    return !fields[EVENT_CATEGORY].size && strview_is_among(fields[EVENT_NAME], names);
}

static void sight(struct loader *loader, enum sighting_role role, const struct slice *slice,
                  int64_t label)
{
    struct trace_thread *thread = slice->thread;

    sightings_add(loader,
                  &(struct sighting){ role, thread->process->device,
                                      trace_thread_track(loader, thread, false),
                                      role == ROLE_KERNEL ? trace_thread_stream(thread) : UNKNOWN,
                                      label, slice->start_ns, slice->duration_ns });
}

static void take_task(struct loader *loader, const struct slice *slice)
{
    const struct strview *fields = slice->fields;

    slice->thread->layer = "communication";
    collectives_add_task(loader,
                         &(struct collective_task){
                             fields[EVENT_NAME], fields[ARGUMENT_TRANSPORT], fields[ARGUMENT_LINK],
                             trace_thread_track(loader, slice->thread, false), slice->start_ns,
                             slice->duration_ns, strview_index(fields[ARGUMENT_FROM]),
                             strview_index(fields[ARGUMENT_TO]),
                             strview_fixed(fields[ARGUMENT_BYTES], 0), UNKNOWN });
}

static void take_plain_slice(struct trace *trace, const struct slice *slice)
{
    struct loader *loader = trace->loader;
    const struct strview *fields = slice->fields;
    struct strview category = fields[EVENT_CATEGORY];
    struct strview step = strview_after(fields[EVENT_NAME], "ProfilerStep#");
    bool is_on_device = fields[ARGUMENT_TASK_TYPE].size || strview_starts(category, "gpu_");
    int64_t label = loader_label(loader, fields[EVENT_NAME],
                                 fields[is_on_device ? ARGUMENT_TASK_TYPE : ARGUMENT_SHAPES]);

    if (is_on_device)
        slice->thread->layer = "hardware";
    else if (fields[ARGUMENT_LEVEL].size)
        slice->thread->layer = "cann";
    loader_add_slice(
        loader, trace_thread_track(loader, slice->thread, strview_is(category, "python_function")),
        label, slice->start_ns, slice->duration_ns);
    if (step.size && !is_on_device)
        loader_add_step(loader, (struct period){ strview_index(step), slice->start_ns,
                                                 slice->start_ns + slice->duration_ns });
    if (is_host_call(category))
        loader->now.first_host_ns = MIN(loader->now.first_host_ns, slice->start_ns);
    if (trace->header.is_pytorch && is_host_operator(fields) && !step.size)
        sight(loader, ROLE_HOST_OPERATOR, slice, label);
}

static void take_slice(struct trace *trace, const struct slice *slice)
{
    struct loader *loader = trace->loader;
    const struct strview *fields = slice->fields;

    if (is_overlap_analysis(fields)) {
        struct profile *profile = loader_profile(loader, slice->thread->process->device);

        profile->span_from_ns = MIN(profile->span_from_ns, slice->start_ns);
        profile->span_to_ns = MAX(profile->span_to_ns, slice->start_ns + slice->duration_ns);
    } else if (is_kernel(fields)) {
        struct strview core = trace->header.is_pytorch ? strview_of("GPU") : core_of(fields);

        slice->thread->layer = "hardware";
        loader->now.tells_cores_apart |= strview_is(core, "AI_VECTOR_CORE");
        sight(loader, ROLE_KERNEL, slice, loader_label(loader, fields[EVENT_NAME], core));
    } else if (fields[ARGUMENT_TRANSPORT].size) {
        take_task(loader, slice);
    } else if (is_collective(slice)) {
        slice->thread->layer = "communication";
        sight(loader, ROLE_COLLECTIVE, slice,
              loader_label(loader, fields[EVENT_NAME], strview_of("COMMUNICATION")));
    } else if (!strview_is(fields[EVENT_CATEGORY], "Trace")) { /* PyTorch's frame around it all */
        take_plain_slice(trace, slice);
    }
}

static void take_flow(struct loader *loader, const struct slice *slice, bool is_start)
{
    struct strview category = slice->fields[EVENT_CATEGORY], text = slice->fields[EVENT_ID];
    bool is_call = strview_is(category, "HostToDevice");
    int64_t number = strview_fixed(text, 0); /* these are nearly in order, so they sort fast */
    uint64_t id = number != UNKNOWN ? (uint64_t)number : hash_bytes(0, text.bytes, text.size);

    if (!is_call && !strview_is(category, "async_npu") && !strview_is(category, "ac2g"))
        return;
    origins_add_arrow_end(
        loader, (struct arrow_end){
                    id, slice->start_ns,
                    is_start ? (int32_t)trace_thread_track(loader, slice->thread, false) : 0,
                    is_call ? ORIGIN_CALL : ORIGIN_LAUNCH, !is_start });
}

static void take_counter(struct loader *loader, const struct slice *slice)
{
    const struct profile *profile = loader_profile(loader, slice->thread->process->device);
    struct strview name = slice->fields[EVENT_NAME], what = name, owner = strview_split(&what, '/');
    double value = strview_real(slice->fields[ARGUMENT_VALUE]);
    char text[TRACE_NAME_SIZE];

    if (strview_starts(name, "AI Core Freq"))
        loader_add_value(loader, profile, "frequency", strview_copy(name, text, sizeof(text)),
                         slice->start_ns, value);
    else if (strview_starts(name, "HBM"))
        loader_add_value(loader, profile, "hbm", strview_copy(name, text, sizeof(text)),
                         slice->start_ns, value);
    else if (strview_is(what, "HBM") || strview_is(what, "DDR"))
        loader_add_memory(loader, profile, owner, strview_copy(what, text, sizeof(text)),
                          slice->start_ns, value / 1024);
}

static void take_timed(struct trace *trace, char phase, struct slice *slice)
{
    const struct strview *fields = slice->fields;
    int64_t time_ns = strview_fixed(fields[EVENT_TIME], 3);

    trace->base_ns = trace->header.base_ns;
    slice->start_ns = is_time(time_ns) ? trace->base_ns + time_ns : UNKNOWN;
    slice->duration_ns = phase == 'X' ? strview_fixed(fields[EVENT_DURATION], 3) : 0;
    if (!is_time(slice->start_ns) || !is_duration(slice->duration_ns))
        trace->timeless_events++;
    else if (phase == 'X')
        take_slice(trace, slice);
    else if (phase == 'C')
        take_counter(trace->loader, slice);
    else if (phase == 'i')
        loader_add_memory(trace->loader, trace->loader->now.profiles, strview_of("PyTorch"),
                          "allocated", slice->start_ns,
                          strview_real(fields[ARGUMENT_ALLOCATED]) / MIB);
    else
        take_flow(trace->loader, slice, phase == 's');
}

static void take_event(void *context, const struct trace_event *event)
{
    struct trace *trace = context;
    const struct strview *fields = event->fields;
    char phase = fields[EVENT_PHASE].size == 1 ? *fields[EVENT_PHASE].bytes : '?';

    if (phase != 'X' && phase != 'M' && phase != 's' && phase != 'f' &&
        !(phase == 'C' && fields[ARGUMENT_VALUE].size) &&
        !(phase == 'i' && fields[ARGUMENT_ALLOCATED].size))
        return;

    struct slice slice = { fields, trace_threads_find(&trace->threads, event) };
    if (slice.thread && phase == 'M')
        trace_thread_describe(&trace->threads, slice.thread, event);
    else if (slice.thread)
        take_timed(trace, phase, &slice);
}

static void take_header(struct trace *trace)
{
    struct loader *loader = trace->loader;

    loader->now.is_pytorch |= trace->header.is_pytorch;
    loader->world_size = MAX(loader->world_size, trace->header.world_size);
    if (trace->header.rank != UNKNOWN)
        loader->now.rank = trace->header.rank;
}

/* Some versions of PyTorch tell what the times count from only after the events.
 * Such a trace is the only file of its output. */
static void move_to_base(struct loader *loader, int64_t first_track, int64_t base_ns)
{
    static const char *const updates[] = {
        "UPDATE slice_rows SET start_ns = start_ns + ?2 WHERE track >= ?1",
        "UPDATE track_values SET time_ns = time_ns + ?2 WHERE track >= ?1",
    };
    struct output_state *now = &loader->now;

    writer_flush(loader->writer);
    for (size_t i = 0; i < LENGTH(updates); i++)
        writer_put(loader->writer, updates[i], INTEGER(first_track), INTEGER(base_ns));
    VECTOR_FOREACH (step, &now->steps)
        *step = (struct period){ step->id, step->start_ns + base_ns, step->end_ns + base_ns };
    if (now->first_host_ns != INT64_MAX)
        now->first_host_ns += base_ns;
    now->late_base_ns = base_ns;
    now->first_ns += base_ns;
    now->last_ns += base_ns;
}

static void trace_clear(struct trace *trace)
{
    trace_threads_clear(&trace->threads);
}

int read_trace(struct loader *loader, const char *path, struct error *error)
{
    CLEANUP(trace_clear) struct trace trace = { loader, .threads = trace_threads_make(loader) };
    int64_t first_track = loader->last_ids.track + 1;
    const struct output_state *now = &loader->now;
    int r = trace_events_read(loader, path, &trace.header, take_event, &trace, error);

    if (r < 0)
        return r;
    if (trace.threads.is_overfull)
        return error_bad_file(error, "%s has more threads, or longer ids, than a profiler writes",
                              path);
    if (trace.timeless_events > 0)
        writer_warn(loader->writer, "rows_left_out",
                    "%s: %" PRId64 " events lack a valid time or duration, and were left out", path,
                    trace.timeless_events);
    if (trace.base_ns == 0 && trace.header.base_ns > 0 && now->first_ns <= now->last_ns &&
        is_time(now->last_ns) && is_time(now->last_ns + trace.header.base_ns))
        move_to_base(loader, first_track, trace.header.base_ns);
    take_header(&trace);
    trace_threads_finish(&trace.threads);
    return 0;
}

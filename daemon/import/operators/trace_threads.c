#include "import/operators/trace_threads.h"

#include "import/operators/collectives.h"

#define THREADS_MAX 50000

/*
 * msprof makes up a device's pids, of 32 bits with the device in the lowest. Older versions join
 * decimal digits instead, and their traces begin with a small pid for the hardware.
 */
#define PID_DEVICE_MASK 31
#define LEAST_MADE_UP_PID 1024

static const struct {
    const char *process, *layer;
} layers[] = {
    { "Python", "framework" },
    { "CANN", "cann" },
    { "AscendCL", "cann" },
    { "Runtime", "cann" },
    { "GE", "cann" },
    { "Ascend Hardware", "hardware" },
    { "HCCL", "communication" },
    { "Communication", "communication" },
};

struct trace_threads trace_threads_make(struct loader *loader)
{
    return (struct trace_threads){ loader, DICTIONARY_OF(struct trace_process),
                                   DICTIONARY_OF(struct trace_thread) };
}

void trace_threads_clear(struct trace_threads *threads)
{
    dictionary_clear(&threads->processes);
    dictionary_clear(&threads->threads);
}

struct trace_thread *trace_threads_find(struct trace_threads *threads,
                                        const struct trace_event *event)
{
    struct strview pid = event->fields[EVENT_PID], tid = event->fields[EVENT_TID];

    threads->is_overfull |=
        threads->threads.entries.count > THREADS_MAX || pid.size + tid.size > TRACE_NAME_SIZE;
    if (threads->is_overfull)
        return NULL;

    struct trace_thread *thread = dictionary_get(&threads->threads, pid, tid);
    if (thread && !thread->process) {
        size_t known = threads->processes.entries.count;

        thread->process = dictionary_get(&threads->processes, pid);
        if (threads->processes.entries.count > known)
            thread->process->device = UNKNOWN;
        thread->tid = strview_fixed(tid, 0);
        snprintf(thread->name, sizeof(thread->name), "Thread %.*s", STRVIEW_SHOWN(tid));
    }
    return thread && thread->process ? thread : loader_fail_for_memory(threads->loader);
}

static int64_t device_of(struct trace_threads *threads, const struct trace_event *metadata)
{
    struct strview label = metadata->fields[ARGUMENT_LABELS];
    int64_t pid = strview_fixed(metadata->fields[EVENT_PID], 0);

    if (!strview_is(label, "NPU"))
        return strview_index(strview_after(label, "NPU "));
    threads->has_decimal_pids |= pid < LEAST_MADE_UP_PID || pid > UINT32_MAX;
    return threads->has_decimal_pids ? UNKNOWN : pid & PID_DEVICE_MASK;
}

void trace_thread_describe(struct trace_threads *threads, struct trace_thread *thread,
                           const struct trace_event *metadata)
{
    struct strview what = metadata->fields[EVENT_NAME];
    struct strview name = strview_trim(metadata->fields[ARGUMENT_NAME]);

    if (strview_is(what, "thread_name") && name.size)
        strview_copy(name, thread->name, sizeof(thread->name));
    if (strview_is(what, "process_labels"))
        thread->process->device = device_of(threads, metadata);
    for (size_t i = 0; strview_is(what, "process_name") && i < LENGTH(layers); i++)
        if (strview_is(name, layers[i].process))
            thread->process->layer = layers[i].layer;
}

int64_t trace_thread_track(struct loader *loader, struct trace_thread *thread, bool is_stack)
{
    int64_t *track = is_stack ? &thread->stack_track : &thread->track;

    if (!*track)
        *track = ++loader->last_ids.track;
    return *track;
}

int64_t trace_thread_stream(const struct trace_thread *thread)
{
    int64_t stream = strview_index(strview_after(strview_of(thread->name), "Stream "));

    return stream != UNKNOWN ? stream : thread->tid >= 0 ? thread->tid : UNKNOWN;
}

/* From "Group NAME Communication". */
static struct strview group_of(const struct trace_thread *thread)
{
    struct strview rest = strview_after(strview_of(thread->name), "Group ");

    return strview_split(&rest, ' ');
}

static int compare_threads(const void *a, const void *b)
{
    const struct trace_thread *left = *(void *const *)a, *right = *(void *const *)b;

    if (left->process != right->process)
        return (uintptr_t)left->process < (uintptr_t)right->process ? -1 : 1;
    return (left->tid > right->tid) - (left->tid < right->tid);
}

static void store_thread(struct loader *loader, const struct trace_thread *thread,
                         struct strview group)
{
    const char *layer = thread->process->layer ?: thread->layer ?: "framework";
    char name[2 * TRACE_NAME_SIZE], id[GROUP_ID_SIZE];

    if (!thread->track && !thread->stack_track)
        return;

    const struct profile *profile = loader_profile(loader, thread->process->device);
    snprintf(name, sizeof(name), "%s (Python)", thread->name);
    if (thread->stack_track)
        loader_name_track(loader, thread->stack_track, profile, layer, name);
    if (!thread->track)
        return;
    if (group.size) {
        snprintf(name, sizeof(name), "Group %s %s", collective_group_id(group, id),
                 group_of(thread).size ? "Communication" : thread->name);
        collectives_set_group(loader, thread->track, group);
    }
    loader_name_track(loader, thread->track, profile, layer, group.size ? name : thread->name);
}

/* A group's planes are the threads that follow it. */
void trace_threads_finish(struct trace_threads *threads)
{
    size_t count = threads->threads.entries.count, kept = 0;
    AUTO_FREE struct trace_thread **sorted = calloc(count + 1, sizeof(void *));
    struct strview group = { 0 };

    if (!sorted) {
        loader_fail_for_memory(threads->loader);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        sorted[kept] = dictionary_item(&threads->threads, i);
        kept += sorted[kept]->process != NULL;
    }
    qsort(sorted, kept, sizeof(void *), compare_threads);
    for (size_t i = 0; i < kept; i++) {
        if (i == 0 || sorted[i]->process != sorted[i - 1]->process || group_of(sorted[i]).size)
            group = group_of(sorted[i]);
        store_thread(threads->loader, sorted[i], group);
    }
}

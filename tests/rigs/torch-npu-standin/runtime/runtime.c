#include "runtime.h"

#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum {
    QUEUE_CAPACITY = 4096,
    DISPATCH_NS = 2000,
    TICK_NS = 20,
    RECYCLING_NS = 500000,
    EVENT_LIMIT = 65536
};
enum {
    CAPTURE_GLOBAL,
    CAPTURE_THREAD_LOCAL,
    CAPTURE_RELAXED
};
enum route {
    DIRECT,
    QUEUED
};

struct acl_stream {
    uint16_t id;
    bool is_capturing;
    struct acl_stream *next;
};

struct acl_event {
    uint32_t flags;
    uint32_t record, previous; /* tasks */
    uint32_t collected;        /* the record whose stamp a query or a wait has fetched */
    bool is_captured;
};

struct acl_graph {
    uint32_t id, count;
    struct standin_task *tasks;
};

static uint8_t device;
static _Atomic uint32_t step, event_count;
static struct acl_stream *_Atomic streams, *default_stream;
static _Atomic int64_t queue_empty_ns;
static _Atomic int64_t recycled_ns; /* the runtime has the stamps of what had ended by then */
static _Atomic int64_t woken_ns;    /* and its thread was last asked for them */
static _Thread_local uint32_t caller, replayed_graph;
static struct {
    struct acl_graph *graph;
    int mode;
    pthread_t thread;
} capture;

static void *need(void *memory)
{
    if (!memory)
        err(1, "the stand-in's runtime");
    return memory;
}

/* The log of the host's calls */

void standin_set_step(uint32_t number)
{
    step = number;
}

void standin_set_caller(uint32_t name)
{
    caller = name;
}

static void note(enum standin_kind kind, const char *call)
{
    uint32_t name = caller ? caller : standin_intern(call);
    standin_append(
        (struct standin_task){
            .kind = (uint8_t)kind, .name = name, .device = device, .step = step },
        0, 0);
}

static int refuse(int error, const char *call)
{
    note(STANDIN_ILLEGAL, call);
    return error;
}

/* Nothing may be asked of a device, or waited for, during a capture. */
static int check_capture(bool is_captured, int error, const char *call)
{
    if (is_captured)
        return refuse(error, call);
    if (!capture.graph || capture.mode == CAPTURE_RELAXED)
        return 0;
    if (capture.mode == CAPTURE_THREAD_LOCAL && !pthread_equal(capture.thread, pthread_self()))
        return 0;
    return refuse(ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT, call);
}

/* Streams and the task queue */

int aclrtSetDevice(int32_t index)
{
    device = (uint8_t)index;
    prctl(PR_SET_TIMERSLACK, 1); /* so that a short launch is not rounded up to 50 us */
    return 0;
}

int aclrtGetDevice(int32_t *index)
{
    *index = device;
    return 0;
}

int aclrtCreateStream(struct acl_stream **stream)
{
    struct acl_stream *made = *stream = need(calloc(1, sizeof *made));
    made->id = standin_add_stream();
    while (!atomic_compare_exchange_weak(&streams, &made->next, made))
        continue;
    return 0;
}

static void create_default_stream(void)
{
    aclrtCreateStream(&default_stream);
}

static struct acl_stream *or_default(struct acl_stream *stream)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_default_stream);
    return stream ? stream : default_stream;
}

static void add_to_graph(struct acl_graph *graph, struct standin_task task)
{
    graph->tasks = need(reallocarray(graph->tasks, graph->count + 1, sizeof task));
    graph->tasks[graph->count++] = task;
}

/* Returns the task's index, or 0 if it went into a graph. */
static uint32_t submit(struct acl_stream *stream, struct standin_task task, enum route route)
{
    stream = or_default(stream);
    if (stream->is_capturing) {
        add_to_graph(capture.graph, task);
        return 0;
    }
    task.stream = stream->id;
    task.device = device;
    task.step = step;
    task.graph = replayed_graph;
    if (route == DIRECT || replayed_graph)
        return standin_append(task, 0, 0);
    standin_sleep_until(queue_empty_ns - (int64_t)QUEUE_CAPACITY * DISPATCH_NS);
    uint32_t index = standin_append(task, queue_empty_ns, DISPATCH_NS);
    queue_empty_ns = standin_task_at(index).launched_ns;
    return index;
}

void standin_drain(void)
{
    note(STANDIN_DRAIN, __func__);
    standin_sleep_until(queue_empty_ns);
}

void standin_launch(struct acl_stream *stream, uint32_t name, int64_t device_ns, int64_t host_ns,
                    uint32_t count, bool spin)
{
    const struct standin_task task = { .kind = STANDIN_KERNEL,
                                       .name = name,
                                       .duration_ns = device_ns };
    int64_t due_ns = standin_now_ns();
    while (count--) {
        due_ns += host_ns;
        while (spin && standin_now_ns() < due_ns)
            continue;
        standin_sleep_until(due_ns);
        submit(stream, task, QUEUED);
    }
}

void standin_collective(struct acl_stream *stream, uint32_t name, int64_t device_ns, uint32_t group,
                        uint32_t group_size, uint64_t elements)
{
    const struct standin_task task = {
        .kind = STANDIN_COLLECTIVE,
        .name = name,
        .duration_ns = device_ns,
        .group = group,
        .group_size = group_size,
        .elements = elements,
    };
    submit(stream, task, QUEUED);
}

void standin_stall(struct acl_stream *stream)
{
    submit(stream, (struct standin_task){ .kind = STANDIN_STALL }, QUEUED);
}

int aclrtStreamQuery(struct acl_stream *stream, int *is_busy)
{
    stream = or_default(stream);
    *is_busy = !standin_has_ended(standin_last_of(stream->id));
    return check_capture(stream->is_capturing, ACL_ERROR_RT_STREAM_CAPTURED, __func__);
}

static void await(uint32_t task)
{
    standin_await(task);
    recycled_ns = standin_now_ns();
}

int aclrtSynchronizeStream(struct acl_stream *stream)
{
    stream = or_default(stream);
    int error = check_capture(stream->is_capturing, ACL_ERROR_RT_STREAM_CAPTURED, __func__);
    if (error)
        return error;
    note(STANDIN_SYNC, __func__);
    await(standin_last_of(stream->id));
    return 0;
}

int aclrtSynchronizeDevice(void)
{
    int error = check_capture(capture.graph, ACL_ERROR_RT_STREAM_CAPTURED, __func__);
    if (error)
        return error;
    note(STANDIN_SYNC, __func__);
    for (const struct acl_stream *stream = streams; stream; stream = stream->next)
        await(standin_last_of(stream->id));
    return 0;
}

/* Events */

int aclrtCreateEventExWithFlag(struct acl_event **event, uint32_t flags)
{
    const char *limit = getenv("STANDIN_NPU_EVENTS");
    if (event_count >= (limit ? strtoul(limit, NULL, 10) : EVENT_LIMIT))
        return refuse(ACL_ERROR_RT_NO_EVENT_RESOURCE, __func__);
    event_count++;
    *event = need(calloc(1, sizeof **event));
    (*event)->flags = flags;
    return 0;
}

int aclrtDestroyEvent(struct acl_event *event)
{
    if (!event)
        return ACL_ERROR_RT_PARAM_INVALID;
    event_count--;
    free(event);
    return 0;
}

bool standin_is_queued(const struct acl_event *event)
{
    return standin_task_at(event->record).launched_ns > standin_now_ns();
}

/* The runtime cannot see the task queue, so until a record leaves it the one before counts. */
static uint32_t visible_record(const struct acl_event *event)
{
    return standin_is_queued(event) ? event->previous : event->record;
}

static int record(struct acl_event *event, struct acl_stream *stream, enum route route)
{
    if (!event)
        return ACL_ERROR_RT_PARAM_INVALID;
    event->is_captured = or_default(stream)->is_capturing;
    if (event->is_captured) {
        note(STANDIN_CAPTURED, "aclrtRecordEvent");
        return 0;
    }
    uint32_t name = caller ? caller : standin_intern("aclrtRecordEvent");
    event->previous = visible_record(event);
    event->record =
        submit(stream, (struct standin_task){ .kind = STANDIN_RECORD, .name = name }, route);
    return 0;
}

int aclrtRecordEvent(struct acl_event *event, struct acl_stream *stream)
{
    if (queue_empty_ns > standin_now_ns())
        note(STANDIN_ILLEGAL, __func__); /* on a real device it would overtake what is queued */
    return record(event, stream, DIRECT);
}

int standin_queue_record(struct acl_event *event, struct acl_stream *stream)
{
    return record(event, stream, QUEUED);
}

static int wait_for(struct acl_stream *stream, const struct acl_event *event, enum route route)
{
    if (!event)
        return ACL_ERROR_RT_PARAM_INVALID;
    stream = or_default(stream);
    if (event->is_captured && capture.graph)
        stream->is_capturing = true; /* a graph's branches run one after the other here */
    else if (!stream->is_capturing)
        submit(stream, (struct standin_task){ .kind = STANDIN_WAIT, .awaited = event->record },
               route);
    return 0;
}

int aclrtStreamWaitEvent(struct acl_stream *stream, struct acl_event *event)
{
    return wait_for(stream, event, DIRECT);
}

int standin_queue_wait(struct acl_stream *stream, struct acl_event *event)
{
    return wait_for(stream, event, QUEUED);
}

/* If not, this wakes the thread that does it. */
static bool is_recycled(uint32_t task)
{
    int64_t now_ns = standin_now_ns(), end_ns = standin_task_at(task).end_ns;

    if (woken_ns > recycled_ns && now_ns >= woken_ns + RECYCLING_NS)
        recycled_ns = woken_ns;
    if (end_ns > recycled_ns && end_ns > woken_ns)
        woken_ns = now_ns;
    return end_ns <= recycled_ns;
}

int aclrtQueryEventStatus(struct acl_event *event, int *is_complete)
{
    if (!event || !is_complete)
        return ACL_ERROR_RT_PARAM_INVALID;
    int error = check_capture(event->is_captured, ACL_ERROR_RT_EVENT_CAPTURED, __func__);
    if (error)
        return error;
    uint32_t task = visible_record(event);
    *is_complete =
        standin_has_ended(task) && (!(event->flags & ACL_EVENT_TIME_LINE) || is_recycled(task));
    if (*is_complete)
        event->collected = task;
    return 0;
}

int aclrtSynchronizeEvent(struct acl_event *event)
{
    if (!event)
        return ACL_ERROR_RT_PARAM_INVALID;
    int error = check_capture(event->is_captured, ACL_ERROR_RT_EVENT_CAPTURED, __func__);
    if (error)
        return error;
    note(STANDIN_SYNC, __func__);
    uint32_t task = visible_record(event);
    await(task);
    event->collected = task;
    return 0;
}

/* Each device booted at a time of its own, and its counter is some parts per million off. */
static int64_t on_device_clock(int64_t time_ns)
{
    int64_t drift_ppm = device % 2 ? -15 : 20;
    int64_t age_ns = (device + 1) * INT64_C(7654321987654);
    return (age_ns + time_ns + time_ns / 1000 * drift_ppm / 1000) / TICK_NS * TICK_NS;
}

static int read_stamp(const struct acl_event *event, int64_t *stamp_ns, const char *call)
{
    if (!event)
        return ACL_ERROR_RT_PARAM_INVALID;
    if (event->is_captured)
        return refuse(ACL_ERROR_RT_EVENT_CAPTURED, call);
    if (!(event->flags & ACL_EVENT_TIME_LINE) || !event->collected ||
        event->collected != visible_record(event))
        return ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID;
    *stamp_ns = on_device_clock(standin_task_at(event->collected).end_ns);
    return 0;
}

int aclrtEventGetTimestamp(struct acl_event *event, uint64_t *time_us)
{
    int64_t stamp_ns = 0;
    int error = read_stamp(event, &stamp_ns, __func__);
    if (!error)
        *time_us = (uint64_t)stamp_ns / 1000;
    return error;
}

int aclrtEventElapsedTime(float *time_ms, struct acl_event *start, struct acl_event *end)
{
    int64_t start_ns = 0;
    int64_t end_ns = 0;
    int error = read_stamp(start, &start_ns, __func__);
    if (!error)
        error = read_stamp(end, &end_ns, __func__);
    if (!error)
        *time_ms = (float)((double)(end_ns - start_ns) / 1e6);
    return error;
}

/* Graphs */

int aclmdlRICaptureBegin(struct acl_stream *stream, int mode)
{
    static uint32_t graph_count;
    if (capture.graph)
        return refuse(ACL_ERROR_RT_STREAM_CAPTURED, __func__);
    capture.mode = mode;
    capture.thread = pthread_self();
    capture.graph = need(calloc(1, sizeof *capture.graph));
    capture.graph->id = ++graph_count;
    or_default(stream)->is_capturing = true;
    return 0;
}

int aclmdlRICaptureGetInfo(struct acl_stream *stream, int *is_active, struct acl_graph **graph)
{
    *is_active = or_default(stream)->is_capturing;
    if (graph)
        *graph = *is_active ? capture.graph : NULL;
    return 0;
}

int aclmdlRICaptureEnd(struct acl_stream *stream, struct acl_graph **graph)
{
    if (!or_default(stream)->is_capturing)
        return refuse(ACL_ERROR_RT_STREAM_NOT_CAPTURED, __func__);
    for (stream = streams; stream; stream = stream->next)
        stream->is_capturing = false;
    *graph = capture.graph;
    capture.graph = NULL;
    return 0;
}

void standin_set_replay(const struct acl_graph *graph)
{
    replayed_graph = graph ? graph->id : 0;
}

int aclmdlRIExecuteAsync(struct acl_graph *graph, struct acl_stream *stream)
{
    if (!graph)
        return ACL_ERROR_RT_PARAM_INVALID;
    standin_set_replay(graph);
    for (uint32_t i = 0; i < graph->count; i++)
        submit(stream, graph->tasks[i], DIRECT);
    standin_set_replay(NULL);
    return 0;
}

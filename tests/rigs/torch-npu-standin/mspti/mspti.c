/*
 * libmspti.so over the stand-in's timeline, with the real library's ABI and habits (Ascend/mspti at
 * a38916051). $STANDIN_MSPTI may have these words:
 *
 *     cann8      the kinds end at 9, and nothing comes unless the library is preloaded
 *     no-hccl    the kinds end at 8
 *     silent     it starts, and nothing comes
 *     untimed    each tenth kernel is preceded by a record whose times are 0
 *     cut        each stop falls within a graph's kernel, whose start the next window gets
 *     stuck      msptiActivityDisable never returns
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "runtime.h"

#define EXPORT(declaration)                             \
    __attribute__((visibility("default"))) declaration; \
    declaration
#define RECORD struct __attribute__((packed, aligned(8)))

enum {
    SUCCESS,
    BAD_ARGUMENT,
    ALREADY_SUBSCRIBED,
    END_OF_BUFFER,
    INTERNAL = 999
};
enum {
    KERNEL = 2,
    COMMUNICATION = 9,
    KIND_COUNT = 13,
    BFP16 = 11,
    DRIVER_PERIOD_US = 20000,
    COMPLETIONS_MAX = 1024
};

RECORD kernel
{
    uint32_t kind;
    uint64_t start, end;
    uint32_t device, stream;
    uint64_t correlation;
    const char *type, *name;
};

RECORD communication
{
    uint32_t kind, data_type;
    uint64_t count;
    uint32_t device, stream;
    uint64_t start, end;
    const char *algorithm, *name, *group;
    uint64_t correlation;
};

_Static_assert(sizeof(struct kernel) == 56 && sizeof(struct communication) == 72, "as in CANN");

struct buffer {
    uint8_t *bytes;
    size_t size, valid;
    bool is_lent;
};

static struct {
    pthread_mutex_t lock; /* of the buffers and the cursor */
    _Atomic bool has_sizes, has_lost_sizes, is_subscribed, is_enabled[KIND_COUNT];
    void (*request)(uint8_t **, size_t *, size_t *);
    void (*complete)(uint8_t *, size_t, size_t);
    struct buffer current;
    struct completion {
        pthread_t thread;
        struct buffer buffer;
    } completions[COMPLETIONS_MAX];
    size_t completion_count;
    pthread_t driver;
    uint32_t cursor, kernels;
    int64_t wall_lead_ns;
    uint64_t graph_start, stale_start; /* of a graph's latest kernel; and from before a stop */
    bool uses_aiv;
} self = { PTHREAD_MUTEX_INITIALIZER };

static bool has_quirk(const char *word)
{
    return strstr(getenv("STANDIN_MSPTI") ?: "", word);
}

static void *complete(void *context)
{
    const struct buffer *buffer = context;

    self.complete(buffer->bytes, buffer->size, buffer->valid);
    return NULL;
}

static void join_completions(void)
{
    while (self.completion_count)
        pthread_join(self.completions[--self.completion_count].thread, NULL);
}

/* A buffer goes back at 80 %, on a thread of its own. A record that finds none is lost. */
static void put(uint32_t kind, const void *record, size_t size)
{
    struct buffer *buffer = &self.current;

    if (!self.is_enabled[kind] || !self.request)
        return;
    if (buffer->is_lent && buffer->valid >= buffer->size / 10 * 8) {
        if (self.completion_count == COMPLETIONS_MAX)
            join_completions();

        struct completion *completion = &self.completions[self.completion_count++];
        completion->buffer = *buffer;
        if (pthread_create(&completion->thread, NULL, complete, &completion->buffer) != 0)
            abort();
        buffer->is_lent = false;
    }
    if (!buffer->is_lent) {
        *buffer = (struct buffer){ .is_lent = true };
        self.request(&buffer->bytes, &buffer->size, &(size_t){ 0 });
    }
    if (buffer->bytes && size <= buffer->size - buffer->valid) {
        memcpy(buffer->bytes + buffer->valid, record, size);
        buffer->valid += size;
    }
}

static const char *task_type(const char *name)
{
    if (strstr(name, "AiCpu") || strstr(name, "Aicpu"))
        return "KERNEL_AICPU";
    if (strstr(name, "Attention"))
        return "KERNEL_MIX_AIC";
    return strstr(name, "MatMul") ? "KERNEL_AICORE" : "KERNEL_AIVEC";
}

static void report(const struct standin_task *task, bool has_untimed)
{
    const char *name = standin_name(task->name);
    uint64_t start = task->start_ns + self.wall_lead_ns, end = task->end_ns + self.wall_lead_ns;
    uint64_t correlation = task->graph ?: self.cursor;

    if (strncmp(name, "hcom_", 5) == 0) { /* one of another name is a fused kernel */
        struct communication record = {
            COMMUNICATION, BFP16, task->elements,  task->device, task->stream,
            start,         end,   "MESH-RING-NHR", name,         standin_name(task->group),
            correlation,
        };

        /* The library needs HCCL's report right after each launch, which a replay lacks. */
        if (!task->graph)
            put(COMMUNICATION, &record, sizeof(record));
        if (!self.uses_aiv)
            return;
        name =
            strstr(name, "allGather") ? "aiv_all_gather_bfloat16_t" : "aiv_all_reduce_bfloat16_t";
    }
    if (task->graph) {
        self.graph_start = start;
        start = self.stale_start ?: start;
        self.stale_start = 0;
    }

    struct kernel record = { KERNEL,          0,   0, task->device, task->stream, correlation,
                             task_type(name), name };
    if (has_untimed && ++self.kernels % 10 == 0)
        put(KERNEL, &record, sizeof(record));
    record.start = start;
    record.end = end;
    put(KERNEL, &record, sizeof(record));
}

static void read_device(void)
{
    bool is_preloaded = strstr(getenv("LD_PRELOAD") ?: "", "libmspti.so");
    bool has_untimed = has_quirk("untimed");
    struct standin_task task;
    int32_t device;

    if (has_quirk("silent") || (has_quirk("cann8") && !is_preloaded) ||
        aclrtGetDevice(&device) != 0)
        return;
    pthread_mutex_lock(&self.lock);
    while (self.cursor && standin_next_finished(device, &self.cursor, &task))
        report(&task, has_untimed);
    pthread_mutex_unlock(&self.lock);
}

static void *run_driver(void *unused)
{
    while (self.is_subscribed) {
        usleep(DRIVER_PERIOD_US);
        read_device();
    }
    return unused;
}

static int64_t measure_wall_lead(void)
{
    int64_t lead_ns = INT64_MIN;

    for (int i = 0; i < 100; i++) { /* a delay between the two readings only lowers it */
        struct timespec wall;

        clock_gettime(CLOCK_REALTIME, &wall);

        int64_t measured_ns = wall.tv_sec * 1000000000 + wall.tv_nsec - standin_now_ns();
        lead_ns = measured_ns > lead_ns ? measured_ns : lead_ns;
    }
    return lead_ns;
}

EXPORT(int msptiSubscribe(void **subscriber, void *callback, void *context))
{
    if (!subscriber)
        return BAD_ARGUMENT;
    if (atomic_exchange(&self.is_subscribed, true))
        return ALREADY_SUBSCRIBED;
    (void)callback;
    (void)context;
    *subscriber = &self;
    self.cursor = self.kernels = 0;
    self.stale_start = has_quirk("cut") ? self.graph_start : 0;
    self.uses_aiv = strcmp(getenv("HCCL_OP_EXPANSION_MODE") ?: "", "AIV") == 0;
    return pthread_create(&self.driver, NULL, run_driver, NULL) == 0 ? SUCCESS : INTERNAL;
}

EXPORT(int msptiUnsubscribe(void *subscriber))
{
    if (subscriber != &self)
        return BAD_ARGUMENT;
    if (atomic_exchange(&self.is_subscribed, false))
        pthread_join(self.driver, NULL);
    return SUCCESS;
}

EXPORT(int msptiActivityRegisterCallbacks(void (*request)(uint8_t **, size_t *, size_t *),
                                          void (*completed)(uint8_t *, size_t, size_t)))
{
    if (!request || !completed)
        return BAD_ARGUMENT;
    self.request = request;
    self.complete = completed;
    return SUCCESS;
}

static bool is_known(uint32_t kind)
{
    return kind > 0 && kind < (has_quirk("no-hccl") ? 9u : has_quirk("cann8") ? 10u : KIND_COUNT);
}

/* Only what is launched from now on is reported. The real one also reads the clocks each 7 s. */
EXPORT(int msptiActivityEnable(uint32_t kind))
{
    if (!is_known(kind))
        return BAD_ARGUMENT;
    pthread_mutex_lock(&self.lock);
    self.is_enabled[kind] = true;
    self.wall_lead_ns = measure_wall_lead();
    self.cursor = self.cursor ?: standin_task_count() ?: 1;
    pthread_mutex_unlock(&self.lock);
    return SUCCESS;
}

EXPORT(int msptiActivityDisable(uint32_t kind))
{
    if (!is_known(kind))
        return BAD_ARGUMENT;
    if (kind == KERNEL || kind == COMMUNICATION) {
        while (has_quirk("stuck"))
            sleep(1);
        read_device();
    }
    self.is_enabled[kind] = false;
    return SUCCESS;
}

/* It does not flush the device. */
EXPORT(int msptiActivityFlushAll(uint32_t unused))
{
    (void)unused;
    pthread_mutex_lock(&self.lock);
    join_completions();
    if (self.current.is_lent)
        complete(&self.current);
    self.current.is_lent = false;
    pthread_mutex_unlock(&self.lock);
    return SUCCESS;
}

static void destroy_sizes(void)
{
    self.has_lost_sizes = true;
}

/* The real table of sizes is a static of the function, made at the first record. */
static bool knows_size(uint32_t kind)
{
    if (!atomic_exchange(&self.has_sizes, true) && atexit(destroy_sizes) != 0)
        abort();
    return !self.has_lost_sizes && (kind == KERNEL || kind == COMMUNICATION);
}

/* The cursor is the thread's, and goes back only at the end of a buffer. */
EXPORT(int msptiActivityGetNextRecord(uint8_t *bytes, size_t valid, void **record))
{
    static _Thread_local size_t cursor;
    uint32_t kind;

    if (!bytes)
        return BAD_ARGUMENT;
    if (cursor >= valid) {
        cursor = 0;
        return END_OF_BUFFER;
    }
    memcpy(&kind, bytes + cursor, sizeof(kind));
    if (!knows_size(kind))
        return INTERNAL;
    *record = bytes + cursor;
    cursor += kind == KERNEL ? sizeof(struct kernel) : sizeof(struct communication);
    return SUCCESS;
}

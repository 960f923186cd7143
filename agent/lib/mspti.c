#include "mspti.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define LIBRARY "libmspti.so"
#define BUFFER_SIZE (2u << 20) /* the least that the library accepts without complaint */
#define READY_MAX 16u          /* buffers that wait to be read: 480,000 kernels, when full */

enum {
    SUCCESS = 0,
    ALREADY_SUBSCRIBED = 2,
    KIND_ACL_API = 10, /* the first that came with CANN 9.0 */
};

struct buffer {
    uint8_t *bytes;
    size_t valid;
    bool is_ready;
    TAILQ_ENTRY(buffer) link;
};

TAILQ_HEAD(buffers, buffer);

static struct {
    int (*subscribe)(void **subscriber, void *callback, void *context);
    int (*unsubscribe)(void *subscriber);
    int (*register_callbacks)(void (*request)(uint8_t **, size_t *, size_t *),
                              void (*complete)(uint8_t *, size_t, size_t));
    int (*enable)(uint32_t kind);
    int (*disable)(uint32_t kind);
    int (*next_record)(uint8_t *bytes, size_t valid, const union mspti_record **ret);
    int (*flush_all)(uint32_t unused);
} api;

static void *subscriber;

/* The library completes each buffer on a new thread, so they are read in the order of lending. */
static struct pool {
    pthread_mutex_t lock;
    struct buffers lent, spare;
    unsigned ready;
    _Atomic uint64_t dropped;
} pool = { PTHREAD_MUTEX_INITIALIZER, TAILQ_HEAD_INITIALIZER(pool.lent),
           TAILQ_HEAD_INITIALIZER(pool.spare) };

static struct buffer *take_spare(void)
{
    struct buffer *buffer = TAILQ_FIRST(&pool.spare);

    if (buffer) {
        TAILQ_REMOVE(&pool.spare, buffer, link);
        return buffer;
    }
    buffer = malloc(sizeof(*buffer));
    if (!buffer)
        return NULL;
    buffer->bytes = malloc(BUFFER_SIZE);
    if (buffer->bytes)
        return buffer;
    free(buffer);
    return NULL;
}

/* Never refused for our own bound: without a buffer, the library starts a thread for each record.
 */
static void lend_buffer(uint8_t **bytes, size_t *size, size_t *records_max)
{
    pthread_mutex_lock(&pool.lock);
    struct buffer *buffer = take_spare();
    if (buffer) {
        buffer->is_ready = false;
        TAILQ_INSERT_TAIL(&pool.lent, buffer, link);
    }
    pthread_mutex_unlock(&pool.lock);
    pool.dropped += !buffer;
    *bytes = buffer ? buffer->bytes : NULL;
    *size = buffer ? BUFFER_SIZE : 0;
    *records_max = 0;
}

/* Takes a buffer that is on no list. */
static void empty_buffer(struct buffer *buffer, void (*take)(const union mspti_record *record))
{
    const union mspti_record *record;

    while (api.next_record(buffer->bytes, buffer->valid, &record) == SUCCESS)
        take(record);
    /* The thread's cursor goes back only at an end, which an error does not reach. */
    api.next_record(buffer->bytes, 0, &record);
    pthread_mutex_lock(&pool.lock);
    TAILQ_INSERT_HEAD(&pool.spare, buffer, link);
    pthread_mutex_unlock(&pool.lock);
}

static void count_as_dropped(const union mspti_record *record)
{
    (void)record;
    pool.dropped++;
}

static void complete_buffer(uint8_t *bytes, size_t size, size_t valid)
{
    struct buffer *buffer;

    pthread_mutex_lock(&pool.lock);
    TAILQ_FOREACH (buffer, &pool.lent, link)
        if (buffer->bytes == bytes)
            break;

    bool has_room = pool.ready < READY_MAX;
    if (buffer) {
        buffer->valid = valid < size ? valid : size;
        buffer->is_ready = has_room;
        pool.ready += has_room;
        if (!has_room)
            TAILQ_REMOVE(&pool.lent, buffer, link);
    }
    pthread_mutex_unlock(&pool.lock);
    if (buffer && !has_room)
        empty_buffer(buffer, count_as_dropped);
}

bool mspti_read(void (*take)(const union mspti_record *record))
{
    pthread_mutex_lock(&pool.lock);
    struct buffer *buffer = TAILQ_FIRST(&pool.lent);
    bool is_ready = buffer && buffer->is_ready;
    if (is_ready) {
        TAILQ_REMOVE(&pool.lent, buffer, link);
        pool.ready--;
    }
    pthread_mutex_unlock(&pool.lock);
    if (is_ready)
        empty_buffer(buffer, take);
    return is_ready;
}

uint64_t mspti_take_drops(void)
{
    return atomic_exchange(&pool.dropped, 0);
}

/* As the library itself tells. */
bool mspti_is_preloaded(void)
{
    return strstr(getenv("LD_PRELOAD") ?: "", LIBRARY);
}

static bool is_loaded(const char *name)
{
    return dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
}

static void *open_library(void)
{
    const char *home = getenv("ASCEND_HOME_PATH");
    char path[PATH_MAX];
    void *library = dlopen(LIBRARY, RTLD_LAZY);

    if (library || !home || !home[0])
        return library;
    snprintf(path, sizeof(path), "%s/lib64/" LIBRARY, home);
    return dlopen(path, RTLD_LAZY);
}

#define FIND(function, name) (*(void **)&api.function = dlsym(library, name))

/* For good: CANN keeps pointers into it. */
static bool load(void)
{
    void *library = open_library();

    return library && FIND(subscribe, "msptiSubscribe") && FIND(unsubscribe, "msptiUnsubscribe") &&
           FIND(register_callbacks, "msptiActivityRegisterCallbacks") &&
           FIND(enable, "msptiActivityEnable") && FIND(disable, "msptiActivityDisable") &&
           FIND(next_record, "msptiActivityGetNextRecord") &&
           FIND(flush_all, "msptiActivityFlushAll");
}

#define REFUSE(...) (snprintf(problem, CONTROL_PROBLEM_MAX, __VA_ARGS__), false)

static bool subscribe(char problem[static CONTROL_PROBLEM_MAX])
{
    static const char *const msprof_variables[] = { "PROFILING_MODE", "PROFILER_SAMPLECONFIG" };

    /* Where it cannot find CANN, the library aborts the process as it loads. */
    if (!is_loaded("libacl_rt.so") && !is_loaded("libascendcl.so"))
        return REFUSE(
            "the process has not loaded CANN; open the window once its model is on an NPU");
    for (size_t i = 0; i < sizeof(msprof_variables) / sizeof(*msprof_variables); i++)
        if ((getenv(msprof_variables[i]) ?: "")[0])
            return REFUSE(
                "%s is set, which gives the device to msprof; start the engine without it",
                msprof_variables[i]);
    if (!load())
        return REFUSE("MSPTI cannot be loaded (%.200s); it is part of CANN, so source CANN's "
                      "set_env.sh before the engine starts, or use level=operator",
                      dlerror() ?: LIBRARY);

    int status = api.subscribe(&subscriber, NULL, NULL);
    if (status == ALREADY_SUBSCRIBED)
        return REFUSE("another profiler holds MSPTI, such as msMonitor (msmonitor_use_daemon); "
                      "stop that one, and open the window again");
    return status == SUCCESS || REFUSE("msptiSubscribe failed with %d; see CANN's log", status);
}

static bool enable(char problem[static CONTROL_PROBLEM_MAX])
{
    /* To turn off what is off does no harm, and tells whether the library knows that kind. */
    if (!mspti_is_preloaded() && api.disable(KIND_ACL_API) != SUCCESS)
        return REFUSE("before CANN 9.0, MSPTI must be preloaded; start the engine with "
                      "LD_PRELOAD=$ASCEND_HOME_PATH/lib64/" LIBRARY ", or use level=operator");

    int status = api.register_callbacks(lend_buffer, complete_buffer) ?: api.enable(MSPTI_KERNEL);
    if (status != SUCCESS)
        return REFUSE("msptiActivityEnable failed with %d; see CANN's log", status);
    if (api.enable(MSPTI_COMMUNICATION) != SUCCESS)
        snprintf(problem, CONTROL_PROBLEM_MAX,
                 "this MSPTI reports no collectives; upgrade CANN, or use level=operator");
    return true;
}

bool mspti_start(char problem[static CONTROL_PROBLEM_MAX])
{
    problem[0] = '\0';
    if (!subscribe(problem))
        return false;
    if (enable(problem))
        return true;
    api.unsubscribe(subscriber);
    return false;
}

void mspti_flush(void)
{
    api.flush_all(1);
}

void mspti_stop(void)
{
    api.disable(MSPTI_KERNEL);
    api.disable(MSPTI_COMMUNICATION);
    mspti_flush();
}

static void ignore(const union mspti_record *record)
{
    (void)record;
}

void mspti_release(void)
{
    api.unsubscribe(subscriber);
    mspti_flush(); /* a record may have slipped in as its kind was turned off */
    while (mspti_read(ignore))
        continue;
    pthread_mutex_lock(&pool.lock);
    for (struct buffer *buffer; (buffer = TAILQ_FIRST(&pool.spare));) {
        TAILQ_REMOVE(&pool.spare, buffer, link);
        free(buffer->bytes);
        free(buffer);
    }
    pthread_mutex_unlock(&pool.lock);
}

void mspti_forget(void)
{
    pool = (struct pool){ PTHREAD_MUTEX_INITIALIZER, TAILQ_HEAD_INITIALIZER(pool.lent),
                          TAILQ_HEAD_INITIALIZER(pool.spare) };
}

#include "../module.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/records.h"
#include "threads.h"

/* In a thread's dictionary: a capsule while it is sampled, False if it must not be. */
#define KEY "npuprof.sampled"

struct sampled_thread sampled_threads[SAMPLED_THREADS_MAX];
static pthread_t owners[SAMPLED_THREADS_MAX];
static size_t slots_used; /* those from here on were never taken */

struct thread_identity sampled_thread_identify(struct sampled_thread *thread)
{
    struct thread_identity identity = { .state = thread->state };

    identity.tid = thread->tid;
    identity.clock = thread->clock;
    memcpy(identity.name, (uint64_t[]){ thread->name[0], thread->name[1] }, sizeof(identity.name));
    return identity.state && identity.state == thread->state ? identity
                                                             : (struct thread_identity){ 0 };
}

static uint32_t open_window(void)
{
    return __atomic_load_n(&npuprof_gate, __ATOMIC_RELAXED);
}

uint32_t sampled_thread_span(struct sampled_thread *thread)
{
    uint64_t span = atomic_load_explicit(&thread->innermost_span, memory_order_relaxed);

    return span && span >> 32 == open_window() ? (uint32_t)span : RECORD_UNKNOWN;
}

static struct sampled_thread *find(uintptr_t state)
{
    for (size_t i = 0; i < slots_used; i++)
        if (atomic_load_explicit(&sampled_threads[i].state, memory_order_relaxed) == state)
            return &sampled_threads[i];
    return NULL;
}

static struct sampled_thread *find_own(void)
{
    return find((uintptr_t)PyThreadState_Get());
}

static void describe_own(struct sampled_thread *thread)
{
    uint64_t name[2] = { 0 };
    clockid_t clock = 0;

    prctl(PR_GET_NAME, name);
    pthread_getcpuclockid(pthread_self(), &clock);
    owners[thread - sampled_threads] = pthread_self();
    thread->tid = syscall(SYS_gettid);
    thread->clock = clock;
    thread->name[0] = name[0];
    thread->name[1] = name[1];
    thread->innermost_span = thread->span_count = 0;
}

/* Only the calling thread is left, and it has a new id. */
static void after_fork_in_child(void)
{
    for (size_t i = 0; i < slots_used; i++)
        if (sampled_threads[i].state && pthread_equal(owners[i], pthread_self()))
            describe_own(&sampled_threads[i]);
        else
            sampled_threads[i].state = 0;
}

/* The interpreter clears a thread's dictionary before it frees its state, also as it shuts down. */
static void release(PyObject *capsule)
{
    struct sampled_thread *thread = find((uintptr_t)PyCapsule_GetPointer(capsule, NULL));

    if (thread)
        thread->state = 0;
}

static bool add_own(PyObject *dictionary)
{
    PyThreadState *state = PyThreadState_Get();

    /* A hook may add a thread long before the agent opens, and a server forks in between. */
    if (slots_used == 0 && pthread_atfork(NULL, NULL, after_fork_in_child) != 0)
        return false;
    if (!find(0) && slots_used < SAMPLED_THREADS_MAX)
        slots_used++;

    struct sampled_thread *thread = find(0);
    OWNED capsule = thread ? PyCapsule_New(state, NULL, release) : NULL;
    if (!capsule || PyDict_SetItemString(dictionary, KEY, capsule) < 0) {
        PyErr_Clear();
        return false;
    }
    describe_own(thread);
    thread->state = (uintptr_t)state;
    return true;
}

void sample_by_default(void)
{
    PyObject *dictionary = find_own() ? NULL : PyThreadState_GetDict();

    if (dictionary && !PyDict_GetItemString(dictionary, KEY))
        add_own(dictionary);
}

bool sample_by_choice(bool is_wanted)
{
    PyObject *dictionary = PyThreadState_GetDict();

    if (is_wanted)
        return find_own() || (dictionary && add_own(dictionary));
    if (dictionary && PyDict_SetItemString(dictionary, KEY, Py_False) < 0)
        PyErr_Clear();
    return true;
}

static void publish_innermost(struct sampled_thread *thread)
{
    uint32_t count = thread->span_count;

    atomic_store_explicit(&thread->innermost_span,
                          count ? (uint64_t)thread->window << 32 | thread->spans[count - 1].name
                                : 0,
                          memory_order_relaxed);
}

static void forget_span(struct sampled_thread *thread, uint32_t index)
{
    for (thread->span_count--; index < thread->span_count; index++)
        thread->spans[index] = thread->spans[index + 1];
}

void note_span_begin(const void *key, uint32_t name)
{
    if (name && name == forward_name)
        sample_by_default();

    struct sampled_thread *thread = open_window() ? find_own() : NULL;
    if (!thread)
        return;
    if (thread->window != open_window())
        thread->span_count = 0;
    if (thread->span_count == OPEN_SPANS_MAX)
        forget_span(thread, 0);
    thread->window = open_window();
    thread->spans[thread->span_count].key = key;
    thread->spans[thread->span_count++].name = name;
    publish_innermost(thread);
}

static bool end_span_of(struct sampled_thread *thread, const void *key)
{
    for (uint32_t i = thread->span_count; i-- > 0;)
        if (thread->spans[i].key == key) {
            forget_span(thread, i);
            publish_innermost(thread);
            return true;
        }
    return false;
}

void note_span_end(const void *key)
{
    struct sampled_thread *own = !key && open_window() ? find_own() : NULL;

    if (own)
        end_span_of(own, NULL);
    /* A generator's span may end on another thread than it began on. */
    for (size_t i = 0; key && i < slots_used && !end_span_of(&sampled_threads[i], key); i++)
        continue;
}

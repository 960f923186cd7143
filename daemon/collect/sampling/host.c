#include "collect/sampling/host.h"

#include <pthread.h>

#include "base/loop.h"
#include "collect/sampling/machine.h"
#include "collect/sampling/process.h"
#include "proto/clock.h"

/* For the scheduler's figures, which cost a file for each thread. Just under 1 s and 10 s. */
#define CAPTURE_SCAN_NS (990 * NS_PER_MS)
#define IDLE_SCAN_NS (9950 * NS_PER_MS)
#define STOP_PATIENCE_S 1

struct watched_pid {
    pid_t pid;
    unsigned count;
};

struct host_tick {
    bool is_pending, is_capturing, is_new_rate;
};

struct host {
    /* The event loop's. */
    const struct sampler_sink *sink;

    pthread_t thread;
    bool has_thread;

    /* Shared. The lock is never held over a read. */
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct wakeup *delivery; /* gone once it is stopping */
    struct host_tick tick;
    bool is_stopping;
    VECTOR(struct watched_pid) watches;
    sample_vector finished;

    /* The thread's. */
    char *root;
    struct machine machine;
    VECTOR(struct process) processes;
    int64_t scanned_ns;
};

static struct watched_pid *find_watch(struct host *host, pid_t pid)
{
    VECTOR_FOREACH (watch, &host->watches)
        if (watch->pid == pid)
            return watch;
    return NULL;
}

static bool has_process(const struct host *host, pid_t pid)
{
    VECTOR_FOREACH (process, &host->processes)
        if (process->pid == pid)
            return true;
    return false;
}

static void follow_watches(struct host *host)
{
    for (size_t i = host->processes.count; i-- > 0;) {
        struct process *process = &host->processes.items[i];

        if (!find_watch(host, process->pid)) {
            process_clear(process);
            *process = host->processes.items[--host->processes.count];
        }
    }
    VECTOR_FOREACH (watch, &host->watches)
        if (!has_process(host, watch->pid))
            (void)vector_push(&host->processes, (struct process){ .pid = watch->pid });
}

static void read_round(struct host *host, struct host_tick tick, struct round *round)
{
    int64_t now_ns = monotonic_ns();
    int64_t period_ns = tick.is_capturing ? CAPTURE_SCAN_NS : IDLE_SCAN_NS;
    bool is_scan_due = tick.is_new_rate || now_ns - host->scanned_ns >= period_ns;

    if (is_scan_due)
        host->scanned_ns = now_ns;
    round->now_ns = now_ns;
    machine_sample(&host->machine, round);
    VECTOR_FOREACH (process, &host->processes) {
        round->now_ns = monotonic_ns();
        if (!process_sample(process, round))
            continue;
        if (tick.is_new_rate) /* a capture is not charged with the waits before it */
            process_restart_scans(process);
        if (is_scan_due || !process->scanned_ns)
            process_scan(process, round);
    }
}

static void *run(void *context)
{
    struct host *host = context;

    pthread_mutex_lock(&host->lock);
    while (!host->is_stopping) {
        /* Waiting for the last round's delivery bounds the memory. */
        if (!host->tick.is_pending || host->finished.count) {
            pthread_cond_wait(&host->wake, &host->lock);
            continue;
        }

        struct round round = { .root = host->root };
        struct host_tick tick = host->tick;
        host->tick = (struct host_tick){ 0 };
        follow_watches(host);

        pthread_mutex_unlock(&host->lock);
        read_round(host, tick, &round);
        pthread_mutex_lock(&host->lock);

        host->finished = round.samples;
        if (!host->is_stopping)
            wakeup_signal(host->delivery);
    }
    pthread_mutex_unlock(&host->lock);
    return NULL;
}

static void deliver(void *context)
{
    struct host *host = context;

    pthread_mutex_lock(&host->lock);
    AUTO_VECTOR sample_vector samples = host->finished;
    host->finished = (sample_vector){ 0 };
    if (host->tick.is_pending)
        pthread_cond_signal(&host->wake);
    pthread_mutex_unlock(&host->lock);

    if (samples.count)
        host->sink->on_samples(host->sink->context, samples.items, samples.count);
}

static bool stop_thread(struct host *host)
{
    struct timespec deadline;

    pthread_mutex_lock(&host->lock);
    host->is_stopping = true;
    pthread_cond_signal(&host->wake);
    pthread_mutex_unlock(&host->lock);

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += STOP_PATIENCE_S;
    if (pthread_timedjoin_np(host->thread, NULL, &deadline) == 0)
        return true;
    pthread_detach(host->thread);
    return false;
}

void host_free(struct host *host)
{
    if (!host)
        return;
    bool is_stuck = host->has_thread && !stop_thread(host);
    wakeup_free(host->delivery);
    if (is_stuck)
        return; /* in a read: it keeps its memory, and the daemon can exit */

    VECTOR_FOREACH (process, &host->processes)
        process_clear(process);
    vector_clear(&host->processes);
    vector_clear(&host->watches);
    vector_clear(&host->finished);

    free(host->root);
    free(host);
}

int host_new(struct host **ret, sd_event *event, const char *root, const struct sampler_sink *sink,
             struct error *error)
{
    AUTO(host) host = malloc(sizeof(*host));
    if (!host)
        return error_no_memory(error);

    *host = (struct host){
        .sink = sink,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,

        .root = strdup(root),
    };

    int r = host->root ? wakeup_new(&host->delivery, event, deliver, host, error)
                       : error_no_memory(error);
    if (r < 0)
        return r;
    r = pthread_create(&host->thread, NULL, run, host);
    if (r != 0)
        return error_set(error, -r, "out_of_resources", "cannot start a thread: %s", strerror(r));
    host->has_thread = true;
    pthread_setname_np(host->thread, "host-sampler");

    *ret = TAKE(host);
    return 0;
}

void host_tick(struct host *host, bool is_capturing, bool is_new_rate)
{
    pthread_mutex_lock(&host->lock);
    host->tick = (struct host_tick){ true, is_capturing, is_new_rate || host->tick.is_new_rate };
    pthread_mutex_unlock(&host->lock);
    pthread_cond_signal(&host->wake);
}

void host_watch(struct host *host, pid_t pid)
{
    pthread_mutex_lock(&host->lock);
    struct watched_pid *watch = find_watch(host, pid);
    if (watch)
        watch->count++;
    else
        (void)vector_push(&host->watches, (struct watched_pid){ pid, 1 });
    pthread_mutex_unlock(&host->lock);
}

void host_unwatch(struct host *host, pid_t pid)
{
    pthread_mutex_lock(&host->lock);
    struct watched_pid *watch = find_watch(host, pid);
    if (watch && --watch->count == 0)
        *watch = host->watches.items[--host->watches.count];
    pthread_mutex_unlock(&host->lock);
}

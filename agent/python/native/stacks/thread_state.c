#include "thread_state.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpython.h"
#include "proto/clock.h"

#define GIL_SIZE (sizeof(struct gil) + 2 * (sizeof(pthread_cond_t) + sizeof(pthread_mutex_t)))
#define FIELDS_FROM_STATE_TO_CPU 36
#define TEXT_SIZE 1024

void state_probe_close(struct state_probe *probe)
{
    descriptor_close(&probe->stat);
    descriptor_close(&probe->schedstat);
    descriptor_close(&probe->syscall);
}

/* Empty if it cannot be read. */
static char *read_file(const struct state_probe *probe, struct descriptor *file, const char *name,
                       char text[static TEXT_SIZE])
{
    int fd = descriptor_get(file);

    if (fd < 0) {
        snprintf(text, TEXT_SIZE, "/proc/self/task/%u/%s", probe->tid, name);
        fd = descriptor_adopt(file, open(text, O_RDONLY | O_CLOEXEC)) ? file->fd : -1;
    }

    ssize_t size = fd < 0 ? 0 : pread(fd, text, TEXT_SIZE - 1, 0);
    text[size > 0 ? size : 0] = '\0';
    return text;
}

static bool is_on_a_cpu(const struct state_probe *probe)
{
    struct timespec first, second;

    return clock_gettime(probe->clock, &first) == 0 && clock_gettime(probe->clock, &second) == 0 &&
           first.tv_nsec != second.tv_nsec;
}

/* The first argument of the call that it sleeps in is then one of the GIL's futexes. */
static bool waits_for_gil(struct state_probe *probe, uintptr_t gil)
{
    char text[TEXT_SIZE];
    const char *argument = strchr(read_file(probe, &probe->syscall, "syscall", text), ' ');

    return argument && strtoul(argument, NULL, 16) - gil < GIL_SIZE;
}

/*
 * A thread that is queued for the sampler's own CPU may have run until the sampler woke. That
 * cannot be seen, so it is drawn, by the shares of running and queueing since the last such case.
 */
static bool was_displaced(struct state_probe *probe, double chance)
{
    char text[TEXT_SIZE], *rest;
    uint64_t ran_ns = strtoull(read_file(probe, &probe->schedstat, "schedstat", text), &rest, 10);
    uint64_t queued_ns = strtoull(rest, NULL, 10);
    double ran = (double)(ran_ns - probe->ran_ns), queued = (double)(queued_ns - probe->queued_ns);

    probe->ran_ns = ran_ns;
    probe->queued_ns = queued_ns;
    return !ran_ns || chance * (ran + queued) < ran;
}

enum record_state state_probe_read(struct state_probe *probe, uintptr_t gil, double chance)
{
    char text[TEXT_SIZE];

    if (is_on_a_cpu(probe))
        return THREAD_RUNNING;

    const char *field = strrchr(read_file(probe, &probe->stat, "stat", text), ')');
    if (!field || !*++field)
        return THREAD_UNKNOWN;
    if (field[1] != 'R')
        return gil && waits_for_gil(probe, gil) ? THREAD_AWAITING_GIL : THREAD_BLOCKED;

    for (int i = 0; field && i < FIELDS_FROM_STATE_TO_CPU; i++)
        field = strchr(field + 1, ' ');
    bool shares_cpu = field && strtol(field, NULL, 10) == sched_getcpu();
    return shares_cpu && was_displaced(probe, chance) ? THREAD_RUNNING : THREAD_RUNNABLE;
}

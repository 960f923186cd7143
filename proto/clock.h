/* The clocks that agent and daemon must read in the same way. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

static inline int64_t clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline int64_t monotonic_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

/* Unordered: the read may drift by a few instructions, and a fence would double its cost. */
static inline uint64_t counter_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;

    /* Arm may take this read far earlier than written, so here the barrier is needed. */
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return (uint64_t)monotonic_ns();
#endif
}

/* How far this process's CLOCK_MONOTONIC is ahead of the host's: see time_namespaces(7). */
static inline int64_t time_namespace_offset_ns(void)
{
    static const char label[] = "monotonic";
    char line[128];
    int64_t offset = 0;
    FILE *file = fopen("/proc/self/timens_offsets", "re");

    if (!file)
        return 0;
    while (fgets(line, sizeof(line), file)) {
        char *rest = line + strlen(label);

        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        offset = strtoll(rest, &rest, 10) * NS_PER_S;
        offset += strtoll(rest, NULL, 10);
    }
    fclose(file);
    return offset;
}

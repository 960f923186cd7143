/*
 * mindie_costs LIBRARY: what MindIE's calls cost its own threads, as JSON.
 *
 * Times are the calling thread's CPU time, in nanoseconds: the median of many bursts. It gives
 * "span_ns" and "instant_ns" if the daemon at $NPUPROF_SOCKET has a window open, and otherwise
 * "off_ns". The session's receipt should then have all of its "events" stored.
 */
#include <dlfcn.h>
#include <stdbool.h>

#include "proto/clock.h"

#define LEVEL_INFO 20
#define BURSTS 201
#define CALLS 1000 /* in a burst; with the pause, well above a busy MindIE's rate */
#define PAUSE_NS (10 * NS_PER_MS)
#define TEXT "{\"rid\":\"endpoint_common_1234\",\"type\":2,\"recvTokenSize=\":512}"

static struct {
    bool (*is_enabled)(uint32_t level);
    uint64_t (*start)(const char *name);
    void (*end_ex)(const char *name, const char *domain, const char *text, uint64_t span);
    void (*end)(uint64_t span);
    void (*mark)(const char *name, const char *domain, const char *text);
} abi;

static void span(void)
{
    if (!abi.is_enabled(LEVEL_INFO))
        return;

    uint64_t handle = abi.start("decode");
    abi.end_ex("decode", "Request", TEXT, handle);
    abi.end(handle);
}

static void instant(void)
{
    if (abi.is_enabled(LEVEL_INFO))
        abi.mark("note", "Request", TEXT);
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double measure(void (*call)(void), bool is_on)
{
    double costs[BURSTS];

    for (int burst = 0; burst < BURSTS; burst++) {
        int calls = is_on ? CALLS : 100 * CALLS;
        int64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

        for (int i = 0; i < calls; i++)
            call();
        costs[burst] = (double)(clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) / calls;
        if (is_on)
            nanosleep(&(struct timespec){ .tv_nsec = PAUSE_NS }, NULL);
    }
    qsort(costs, BURSTS, sizeof(costs[0]), ascending);
    return costs[BURSTS / 2];
}

static void *find(void *library, const char *name)
{
    void *function = library ? dlsym(library, name) : NULL;

    if (function)
        return function;
    fprintf(stderr, "mindie_costs: %s\n", dlerror());
    exit(EXIT_FAILURE);
}

static int64_t other_threads_ns(void)
{
    return clock_ns(CLOCK_PROCESS_CPUTIME_ID) - clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("Usage: mindie_costs LIBRARY\n", stderr);
        return 2;
    }

    void *library = dlopen(argv[1], RTLD_LAZY);
    abi.is_enabled = find(library, "IsEnable");
    abi.start = find(library, "StartSpanWithName");
    abi.end_ex = find(library, "SpanEndEx");
    abi.end = find(library, "EndSpan");
    abi.mark = find(library, "MarkEventEx");

    if (!abi.is_enabled(LEVEL_INFO)) {
        printf("{\"recording\": false, \"off_ns\": %.2f}\n", measure(span, false));
        return EXIT_SUCCESS;
    }

    int64_t before_ns = other_threads_ns();
    double span_ns = measure(span, true), instant_ns = measure(instant, true);
    printf("{\"recording\": true, \"span_ns\": %.1f, \"instant_ns\": %.1f, "
           "\"background_ns_per_event\": %.0f, \"events\": %d}\n",
           span_ns, instant_ns, (double)(other_threads_ns() - before_ns) / (2 * BURSTS * CALLS),
           2 * BURSTS * CALLS);
    return EXIT_SUCCESS;
}

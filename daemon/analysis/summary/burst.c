#include "analysis/summary/burst.h"

#include <sys/param.h>

#include "analysis/describe.h"

#define REQUESTS_MIN 8
/* Steady arrivals spread over all the time until the first request ends, and a burst over little.
 */
#define SPREAD_MAX 0.25

struct arrival {
    int64_t arrived_ns, finished_ns;
    double ttft_ms;
};

typedef SPOOL(struct arrival) arrivals;

static int by_arrival(const void *a, const void *b)
{
    const struct arrival *left = a, *right = b;

    return ORDER(left->arrived_ns, right->arrived_ns);
}

static bool list_arrivals(arrivals *all, const struct workload *workload, struct scope scope)
{
    SPOOL_FOREACH (request, &workload->requests) {
        struct arrival arrival = { request->arrived_ns,
                                   time_or(request->finished_ns, workload->duration_ns),
                                   request_ttft_ms(request) };

        if (scope_holds(scope, request) && request_counts_for_latency(request) &&
            arrival.arrived_ns != TIME_UNKNOWN && !spool_push(all, arrival))
            return false;
    }
    return spool_sort(all, by_arrival);
}

/* A tester's probe or warm-up has the engine to itself. */
static size_t count_lone(const arrivals *all)
{
    int64_t finished_ns = INT64_MIN;
    size_t count = 0;

    SPOOL_FOREACH (arrival, all) {
        if (finished_ns > arrival->arrived_ns)
            break;
        finished_ns = arrival->finished_ns;
        count++;
    }
    return count ? count - 1 : 0;
}

/* Counts those that came before any of them had ended. 0 if they make no burst. */
static size_t count_burst(arrivals part, size_t first)
{
    int64_t first_ns = INT64_MAX, last_ns = 0, first_end_ns = INT64_MAX;
    size_t size = 0;

    spool_narrow(&part, first, part.count);
    SPOOL_FOREACH (arrival, &part) {
        if (arrival->arrived_ns >= first_end_ns)
            break;
        last_ns = arrival->arrived_ns;
        first_ns = MIN(first_ns, last_ns);
        first_end_ns = MIN(first_end_ns, arrival->finished_ns);
        size++;
    }
    if (size < REQUESTS_MIN)
        return 0;
    return elapsed_ms(first_ns, last_ns) <= SPREAD_MAX * elapsed_ms(first_ns, first_end_ns) ? size
                                                                                            : 0;
}

static json_t *describe_ttft(arrivals part, size_t first, size_t end)
{
    struct values values = { 0 };
    struct distribution ttft_ms;

    spool_narrow(&part, first, end);
    SPOOL_FOREACH (arrival, &part)
        values_add(&values, arrival->ttft_ms);
    return values_finish(&values, &ttft_ms) ? describe_distribution(&ttft_ms) : NULL;
}

json_t *burst_describe(const struct workload *workload, struct scope scope)
{
    AUTO_SPOOL arrivals all = { 0 };

    if (!list_arrivals(&all, workload, scope))
        return NULL;

    size_t first = count_lone(&all), size = count_burst(all, first), end = first + size;
    if (size == 0 || end == all.count)
        return json_null();
    return json_pack("{s:I, s:o, s:o}", "requests", (json_int_t)size, "ttft_ms",
                     describe_ttft(all, first, end), "later_ttft_ms",
                     describe_ttft(all, end, all.count));
}

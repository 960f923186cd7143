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

typedef VECTOR(struct arrival) arrivals;

static int by_arrival(const void *a, const void *b)
{
    const struct arrival *left = a, *right = b;

    return ORDER(left->arrived_ns, right->arrived_ns);
}

static bool list_arrivals(arrivals *all, const struct workload *workload, struct scope scope)
{
    VECTOR_FOREACH (request, &workload->requests) {
        struct arrival arrival = { request->arrived_ns,
                                   time_or(request->finished_ns, workload->duration_ns),
                                   request_ttft_ms(request) };

        if (scope_holds(scope, request) && request_counts_for_latency(request) &&
            arrival.arrived_ns != TIME_UNKNOWN && !vector_push(all, arrival))
            return false;
    }
    vector_sort(all, by_arrival);
    return true;
}

/* A tester's probe or warm-up has the engine to itself. */
static size_t skip_lone(const arrivals *all)
{
    size_t first = 0;

    while (first + 1 < all->count &&
           all->items[first].finished_ns <= all->items[first + 1].arrived_ns)
        first++;
    return first;
}

/* Counts those that came before any of them had ended. 0 if they make no burst. */
static size_t count_burst(const struct arrival *items, size_t count)
{
    int64_t first_end_ns = INT64_MAX;
    size_t size = 0;

    for (; size < count && items[size].arrived_ns < first_end_ns; size++)
        first_end_ns = MIN(first_end_ns, items[size].finished_ns);
    if (size < REQUESTS_MIN)
        return 0;

    double spread_ms = elapsed_ms(items[0].arrived_ns, items[size - 1].arrived_ns);
    return spread_ms <= SPREAD_MAX * elapsed_ms(items[0].arrived_ns, first_end_ns) ? size : 0;
}

static json_t *describe_ttft(const struct arrival *items, size_t count)
{
    struct values values = { 0 };
    struct distribution ttft_ms;

    for (size_t i = 0; i < count; i++)
        values_add(&values, items[i].ttft_ms);
    return values_finish(&values, &ttft_ms) ? describe_distribution(&ttft_ms) : NULL;
}

json_t *burst_describe(const struct workload *workload, struct scope scope)
{
    AUTO_VECTOR arrivals all = { 0 };

    if (!list_arrivals(&all, workload, scope))
        return NULL;
    if (!all.items)
        return json_null();

    size_t first = skip_lone(&all), count = all.count - first;
    const struct arrival *items = all.items + first;
    size_t size = count_burst(items, count);
    if (size == 0 || size == count)
        return json_null();
    return json_pack("{s:I, s:o, s:o}", "requests", (json_int_t)size, "ttft_ms",
                     describe_ttft(items, size), "later_ttft_ms",
                     describe_ttft(items + size, count - size));
}

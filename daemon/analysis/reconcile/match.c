#include "analysis/reconcile/match.h"

void match_clear(struct match *match)
{
    vector_clear(&match->chosen);
    vector_clear(&match->pairs);
}

static int compare_times(const void *a, const void *b)
{
    const double *x = a, *y = b;

    return (*x > *y) - (*x < *y);
}

double *sorted_times_s(const timed_requests *requests, enum timing latency)
{
    AUTO_FREE double *times = calloc(requests->count + 1, sizeof(*times));

    for (size_t i = 0; times && i < requests->count; i++) {
        const struct timed_request *request = &requests->items[i];

        times[i] = request->start_s + (latency == TIMING_NONE ? 0 : request->ms[latency] / 1e3);
        if (isnan(times[i]))
            return NULL;
    }
    if (times)
        qsort(times, requests->count, sizeof(*times), compare_times);
    return TAKE(times);
}

static int compare_arrivals(const void *a, const void *b)
{
    const struct pair *x = a, *y = b;

    return (x->server > y->server) - (x->server < y->server);
}

static int compare_sends(const void *a, const void *b)
{
    const struct timed_request *x = a, *y = b;

    return ORDER(x->start_s, y->start_s) ?: ORDER(x->number, y->number);
}

/* The k-th to arrive stands for the k-th that was sent, or listed if the file has no send times. */
static bool mark_untimed_by_order(timed_requests *chosen, const struct load_test *test)
{
    AUTO_VECTOR timed_requests sent = { 0 };
    bool has_sends = true;

    if (chosen->count != test->requests.count)
        return true;
    VECTOR_FOREACH (request, &test->requests) {
        has_sends &= !isnan(request->start_s);
        if (!vector_push(&sent, *request))
            return false;
    }
    if (has_sends)
        vector_sort(&sent, compare_sends);
    for (size_t i = 0; i < sent.count; i++)
        chosen->items[i].is_untimed = sent.items[i].is_untimed;
    return true;
}

static bool choose(struct match *match, const struct load_test *test, const timed_requests *served)
{
    size_t first = 0, count = served->count;
    bool ok = true;

    if (match->pairs.count > 0) {
        qsort(match->pairs.items, match->pairs.count, sizeof(struct pair), compare_arrivals);
        if (load_test_has_every_request(test)) {
            match->method = "id";
            VECTOR_FOREACH (pair, &match->pairs) {
                struct timed_request request = *pair->server;

                request.is_untimed = pair->client->is_untimed;
                ok = ok && vector_push(&match->chosen, request);
            }
            return ok;
        }
    }

    match->method = "all";
    if ((double)served->count > test->figures.requests) {
        match->method = "order";
        count = (size_t)test->figures.requests;
        ok = count == 0 || match_stretch(match, test, served, &first);
    }
    for (size_t i = first; i < first + count; i++)
        ok = ok && vector_push(&match->chosen, served->items[i]);
    return ok && mark_untimed_by_order(&match->chosen, test);
}

int match_find(struct match *match, const struct load_test *test, const timed_requests *served,
               struct error *error)
{
    return match_ids(match, test, served) && choose(match, test, served) ? 0
                                                                         : error_no_memory(error);
}

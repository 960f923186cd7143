#include "analysis/reconcile/figures.h"

#include "analysis/statistics.h"
#include "base/text.h"

int timed_requests_add(timed_requests *requests, struct timed_request request, const char *id,
                       struct error *error)
{
    if (isnan(request.ms[TIMING_TPOT]) && request.output_tokens > 1)
        request.ms[TIMING_TPOT] =
            (request.ms[TIMING_E2E] - request.ms[TIMING_TTFT]) / (request.output_tokens - 1);
    request.id = id ? text_copy(id, strlen(id)) : NULL;
    if ((id && !request.id) || !vector_push(requests, request)) {
        free(request.id);
        return error_no_memory(error);
    }
    return 0;
}

void timed_requests_clear(timed_requests *requests)
{
    VECTOR_FOREACH (request, requests)
        free(request->id);
    vector_clear(requests);
}

static void complete(double *figure, double value)
{
    if (isnan(*figure))
        *figure = value;
}

/* False without memory. */
static bool complete_latency(struct latency_figures *figures, const timed_requests *requests,
                             enum timing latency)
{
    struct values values = { 0 };
    struct distribution distribution;

    VECTOR_FOREACH (request, requests)
        if (!request->is_untimed)
            values_add(&values, request->ms[latency]);
    if (!values_finish(&values, &distribution))
        return false;
    complete(&figures->mean, distribution.mean);
    complete(&figures->p50, distribution.percentiles[P50]);
    complete(&figures->p99, distribution.percentiles[P99]);
    return true;
}

int figures_complete(struct figures *figures, const timed_requests *requests, struct error *error)
{
    double input_tokens = 0, output_tokens = 0, start_s = NAN, end_s = NAN;

    VECTOR_FOREACH (request, requests) {
        input_tokens += request->input_tokens;
        output_tokens += request->output_tokens;
        start_s = fmin(start_s, request->start_s);
        end_s = fmax(end_s, timed_request_end_s(request));
    }
    complete(&figures->requests, (double)requests->count);
    complete(&figures->input_tokens, input_tokens);
    complete(&figures->output_tokens, output_tokens);
    complete(&figures->duration_s, end_s - start_s);
    for (int latency = 0; latency < TIMING_COUNT; latency++)
        if (!complete_latency(&figures->ms[latency], requests, latency))
            return error_no_memory(error);
    return 0;
}

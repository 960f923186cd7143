#include "analysis/reconcile/impossible.h"

#include "base/text.h"

/* No engine decodes this fast, and testers round their times or read their clock twice. */
#define WHOLE_REPLY_MS 0.5
/* Even in a stream, a short reply can come in one chunk. */
#define WHOLE_REPLIES_SHARE 0.9
#define ROUNDING_MS 0.001
#define LONGEST_TEST_S (7 * 86400.0) /* for a file that does not say */

static const struct {
    const char *each, *mean, *p50, *p99;
} names[TIMING_COUNT] = {
    { "TTFT", "mean TTFT", "median TTFT", "p99 of TTFT" },
    { "TPOT", "mean TPOT", "median TPOT", "p99 of TPOT" },
    { "latency", "mean latency", "median latency", "p99 of latency" },
};

struct audit {
    struct load_test *test;
    double longest_ms;
    bool is_listed[TIMING_COUNT]; /* some request has it, so the others should */
    bool lacks_memory;
};

/* Returns whether there is a problem. `request` is NULL for a figure of the summary. */
static bool report(struct audit *audit, const struct timed_request *request, const char *value,
                   const char *problem)
{
    struct impossible first = { value, problem, request != NULL, request ? request->number : 0 };

    if (!problem)
        return false;
    VECTOR_FOREACH (kind, &audit->test->impossible)
        if (request && kind->requests && text_equal(kind->value, value) &&
            text_equal(kind->problem, problem)) {
            kind->requests++;
            return true;
        }
    audit->lacks_memory |= !vector_push(&audit->test->impossible, first);
    return true;
}

static bool remove_if(struct audit *audit, const struct timed_request *request, const char *name,
                      double *value, const char *problem)
{
    if (report(audit, request, name, problem))
        *value = NAN;
    return problem != NULL;
}

/* Each of these gives the problem, or NULL for a value that may be true or is unknown. */

static const char *unless_positive(double value)
{
    return isinf(value) ? "not a number" : value < 0 ? "negative" : value == 0 ? "zero" : NULL;
}

static const char *unless_count(double value)
{
    if (isnan(value) || is_count(value))
        return NULL;
    return unless_positive(value) ?: "not a whole number";
}

static const char *unless_latency(const struct audit *audit, double ms)
{
    return unless_positive(ms) ?: ms > audit->longest_ms ? "longer than the test" : NULL;
}

static const char *unless_before_end(double ttft_ms, double e2e_ms)
{
    return ttft_ms > e2e_ms + ROUNDING_MS ? "past the end of the reply" : NULL;
}

/* Without a stream, a tester writes the whole latency as the TTFT, or else 0 or nothing. */
static bool came_whole(double ttft_ms, double e2e_ms, double output_tokens)
{
    return e2e_ms > 0 &&
           (ttft_ms == 0 || (output_tokens >= 2 && fabs(e2e_ms - ttft_ms) < WHOLE_REPLY_MS));
}

static bool is_unstreamed(const struct load_test *test)
{
    const struct figures *figures = &test->figures;
    double whole = 0, telling = 0;

    if (test->requests.count == 0)
        return came_whole(figures->ms[TIMING_TTFT].mean, figures->ms[TIMING_E2E].mean,
                          figures->output_tokens / figures->requests);
    VECTOR_FOREACH (request, &test->requests) {
        double ttft_ms = isnan(request->ms[TIMING_TTFT]) ? 0 : request->ms[TIMING_TTFT];
        bool is_whole = came_whole(ttft_ms, request->ms[TIMING_E2E], request->output_tokens);

        whole += is_whole;
        telling += is_whole || (request->output_tokens >= 2 && request->ms[TIMING_E2E] > 0 &&
                                isfinite(request->ms[TIMING_E2E]));
    }
    return whole > WHOLE_REPLIES_SHARE * telling;
}

static void forget(struct latency_figures *figures)
{
    *figures = (struct latency_figures){ NAN, NAN, NAN };
}

/* Testers write 0, -1 or NaN for what they had no way to measure. */
static void forget_unmeasured(struct load_test *test)
{
    struct figures *figures = &test->figures;

    if (figures->requests == 0) {
        forget(&figures->ms[TIMING_E2E]);
        figures->duration_s = unless_positive(figures->duration_s) ? NAN : figures->duration_s;
    }
    if (figures->requests == 0 || test->is_unstreamed)
        forget(&figures->ms[TIMING_TTFT]);
    if (figures->requests == 0 || test->is_unstreamed ||
        figures->output_tokens <= figures->requests)
        forget(&figures->ms[TIMING_TPOT]);
    VECTOR_FOREACH (request, &test->requests) {
        if (test->is_unstreamed)
            request->ms[TIMING_TTFT] = NAN;
        if (test->is_unstreamed || !(request->output_tokens >= 2))
            request->ms[TIMING_TPOT] = NAN;
    }
}

static bool report_latency(struct audit *audit, const struct timed_request *request,
                           enum timing latency)
{
    double ms = request->ms[latency];

    return report(audit, request, names[latency].each,
                  isnan(ms) && audit->is_listed[latency] ? "missing" : unless_latency(audit, ms));
}

/* The three come from the same readings of a clock, so they stand or fall together. */
static bool has_impossible_times(struct audit *audit, const struct timed_request *request)
{
    const double *ms = request->ms;

    return report_latency(audit, request, TIMING_TTFT) ||
           report_latency(audit, request, TIMING_E2E) ||
           report(audit, request, names[TIMING_TTFT].each,
                  unless_before_end(ms[TIMING_TTFT], ms[TIMING_E2E])) ||
           (fabs(ms[TIMING_TPOT]) > ROUNDING_MS && report_latency(audit, request, TIMING_TPOT));
}

static void audit_request(struct audit *audit, struct timed_request *request)
{
    struct figures *figures = &audit->test->figures;

    if (remove_if(audit, request, "count of input tokens", &request->input_tokens,
                  unless_count(request->input_tokens)))
        figures->input_tokens = NAN;
    if (remove_if(audit, request, "count of output tokens", &request->output_tokens,
                  unless_count(request->output_tokens))) {
        figures->output_tokens = request->ms[TIMING_TPOT] = NAN;
        forget(&figures->ms[TIMING_TPOT]);
    }
    remove_if(audit, request, "send time", &request->start_s, unless_positive(request->start_s));

    request->is_untimed = has_impossible_times(audit, request);
    for (int i = 0; request->is_untimed && i < TIMING_COUNT; i++) {
        request->ms[i] = NAN;
        forget(&figures->ms[i]);
    }
}

static void audit_summary(struct audit *audit, struct figures *figures)
{
    remove_if(audit, NULL, "count of failures", &figures->failed, unless_count(figures->failed));
    remove_if(audit, NULL, "count of input tokens", &figures->input_tokens,
              unless_count(figures->input_tokens));
    remove_if(audit, NULL, "count of output tokens", &figures->output_tokens,
              unless_count(figures->output_tokens));
    for (int i = 0; i < TIMING_COUNT; i++) {
        struct latency_figures *ms = &figures->ms[i];

        remove_if(audit, NULL, names[i].mean, &ms->mean, unless_latency(audit, ms->mean));
        remove_if(audit, NULL, names[i].p50, &ms->p50, unless_latency(audit, ms->p50));
        remove_if(audit, NULL, names[i].p99, &ms->p99, unless_latency(audit, ms->p99));
    }
    if (report(audit, NULL, names[TIMING_TTFT].mean,
               unless_before_end(figures->ms[TIMING_TTFT].mean - WHOLE_REPLY_MS,
                                 figures->ms[TIMING_E2E].mean))) {
        forget(&figures->ms[TIMING_TTFT]);
        forget(&figures->ms[TIMING_TPOT]);
    }
}

int impossible_remove(struct load_test *test, struct error *error)
{
    struct audit audit = { test };
    double *duration_s = &test->figures.duration_s;

    test->is_unstreamed = is_unstreamed(test);
    forget_unmeasured(test);
    remove_if(&audit, NULL, "duration", duration_s, unless_positive(*duration_s));
    audit.longest_ms = 1e3 * (isnan(*duration_s) ? LONGEST_TEST_S : *duration_s) + 1;

    VECTOR_FOREACH (request, &test->requests)
        for (int i = 0; i < TIMING_COUNT; i++)
            audit.is_listed[i] |= !isnan(request->ms[i]);
    VECTOR_FOREACH (request, &test->requests)
        audit_request(&audit, request);
    audit_summary(&audit, &test->figures);
    return audit.lacks_memory ? error_no_memory(error) : 0;
}

#include "analysis/describe.h"

#include "base/json.h"

json_t *describe_number(double value)
{
    double scale = fabs(value) < 1 ? 1e9 : 1e6;

    return json_number_or_null(round(value * scale) / scale);
}

json_t *describe_count(double value)
{
    return fabs(value) < 0x1p62 ? json_integer((json_int_t)value) : json_null();
}

json_t *describe_distribution(const struct distribution *distribution)
{
    const double *percentiles = distribution->percentiles;

    // clang-format off
    return json_pack("{s:I, s:o, s:o, s:o, s:o, s:o, s:o}",
                     "count", (json_int_t)distribution->count,
                     "mean", describe_number(distribution->mean),
                     "min", describe_number(distribution->min),
                     "p50", describe_number(percentiles[P50]),
                     "p90", describe_number(percentiles[P90]),
                     "p99", describe_number(percentiles[P99]),
                     "max", describe_number(distribution->max));
    // clang-format on
}

json_t *describe_tally(const struct tally *tally)
{
    // clang-format off
    return json_pack("{s:I, s:o, s:o, s:o}",
                     "count", (json_int_t)tally->count,
                     "mean", describe_number(tally_mean(tally)),
                     "min", describe_number(tally->count ? tally->min : NAN),
                     "max", describe_number(tally_max(tally)));
    // clang-format on
}

static json_t *describe_reasons(const struct workload *workload,
                                const struct request_figures *figures)
{
    json_auto_t *reasons = json_object();

    for (size_t i = 0; i < LENGTH(figures->reasons); i++) {
        const char *name = i < workload->reasons.count ? workload->reasons.items[i] : "(others)";

        if (figures->reasons[i] > 0 &&
            json_object_set_new(reasons, name, json_integer(figures->reasons[i])) < 0)
            return NULL;
    }
    return TAKE(reasons);
}

static json_t *describe_requests(const struct workload *workload,
                                 const struct request_figures *figures)
{
    // clang-format off
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:o, s:I, s:o, s:I, s:o}",
                     "finished", (json_int_t)figures->outcomes[OUTCOME_FINISHED],
                     "aborted", (json_int_t)figures->outcomes[OUTCOME_ABORTED],
                     "failed", (json_int_t)figures->outcomes[OUTCOME_FAILED],
                     "partial", (json_int_t)figures->outcomes[OUTCOME_PARTIAL],
                     "input_tokens", (json_int_t)figures->input_tokens,
                     "output_tokens", (json_int_t)figures->output_tokens,
                     "finish_reasons", describe_reasons(workload, figures),
                     "unfinished", (json_int_t)figures->unfinished,
                     "oldest_unfinished_ms", describe_number(figures->oldest_unfinished_ms),
                     "waiting", (json_int_t)figures->waiting,
                     "oldest_waiting_ms", describe_number(figures->oldest_waiting_ms));
    // clang-format on
}

json_t *describe_throughput(const struct throughput *throughput)
{
    const struct work *work = &throughput->work;

    // clang-format off
    return json_pack("{s:o, s:o, s:o, s:o}",
        "requests_per_s", describe_number(throughput_rate(throughput, work->requests)),
        "input_tokens_per_s", describe_number(throughput_rate(throughput, work->input_tokens)),
        "output_tokens_per_s", describe_number(throughput_rate(throughput, work->output_tokens)),
        "duration_s", describe_number(throughput_duration_s(throughput)));
    // clang-format on
}

static json_t *describe_share(int64_t part, int64_t whole)
{
    return describe_number(ratio((double)part, (double)whole));
}

/* Only whole requests can be judged. Under live traffic they stand for the others. */
static json_t *describe_good_rate(const struct throughput *throughput, int64_t good, int64_t judged,
                                  int64_t all)
{
    double scale = throughput->is_live ? ratio((double)all, (double)judged) : 1;

    return describe_number(throughput_rate(throughput, good) * scale);
}

static json_t *describe_goodput(const struct request_figures *figures,
                                const struct throughput *throughput, struct limits limits)
{
    const int64_t *outcomes = figures->outcomes;
    int64_t ended =
        outcomes[OUTCOME_FINISHED] + outcomes[OUTCOME_ABORTED] + outcomes[OUTCOME_FAILED];

    if (isnan(limits.ttft_ms) && isnan(limits.tpot_ms))
        return json_null();
    // clang-format off
    return json_pack("{s:o, s:o, s:I, s:o, s:o, s:o}",
                     "ttft_limit_ms", describe_number(limits.ttft_ms),
                     "tpot_limit_ms", describe_number(limits.tpot_ms),
                     "requests", (json_int_t)figures->good_requests,
                     "share", describe_share(figures->good_requests, ended),
                     "requests_per_s", describe_good_rate(throughput, figures->good_requests,
                         outcomes[OUTCOME_FINISHED], throughput->work.requests),
                     "output_tokens_per_s", describe_good_rate(throughput,
                         figures->good_output_tokens, figures->output_tokens,
                         throughput->work.output_tokens));
    // clang-format on
}

static json_t *describe_steps(const struct step_figures *figures)
{
    // clang-format off
    return json_pack("{s:I, s:o, s:o, s:o}",
                     "count", (json_int_t)figures->size.count,
                     "size", describe_distribution(&figures->size),
                     "tokens", describe_distribution(&figures->tokens),
                     "step_ms", describe_distribution(&figures->step_ms));
    // clang-format on
}

static json_t *describe_batches(const struct batch_figures *figures)
{
    // clang-format off
    return json_pack("{s:I, s:o, s:o, s:o, s:o, s:o, s:o}",
                     "count", (json_int_t)figures->count,
                     "prefill", describe_steps(&figures->kinds[BATCH_PREFILL]),
                     "decode", describe_steps(&figures->kinds[BATCH_DECODE]),
                     "mixed", describe_steps(&figures->kinds[BATCH_MIXED]),
                     "running", describe_tally(&figures->running),
                     "waiting", describe_tally(&figures->waiting),
                     "kv_usage", describe_tally(&figures->kv_usage));
    // clang-format on
}

/* Null where the engine told nothing. */
static json_t *describe_hits(const char *tried_name, int64_t tried, const char *hit_name,
                             int64_t hit, const char *rate_name)
{
    if (tried == 0)
        return json_null();
    return json_pack("{s:I, s:I, s:o}", tried_name, (json_int_t)tried, hit_name, (json_int_t)hit,
                     rate_name, describe_share(hit, tried));
}

static json_t *describe_if_told(const struct distribution *distribution)
{
    return distribution->count ? describe_distribution(distribution) : json_null();
}

static json_t *describe_pace(const struct pace_figures *figures)
{
    // clang-format off
    return json_pack("{s:I, s:o, s:I, s:o, s:o, s:o, s:o}",
                     "overlapped_steps", (json_int_t)figures->in_flight_ms.count,
                     "in_flight_ms", describe_if_told(&figures->in_flight_ms),
                     "timed_steps", (json_int_t)figures->tally.steps,
                     "device_ms", describe_if_told(&figures->device_ms),
                     "device_gap_ms", describe_if_told(&figures->gap_ms),
                     "device_gap_share", describe_number(pace_gap_share(&figures->tally)),
                     "host_paced_share", describe_number(pace_host_share(&figures->tally)));
    // clang-format on
}

json_t *describe_figures(const struct workload *workload, const struct request_figures *requests,
                         const struct throughput *throughput, const struct distribution *itl_ms,
                         const struct batch_figures *batches, struct limits limits)
{
    // clang-format off
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:{s:I, s:I},"
                     " s:o, s:o}",
                     "requests", describe_requests(workload, requests),
                     "ttft_ms", describe_distribution(&requests->ttft_ms),
                     "tpot_ms", describe_distribution(&requests->tpot_ms),
                     "itl_ms", describe_distribution(itl_ms),
                     "frontend_ms", describe_if_told(&requests->frontend_ms),
                     "pickup_ms", describe_if_told(&requests->pickup_ms),
                     "queue_ms", describe_distribution(&requests->queue_ms),
                     "e2e_ms", describe_distribution(&requests->e2e_ms),
                     "throughput", describe_throughput(throughput),
                     "goodput", describe_goodput(requests, throughput, limits),
                     "batches", describe_batches(batches),
                     "pace", describe_pace(&batches->pace),
                     "preemptions",
                         "count", (json_int_t)requests->preemptions,
                         "requests", (json_int_t)requests->preempted_requests,
                     "prefix_cache", describe_hits("input_tokens", requests->cacheable_tokens,
                                                   "cached_tokens", requests->cached_tokens,
                                                   "hit_rate"),
                     "speculation", describe_hits("draft_tokens", batches->draft_tokens,
                                                  "accepted_tokens", batches->accepted_tokens,
                                                  "acceptance_rate"));
    // clang-format on
}

#include "server/history/figures.h"

#include "analysis/diagnosis/ledger.h"
#include "base/json.h"

static const char *const latency_keys[LATENCY_COUNT] = {
    [LATENCY_QUEUE] = "queue_ms", [LATENCY_TTFT] = "ttft_ms", [LATENCY_ITL] = "itl_ms",
    [LATENCY_E2E] = "e2e_ms",     [LATENCY_TPOT] = "tpot_ms",
};

/* A later correction, as for tokens past a stop string, can leave a minute with less than none. */
static double served(const struct rollup *rollup, enum served what)
{
    return fmax(rollup->fields[ROLLUP_SERVED + what], 0);
}

static json_t *count_of(double count)
{
    return isnan(count) ? json_null() : json_integer((json_int_t)fmin(fmax(count, 0), 0x1p62));
}

static json_t *ratio_of(double part, double whole)
{
    return json_number_or_null(round(1e6 * ratio(part, whole)) / 1e6);
}

static json_t *mean_of(const struct rollup *rollup, enum rollup_gauge gauge)
{
    return ratio_of(rollup->fields[ROLLUP_GAUGE(gauge)], rollup->fields[ROLLUP_GAUGE(gauge) + 1]);
}

static json_t *describe_ledger(const struct rollup *rollup)
{
    struct ledger ledger = {
        .ttft.requests = (double)histogram_count(&rollup->latencies[LATENCY_TTFT], INT64_MAX),
        .decode.requests = (double)histogram_count(&rollup->latencies[LATENCY_TPOT], INT64_MAX),
    };

    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++) {
        ledger.ttft.time_ns[cause] = rollup->fields[ROLLUP_CAUSE(LEDGER_TTFT, cause)];
        ledger.decode.time_ns[cause] = rollup->fields[ROLLUP_CAUSE(LEDGER_DECODE, cause)];
    }
    return ledger_describe(&ledger);
}

static json_t *describe_devices(const struct rollup *rollup)
{
    // clang-format off
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o}",
                     "aicore_util_pct", mean_of(rollup, GAUGE_AICORE_UTIL),
                     "aicore_freq_mhz", mean_of(rollup, GAUGE_AICORE_FREQ),
                     "memory_used_mib", mean_of(rollup, GAUGE_MEMORY_USED),
                     "power_w", mean_of(rollup, GAUGE_POWER),
                     "max_temperature_c", json_number_or_null(rollup->fields[ROLLUP_MAX_TEMPERATURE]),
                     "throttled_share", mean_of(rollup, GAUGE_THROTTLED));
    // clang-format on
}

json_t *figures_describe(const struct rollup *rollup, struct wall_range range)
{
    const double *fields = rollup->fields;
    double recorded_s = fields[ROLLUP_RECORDED_NS] / NS_PER_S;
    double requests = served(rollup, SERVED_ENDED), gap_ns = served(rollup, SERVED_GAP_NS);
    double aborted = served(rollup, SERVED_OUTCOMES + OUTCOME_ABORTED);
    double failed = served(rollup, SERVED_OUTCOMES + OUTCOME_FAILED);
    double inputs = served(rollup, SERVED_INPUT_TOKENS);
    double outputs = served(rollup, SERVED_OUTPUT_TOKENS);
    double preemptions = served(rollup, SERVED_PREEMPTIONS), steps = served(rollup, SERVED_STEPS);
    const struct {
        const char *key;
        json_t *value;
    } members[] = {
        { "start", json_of_time(range.from_s) },
        { "duration_s", json_integer(range.to_s - range.from_s) },
        { "recorded_s", ratio_of(recorded_s, 1) },
        { "requests", count_of(requests) },
        { "finished", count_of(served(rollup, SERVED_OUTCOMES + OUTCOME_FINISHED)) },
        { "aborted", count_of(aborted) },
        { "failed", count_of(failed) },
        { "input_tokens", count_of(inputs) },
        { "output_tokens", count_of(outputs) },
        { "preemptions", count_of(preemptions) },
        { "steps", count_of(steps) },
        { "firings", count_of(fields[ROLLUP_FIRINGS]) },
        { "requests_per_s", ratio_of(requests, recorded_s) },
        { "aborted_per_s", ratio_of(aborted, recorded_s) },
        { "failed_per_s", ratio_of(failed, recorded_s) },
        { "output_tokens_per_s", ratio_of(outputs, recorded_s) },
        { "preemptions_per_s", ratio_of(preemptions, recorded_s) },
        { "mean_input_tokens", ratio_of(inputs, requests) },
        { "mean_output_tokens", ratio_of(outputs, requests) },
        { "mean_batch_size", ratio_of(served(rollup, SERVED_STEP_REQUESTS), steps) },
        { "mean_step_ms",
          ratio_of(ms(served(rollup, SERVED_STEP_NS)), served(rollup, SERVED_ENDED_STEPS)) },
        { "device_gap_share", ratio_of(gap_ns, gap_ns + served(rollup, SERVED_DEVICE_NS)) },
        { "host_paced_share",
          ratio_of(served(rollup, SERVED_HOST_STEPS), served(rollup, SERVED_TIMED_STEPS)) },
        { "max_waiting", count_of(fields[ROLLUP_MAX_WAITING]) },
        { "max_kv_usage", json_number_or_null(fields[ROLLUP_MAX_KV_USAGE]) },
        { "devices", describe_devices(rollup) },
        { "ledger", describe_ledger(rollup) },
    };
    json_auto_t *figures = json_object();
    int r = 0;

    for (size_t i = 0; i < LENGTH(members); i++)
        r |= json_object_set_new(figures, members[i].key, members[i].value);
    for (enum latency latency = 0; latency < LATENCY_COUNT; latency++)
        r |= json_object_set_new(figures, latency_keys[latency],
                                 histogram_describe(&rollup->latencies[latency]));
    return r == 0 ? TAKE(figures) : NULL;
}

void figures_add_bins(json_t *figures, const struct rollup *rollup)
{
    for (enum latency latency = 0; latency < LATENCY_COUNT; latency++)
        json_object_set_new(json_object_get(figures, latency_keys[latency]), "bins",
                            histogram_describe_bins(&rollup->latencies[latency]));
}

struct summing {
    struct history_scan scan;
    struct rollup *sum;
};

static struct rollup *the_sum(struct history_scan *scan, UNUSED int64_t start_s)
{
    return ((struct summing *)scan)->sum;
}

int figures_read(sqlite3 *db, struct wall_range range, const char *instance, json_t **ret)
{
    AUTO_FREE struct rollup *sum = rollup_new();
    struct summing summing = { { instance, NULL, &tiers[TIER_COUNT - 1], the_sum }, sum };
    int status = sum ? history_round_range(db, range, &range, &summing.scan.finest) : SQLITE_NOMEM;

    status = status ?: history_scan(db, range, &summing.scan);
    return status ?: (*ret = figures_describe(sum, range)) ? SQLITE_OK : SQLITE_NOMEM;
}

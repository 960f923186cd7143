/*
 * make-history PATH INSTANCES: the history that 31 days of busy instances leave, up to now. Time
 * passes in steps as long as the rows that will be left of it, which gives the same file sooner.
 */
#include "tests/unit/history_rig.h"
#include "tests/unit/random.h"

#define REQUESTS_PER_MINUTE 1200

/* Log-normal, and so wide that they fill hundreds of bins. */
static void fill(struct histogram *histogram, int64_t count, double median_ms, uint64_t *seed)
{
    for (int64_t i = 0; i < count; i++) {
        double normal = -2;

        for (int term = 0; term < 4; term++)
            normal += (double)random_below(seed, 1000000) / 1e6;
        histogram_add(histogram, (int64_t)(median_ms * exp(1.5 * normal) * NS_PER_MS));
    }
}

static void serve(struct model_totals *model, const struct histogram *latencies, int64_t requests)
{
    for (enum served what = 0; what < SERVED_COUNT; what++)
        model->counts[what] += requests;
    for (enum latency latency = 0; latency < LATENCY_COUNT; latency++)
        histogram_merge(&model->latencies[latency], &latencies[latency]);
    for (enum cause cause = 0; cause < CAUSE_CLAIMED; cause++) {
        model->ledger_ns[LEDGER_TTFT][cause] += (double)(requests * NS_PER_MS);
        model->ledger_ns[LEDGER_DECODE][cause] +=
            cause >= CAUSE_DECODE ? (double)(requests * NS_PER_MS) : 0;
    }
}

static void live(struct history_rig *rig, int instances, int64_t step_minutes, int64_t hours)
{
    static struct histogram latencies[LATENCY_COUNT];
    int64_t requests = REQUESTS_PER_MINUTE * step_minutes;
    uint64_t seed = 1;

    memset(latencies, 0, sizeof(latencies));
    for (enum latency latency = 0; latency < LATENCY_COUNT; latency++)
        fill(&latencies[latency], requests * (latency == LATENCY_ITL ? 20 : 1), 100, &seed);
    for (int64_t minute = step_minutes; minute <= 60 * hours; minute += step_minutes) {
        for (int i = 0; i < instances; i++) {
            AUTO_FREE char *name = text_format("model-%d", i);

            serve(rig_model(rig, name), latencies, requests);
        }
        rig_pass_minutes(rig, step_minutes);
        if (minute / step_minutes % 12 == 0)
            rig_save(rig);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;

    int64_t start_s = round_down(clock_ns(CLOCK_REALTIME) / NS_PER_S, HOUR_S) - 31 * DAY_S + 1;
    AUTO(history_rig) rig = rig_new(argv[1], HISTORY_BYTES_MAX, start_s);
    int64_t hours_left = 31 * DAY_S / HOUR_S;

    for (int tier = TIER_COUNT - 1; tier >= 0; tier--) {
        int64_t finer_hours = tier > 0 ? tiers[tier - 1].hours : 0;

        live(rig, (int)strtol(argv[2], NULL, 10), tiers[tier].span_s / MINUTE_S,
             hours_left - finer_hours);
        hours_left = finer_hours;
    }
    rig_save(rig);
    return history_file_problem(rig->file) != NULL;
}

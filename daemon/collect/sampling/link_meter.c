#include "collect/sampling/link_meter.h"

#include <sys/param.h>

#include "base/auto.h"
#include "proto/clock.h"

#define INTERVAL_MIN_NS (950 * NS_PER_MS) /* a tick of 1 Hz may come early */
#define HCCS_RENEWAL_NS (DCMI_HCCS_RENEWAL_MS * NS_PER_MS)
#define HCCS_FLITS_PER_S_MAX (40e9 / DCMI_HCCS_FLIT_BYTES) /* a link carries 28 GB/s each way */
#define MIB (1024.0 * 1024)

static int64_t width_ns(struct moment moment)
{
    return moment.latest_ns - moment.earliest_ns;
}

/* Counts wrap each in its own time, but a reset lowers them all. */
static bool have_all_fallen(const struct wire_counts *before, const struct wire_counts *after)
{
    size_t used = 0, fallen = 0;

    for (size_t i = 0; i < HCCS_CRC_ERRORS; i++) {
        used += before->values[i] > 0;
        fallen += after->values[i] < before->values[i];
    }
    return used > 0 && fallen == used;
}

/*
 * Adds the growth since the last reading. False if that cannot be known: a count fell, as after a
 * reset, or a narrow one had the time to wrap unseen. An error count's wrap is taken for a reset,
 * which costs one interval; the opposite mistake would invent errors.
 */
static bool add_growth(struct link_meter *meter, const struct wire_counts *counts, int64_t end_ns)
{
    double most_flits =
        HCCS_FLITS_PER_S_MAX * (double)(end_ns - meter->read_ns + HCCS_RENEWAL_NS) / NS_PER_S;

    if (counts->is_narrow != meter->counts.is_narrow)
        return false;
    if (counts->is_narrow && (most_flits > UINT32_MAX || have_all_fallen(&meter->counts, counts)))
        return false;
    for (size_t i = 0; i < WIRE_COUNTS_MAX; i++) {
        uint64_t before = meter->counts.values[i], after = counts->values[i];
        bool can_wrap = counts->is_narrow && i < HCCS_CRC_ERRORS;
        uint64_t growth = can_wrap ? (uint32_t)(after - before) : after - before;

        if (after < before && (!can_wrap || (double)growth > most_flits))
            return false;
        meter->growth[i] += growth;
    }
    return true;
}

/* When the counts just read were true. False if they say nothing new. */
static bool find_moment(const struct link_meter *meter, bool has_changed, int64_t start_ns,
                        int64_t end_ns, struct moment *ret)
{
    int64_t oldest_ns = start_ns - HCCS_RENEWAL_NS;

    if (meter->kind != LINK_HCCS)
        *ret = (struct moment){ start_ns, end_ns };
    else if (has_changed)
        *ret = (struct moment){ MAX(oldest_ns, meter->read_ns), end_ns };
    else if (meter->changed_ns <= oldest_ns) /* it held still through a renewal */
        *ret = (struct moment){ oldest_ns, oldest_ns };
    else
        return false;
    return true;
}

static void begin_interval(struct link_meter *meter, struct moment moment, bool is_first)
{
    memset(meter->growth, 0, sizeof(meter->growth));
    meter->since = moment;
    meter->is_measuring = true;
    meter->is_first_moment = is_first;
}

static bool reach_moment(struct link_meter *meter, struct moment moment)
{
    struct moment since = meter->since;
    int64_t elapsed_ns =
        (moment.earliest_ns + moment.latest_ns - since.earliest_ns - since.latest_ns) / 2;
    int64_t error_ns = (width_ns(since) + width_ns(moment)) / 2;

    if (meter->is_measuring && elapsed_ns >= MAX(INTERVAL_MIN_NS, 10 * error_ns)) {
        for (size_t i = 0; i < WIRE_COUNTS_MAX; i++)
            meter->rates[i] = (double)meter->growth[i] * NS_PER_S / (double)elapsed_ns;
        begin_interval(meter, moment, false);
        return meter->has_rates = true;
    }

    /* A first reading of the cache is vague enough to put the first rate off by seconds. */
    bool is_sharper = width_ns(since) >= HCCS_RENEWAL_NS && 2 * width_ns(moment) < width_ns(since);
    if (!meter->is_measuring || (meter->is_first_moment && is_sharper))
        begin_interval(meter, moment, !meter->is_measuring);
    else
        meter->is_first_moment = false;
    return false;
}

bool link_meter_add(struct link_meter *meter, const struct wire_counts *counts, int64_t start_ns,
                    int64_t end_ns)
{
    bool has_changed = !meter->has_counts ||
                       memcmp(counts->values, meter->counts.values, sizeof(counts->values)) != 0;
    struct moment moment;

    if (meter->has_counts && !add_growth(meter, counts, end_ns))
        *meter = (struct link_meter){ meter->kind }; /* a reset comes at no renewal */

    bool is_news = find_moment(meter, has_changed, start_ns, end_ns, &moment);
    meter->has_counts = true;
    meter->counts = *counts;
    meter->read_ns = start_ns;
    if (has_changed)
        meter->changed_ns = end_ns;
    return is_news && reach_moment(meter, moment);
}

void link_meter_restart(struct link_meter *meter)
{
    meter->is_measuring = false;
}

static double sum_rates(const struct link_meter *meter, size_t first, size_t count)
{
    double sum = 0;

    for (size_t i = first; i < first + count; i++)
        sum += meter->rates[i];
    return sum;
}

double link_meter_hccs_bytes(const struct link_meter *meter, size_t first)
{
    return DCMI_HCCS_FLIT_BYTES *
           sum_rates(meter, first + HCCS_FIRST_LINK, HCCS_LAST_LINK - HCCS_FIRST_LINK + 1);
}

/* Not every server wires all seven. */
static bool is_hccs_link_used(const struct link_meter *meter, size_t link)
{
    for (size_t i = link; i < HCCS_COUNTS; i += DCMI_HCCS_LINKS)
        if (meter->counts.values[i])
            return true;
    return false;
}

size_t link_meter_samples(const struct link_meter *meter, int device, int64_t time_ns,
                          struct sample samples[static LINK_SAMPLES_MAX])
{
    const double *rates = meter->rates;
    size_t count = 0;

#define ADD(id, rate)                                          \
    if (metric_admits(id, rate))                               \
        samples[count++] = (struct sample)                     \
        {                                                      \
            time_ns, metrics[id].name, device, .value = (rate) \
        }

    switch (meter->kind) {
    case LINK_HCCS:
        for (size_t link = HCCS_FIRST_LINK; link <= HCCS_LAST_LINK; link++)
            if (is_hccs_link_used(meter, link))
                ADD(METRIC_HCCS1_ERRORS + link - HCCS_FIRST_LINK,
                    rates[HCCS_CRC_ERRORS + link] + rates[HCCS_RETRIES + link]);
        if (count == 0)
            break;
        ADD(METRIC_HCCS_TX, link_meter_hccs_bytes(meter, HCCS_TX_FLITS) / MIB);
        ADD(METRIC_HCCS_RX, link_meter_hccs_bytes(meter, HCCS_RX_FLITS) / MIB);
        break;
    case LINK_ROCE:
        ADD(METRIC_ROCE_TX, rates[ROCE_TX_BYTES] / MIB);
        ADD(METRIC_ROCE_RX, rates[ROCE_RX_BYTES] / MIB);
        ADD(METRIC_ROCE_ERRORS, rates[ROCE_TX_BAD_FRAMES] + rates[ROCE_RX_BAD_FRAMES] +
                                    rates[ROCE_TX_BAD_PACKETS] + rates[ROCE_RX_BAD_PACKETS]);
        ADD(METRIC_ROCE_RETRIES, rates[ROCE_RETRIES]);
        break;
    case LINK_PCIE:
        ADD(METRIC_PCIE_ERRORS, sum_rates(meter, 0, PCIE_COUNTS));
        break;
    default:
        ADD(METRIC_SIO_ERRORS, sum_rates(meter, 0, SIO_COUNTS));
    }
#undef ADD
    return count;
}

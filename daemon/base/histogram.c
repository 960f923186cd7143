#include "base/histogram.h"

#include <math.h>
#include <sys/param.h>

#include "base/json.h"
#include "proto/clock.h"

/* A decade is 60 to 600 units. Its bins are 1 unit wide up to 120, then 2 up to 240, and then 4. */
#define FIRST_UNIT_NS 10
#define DECADE_BINS 210

/* A bin includes its upper edge. */
static unsigned bin_of(int64_t ns)
{
    uint64_t units = (uint64_t)(MAX(ns, 1) - 1) / FIRST_UNIT_NS, bin = 0;

    for (; units >= 600; units /= 10)
        bin += DECADE_BINS;
    bin += units < 120 ? units : units < 240 ? 60 + units / 2 : 120 + units / 4;
    return (unsigned)MIN(bin, HISTOGRAM_BINS - 1);
}

static double middle_ms(unsigned bin)
{
    double unit_ms = (double)FIRST_UNIT_NS / NS_PER_MS;

    for (; bin >= 60 + DECADE_BINS; bin -= DECADE_BINS)
        unit_ms *= 10;
    return unit_ms * (bin < 120 ? bin + 0.5 : bin < 180 ? 2 * (bin - 59.5) : 4 * (bin - 119.5));
}

void histogram_add(struct histogram *histogram, int64_t ns)
{
    if (ns != histogram->last_ns) {
        histogram->last_ns = ns;
        histogram->last_bin = bin_of(ns);
    }
    histogram->bins[histogram->last_bin]++;
    histogram->sum_ns += (double)MAX(ns, 0);
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    for (unsigned bin = 0; bin < HISTOGRAM_BINS; bin++)
        into->bins[bin] += from->bins[bin];
    into->sum_ns += from->sum_ns;
}

uint64_t histogram_count(const struct histogram *histogram, int64_t ns)
{
    uint64_t count = 0;

    for (unsigned bin = 0, last = bin_of(ns); bin <= last; bin++)
        count += histogram->bins[bin];
    return count;
}

/* Goes through the durations in their order. */
struct ranking {
    const struct histogram *histogram;
    unsigned passed; /* bins */
    uint64_t seen;   /* in those */
};

/* Ranks count from 0, and must not fall from one call to the next. */
static double value_at_ms(struct ranking *ranking, uint64_t rank)
{
    while (ranking->seen <= rank && ranking->passed < HISTOGRAM_BINS)
        ranking->seen += ranking->histogram->bins[ranking->passed++];
    return middle_ms(ranking->passed - 1);
}

double histogram_percentile_ms(const struct histogram *histogram, unsigned percent)
{
    uint64_t place = (histogram_count(histogram, INT64_MAX) * percent + 99) / 100;

    return place ? value_at_ms(&(struct ranking){ histogram }, place - 1) : NAN;
}

static json_t *interpolate_ms(struct ranking *ranking, uint64_t count, unsigned percent)
{
    if (count == 0)
        return json_null();

    uint64_t rank = (count - 1) * percent / 100, hundredths = (count - 1) * percent % 100;
    double low_ms = value_at_ms(ranking, rank);
    struct ranking ahead = *ranking;

    return json_real(low_ms + (value_at_ms(&ahead, rank + (hundredths > 0)) - low_ms) *
                                  (double)hundredths / 100);
}

json_t *histogram_describe(const struct histogram *histogram)
{
    uint64_t count = histogram_count(histogram, INT64_MAX);
    struct ranking ranking = { histogram };
    json_t *p50 = interpolate_ms(&ranking, count, 50);
    json_t *p90 = interpolate_ms(&ranking, count, 90);
    json_t *p99 = interpolate_ms(&ranking, count, 99);

    return json_pack("{s:I, s:o, s:o, s:o, s:o}", "count", (json_int_t)count, "mean",
                     json_number_or_null(round(histogram->sum_ns / (double)count) / NS_PER_MS),
                     "p50", p50, "p90", p90, "p99", p99);
}

json_t *histogram_describe_bins(const struct histogram *histogram)
{
    json_auto_t *bins = json_array();

    for (unsigned bin = 0; bin < HISTOGRAM_BINS; bin++)
        if (histogram->bins[bin] &&
            json_array_append_new(
                bins, json_pack("[f, I]", middle_ms(bin), (json_int_t)histogram->bins[bin])) < 0)
            return NULL;
    return TAKE(bins);
}

void histogram_merge_description(struct histogram *into, const json_t *description)
{
    const json_t *bin;
    size_t i;

    json_array_foreach (json_at(description, "bins"), i, bin) {
        double ns = json_number_value(json_array_get(bin, 0)) * NS_PER_MS;

        into->bins[bin_of((int64_t)fmin(fmax(ns, 0), 1e18))] +=
            (uint64_t)MAX(json_integer_value(json_array_get(bin, 1)), 0);
    }
    into->sum_ns += number_at(description, "mean") * number_at(description, "count") * NS_PER_MS;
}

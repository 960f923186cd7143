#include "collect/watch/histogram.h"

#include <math.h>
#include <sys/param.h>

#include "proto/clock.h"

/* A decade is 20 to 200 units. Its bins are 1 unit wide up to 40, then 2 up to 100, and then 5. */
#define FIRST_UNIT_NS 500
#define DECADE_BINS 70

/* A bin includes its upper edge. */
static unsigned bin_of(int64_t ns)
{
    uint64_t units = (uint64_t)(MAX(ns, 1) - 1) / FIRST_UNIT_NS, bin = 0;

    for (; units >= 200; units /= 10)
        bin += DECADE_BINS;
    bin += units < 40 ? units : units < 100 ? 20 + units / 2 : 50 + units / 5;
    return (unsigned)MIN(bin, HISTOGRAM_BINS - 1);
}

static double middle_ns(unsigned bin)
{
    double unit_ns = FIRST_UNIT_NS;

    for (; bin >= 20 + DECADE_BINS; bin -= DECADE_BINS)
        unit_ns *= 10;
    return unit_ns * (bin < 40 ? bin + 0.5 : bin < 70 ? 2 * (bin - 19.5) : 5 * (bin - 49.5));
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

double histogram_percentile_ms(const struct histogram *histogram, unsigned percent)
{
    uint64_t rank = (histogram_count(histogram, INT64_MAX) * percent + 99) / 100, seen = 0;

    for (unsigned bin = 0; rank && bin < HISTOGRAM_BINS; bin++) {
        seen += histogram->bins[bin];
        if (seen >= rank)
            return middle_ns(bin) / NS_PER_MS;
    }
    return NAN;
}

#include "analysis/diagnosis/gauges.h"

#include "base/text.h"

#define STALE_NS (2500 * NS_PER_MS)

struct gauges {
    const struct counters *counters;
    bool is_out_of_memory;
    struct gauge all[]; /* as the counters' series */
};

struct gauges *gauges_new(const struct counters *counters, bool (*is_wanted)(const char *metric))
{
    size_t count = counters->series.count;
    struct gauges *gauges = calloc(1, sizeof(*gauges) + count * sizeof(struct gauge));

    if (!gauges)
        return NULL;
    gauges->counters = counters;
    for (size_t i = 0; i < count; i++)
        if (is_wanted(counters->series.items[i].metric))
            gauges->all[i].series = &counters->series.items[i];
    return gauges;
}

void gauges_free(struct gauges *gauges)
{
    for (size_t i = 0; gauges && i < gauges->counters->series.count; i++)
        free(gauges->all[i].readings.items);
    free(gauges);
}

void gauges_add_sample(void *context, const struct series *series, int64_t time_ns, double value)
{
    struct gauges *gauges = context;
    struct gauge *gauge = &gauges->all[series - gauges->counters->series.items];

    if (gauge->series && (time_ns >= series->last_ns || gauge->readings.count == 0))
        gauges->is_out_of_memory |=
            !vector_push(&gauge->readings, (struct reading){ time_ns, value });
}

bool gauges_are_whole(const struct gauges *gauges)
{
    return !gauges->is_out_of_memory;
}

struct gauge_cursor gauges_cursor(const struct gauges *gauges, const char *metric, int16_t node,
                                  int32_t device, int32_t pid)
{
    size_t end = counters_first_of(gauges->counters, node + 1);

    for (size_t i = counters_first_of(gauges->counters, node); i < end; i++) {
        const struct gauge *gauge = &gauges->all[i];

        if (gauge->readings.count > 0 && gauge->series->device == device &&
            gauge->series->pid == pid && text_equal(gauge->series->metric, metric))
            return (struct gauge_cursor){ gauge };
    }
    return (struct gauge_cursor){ 0 };
}

/* `back` is 1 for the last sample up to that time, and 0 for the first after it. */
static double read_gauge(struct gauge_cursor *cursor, int64_t time_ns, size_t back)
{
    if (!cursor->gauge)
        return NAN;

    const struct reading *readings = cursor->gauge->readings.items;
    size_t count = cursor->gauge->readings.count;

    while (cursor->next < count && readings[cursor->next].time_ns <= time_ns)
        cursor->next++;

    const struct reading *reading = &readings[MIN(MAX(cursor->next, back) - back, count - 1)];
    return llabs(reading->time_ns - time_ns) <= STALE_NS ? reading->value : NAN;
}

double gauge_level(struct gauge_cursor *cursor, int64_t time_ns)
{
    return read_gauge(cursor, time_ns, 1);
}

double gauge_rate(struct gauge_cursor *cursor, int64_t time_ns)
{
    return read_gauge(cursor, time_ns, 0);
}

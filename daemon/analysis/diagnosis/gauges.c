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
        if (counters->series.items[i].is_power || is_wanted(counters->series.items[i].metric))
            gauges->all[i].series = &counters->series.items[i];
    return gauges;
}

void gauges_free(struct gauges *gauges)
{
    for (size_t i = 0; gauges && i < gauges->counters->series.count; i++)
        spool_clear(&gauges->all[i].readings);
    free(gauges);
}

void gauges_add_sample(void *context, const struct series *series, int64_t time_ns, double value)
{
    struct gauges *gauges = context;
    struct gauge *gauge = &gauges->all[series - gauges->counters->series.items];

    if (gauge->series && (time_ns >= series->last_ns || gauge->readings.count == 0))
        gauges->is_out_of_memory |=
            !spool_push(&gauge->readings, (struct reading){ time_ns, value });
}

const struct gauge *gauges_of(const struct gauges *gauges, const struct series *series)
{
    return &gauges->all[series - gauges->counters->series.items];
}

bool gauges_are_whole(const struct gauges *gauges)
{
    return !gauges->is_out_of_memory;
}

const struct gauge *gauges_find(const struct gauges *gauges, const char *metric, int16_t node,
                                int32_t device, int32_t pid)
{
    size_t end = counters_first_of(gauges->counters, node + 1);

    for (size_t i = counters_first_of(gauges->counters, node); i < end; i++) {
        const struct gauge *gauge = &gauges->all[i];

        if (gauge->readings.count > 0 && gauge->series->device == device &&
            gauge->series->pid == pid && text_equal(gauge->series->metric, metric))
            return gauge;
    }
    return NULL;
}

struct gauge_cursor gauges_cursor(const struct gauges *gauges, const char *metric, int16_t node,
                                  int32_t device, int32_t pid)
{
    const struct gauge *gauge = gauges_find(gauges, metric, node, device, pid);

    return gauge ? (struct gauge_cursor){ gauge, spool_open(&gauge->readings) }
                 : (struct gauge_cursor){ 0 };
}

/* The last sample up to that time, or the first after it. Either stands in for the other. */
static double read_gauge(struct gauge_cursor *cursor, int64_t time_ns, bool is_after)
{
    const struct reading *next;

    if (!cursor->gauge)
        return NAN;
    for (; (next = spool_peek(&cursor->next)) && next->time_ns <= time_ns; cursor->next.index++)
        cursor->last = *next;

    const struct reading *reading =
        next && (is_after || cursor->next.index == 0) ? next : &cursor->last;
    return llabs(reading->time_ns - time_ns) <= STALE_NS ? reading->value : NAN;
}

double gauge_level(struct gauge_cursor *cursor, int64_t time_ns)
{
    return read_gauge(cursor, time_ns, false);
}

double gauge_rate(struct gauge_cursor *cursor, int64_t time_ns)
{
    return read_gauge(cursor, time_ns, true);
}

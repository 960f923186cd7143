#include "session/record/samples.h"

#include <math.h>
#include <sys/param.h>

static int64_t store_series(struct samples *samples, const char *metric, int device, pid_t pid)
{
    int64_t row = ++samples->series_rows;

    writer_put(samples->writer, "INSERT INTO series VALUES (?, ?, ?, ?, 0)", INTEGER(row),
               TEXT(metric), INTEGER(device < 0 ? UNKNOWN : device), INTEGER(pid ?: UNKNOWN));
    return row;
}

static struct series_key *find_or_add_series(struct samples *samples, struct series_key key)
{
    for (size_t tried = 0; tried < samples->series.count; tried++) {
        struct series_key *series = &samples->series.items[samples->next++ % samples->series.count];

        if (series->metric == key.metric && series->device == key.device && series->pid == key.pid)
            return series;
    }
    key.row = store_series(samples, key.metric, key.device, key.pid);
    if (vector_push(&samples->series, key))
        return &samples->series.items[samples->series.count - 1];
    writer_fail_for_memory(samples->writer);
    return NULL;
}

static void store_sample(struct samples *samples, int64_t series, int64_t time_ns, double value)
{
    struct value *row = writer_append(samples->writer, BULK_SAMPLES);

    row[0] = INTEGER(series);
    row[1] = INTEGER(time_ns);
    row[2] = REAL(isfinite(value) ? value : NAN);
}

void samples_add(struct samples *samples, struct series_key key, int64_t time_ns, double value)
{
    struct series_key *series = find_or_add_series(samples, key);

    if (!series || (key.period_ns && time_ns < series->due_ns))
        return;
    /* Half a period early is in time, so that jitter loses none that come at just that rate. */
    series->due_ns = MAX(series->due_ns + key.period_ns, time_ns + key.period_ns / 2);
    store_sample(samples, series->row, time_ns, value);
}

void samples_add_counter(struct samples *samples, const struct source *source,
                         struct source_name *name, int64_t time_ns, double value)
{
    if (!name->series)
        name->series = store_series(samples, name->text, -1, source->pid);
    store_sample(samples, name->series, time_ns, value);
}

void samples_clear(struct samples *samples)
{
    vector_clear(&samples->series);
}

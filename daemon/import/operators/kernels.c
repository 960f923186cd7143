#include "import/operators/kernels.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

#include "base/text.h"
#include "import/operators/origins.h"
#include "import/operators/periods.h"

#define KINDS_FOOTPRINT_MAX (32 << 20)
/* Sound counters reach twice the duration, where older versions add up both kinds of core. */
#define COUNTED_FACTOR_MAX 4
#define COUNTED_SLACK_NS 10000

void kernel_reset(struct kernel *kernel)
{
    memset(kernel->texts, 0, sizeof(kernel->texts));
    kernel->device = kernel->stream = kernel->track = kernel->step = UNKNOWN;
    kernel->model = kernel->block_dim = UNKNOWN;
    kernel->launch = kernel->call = (struct launch){ UNKNOWN, UNKNOWN };
    kernel->tells_step = false;
    kernel->counted_ns = 0;
    kernel->metric_count = 0;
}

bool kernel_repeats_collective(struct strview name)
{
    return strview_ends(name, "AivKernel");
}

/* As the vendor spells it, whatever a spreadsheet's user made of it: aic_l1_read_bw(GB/s). */
static void spell_metric(char *name)
{
    for (; *name && *name != '('; name++)
        *name = *name == ' ' ? '_' : (char)tolower((unsigned char)*name);
}

int kernels_metric(struct loader *loader, struct strview name)
{
    static const char *const marks[] = { "_ratio", "_rate", "_bw",    "_fops",       "_utilization",
                                         "_hit",   "_miss", "_datas", "memory_bound" };
    struct metric_name spelt = { 0 };
    bool is_metric = false;

    strview_copy(name, spelt.text, sizeof(spelt.text));
    spell_metric(spelt.text);
    for (size_t i = 0; i < LENGTH(marks) && !is_metric; i++)
        is_metric = strstr(spelt.text, marks[i]);
    if (!is_metric || loader->metrics.entries.count > STRVIEW_MAX)
        return -1;

    struct metric_name *metric =
        dictionary_get(&loader->metrics, strview_of(spelt.text)) ?: loader_fail_for_memory(loader);
    if (metric && !metric->number) {
        *metric = spelt;
        metric->number = (int)loader->metrics.entries.count;
        if (metric->number == METRICS_MAX + 1)
            writer_warn(loader->writer, "rows_left_out",
                        "%s has over %d core counters; those from %s on were left out",
                        loader->now.output->path, METRICS_MAX, metric->text);
    }
    return metric && metric->number <= METRICS_MAX ? metric->number - 1 : -1;
}

void kernel_set_metric(struct kernel *kernel, int index, double value)
{
    if (index < 0 || !(fabs(value) < 1e30) || kernel->metric_count == METRICS_MAX)
        return;
    kernel->metrics[kernel->metric_count].index = index;
    kernel->metrics[kernel->metric_count++].value = value;
}

static struct kernel_kind *find_kind(struct loader *loader, const struct profile *profile,
                                     const struct kernel *kernel)
{
    int64_t numbers[] = { profile->id, kernel->model, kernel->block_dim };
    struct strview key[KERNEL_TEXT_COUNT + 1] = { KEY_OF(numbers) };

    if (loader->kinds.footprint > KINDS_FOOTPRINT_MAX)
        kernels_flush(loader);
    memcpy(key + 1, kernel->texts, sizeof(kernel->texts));

    struct kernel_kind *kind =
        dictionary_find(&loader->kinds, key, LENGTH(key)) ?: loader_fail_for_memory(loader);
    if (kind && !kind->row.id)
        kind->row = kind_insert(loader->writer, ++loader->last_ids.kind, profile->id, kernel->texts,
                                kernel->model, kernel->block_dim);
    return kind;
}

/* A core's first counts can include the time before its kernel: a utilisation of 29,000 %. */
static bool has_stale_counters(const struct kernel *kernel)
{
    return kernel->counted_ns > COUNTED_FACTOR_MAX * (double)kernel->duration_ns + COUNTED_SLACK_NS;
}

static void count(struct kernel_kind *kind, const struct kernel *kernel)
{
    int64_t duration_ns = kernel->duration_ns;

    kind_count(&kind->row, duration_ns);
    if (has_stale_counters(kernel)) {
        kind->stale_count++;
        return;
    }
    for (size_t i = 0; i < kernel->metric_count; i++) {
        int index = kernel->metrics[i].index;

        kind->metric_sums[index] += kernel->metrics[i].value * (double)duration_ns;
        add_capped(&kind->metric_weights[index], duration_ns);
    }
}

static int64_t stream_track(struct loader *loader, const struct profile *profile, int64_t stream)
{
    if (stream == UNKNOWN)
        return loader_track(loader, profile, "hardware", "Kernels");
    return loader_track(loader, profile, "hardware", "Stream %d", (int)stream);
}

static int64_t find_track(struct loader *loader, const struct profile *profile,
                          const struct kernel *kernel, const struct kernel_kind *kind)
{
    if (kernel->track != UNKNOWN)
        return kernel->track;
    if (role_is_communication(kind->row.role))
        return loader_track(loader, profile, "communication", "Operators");
    return stream_track(loader, profile, kernel->stream);
}

/* A device may run far behind its host, so an operator belongs to when it was launched. */
static int64_t launch_time(struct profile *profile, const struct kernel *kernel)
{
    if (is_time(kernel->launch.time_ns))
        profile->launched_ns = kernel->launch.time_ns;
    else if (is_time(kernel->call.time_ns))
        profile->launched_ns = kernel->call.time_ns;
    return profile->launched_ns != UNKNOWN ? profile->launched_ns : kernel->start_ns;
}

/* SQLite numbers the row, which spares it the search for its place. */
static void store_operator(struct loader *loader, int64_t kind, int64_t track, int64_t launched_ns,
                           const struct kernel *kernel)
{
    int64_t step = kernel->tells_step ? kernel->step : periods_at(&loader->now.steps, launched_ns);

    loader->last_ids.operator_row++;
    writer_add(
        loader->writer, BULK_OPERATORS, INTEGER(UNKNOWN), INTEGER(kind), INTEGER(track),
        INTEGER(kernel->stream), INTEGER(loader_since_origin(loader, kernel->start_ns)),
        INTEGER(kernel->duration_ns), INTEGER(step),
        INTEGER(periods_at(&loader->now.batches, launched_ns)), INTEGER(kernel->launch.track),
        INTEGER(loader_since_origin(loader, kernel->launch.time_ns)), INTEGER(kernel->call.track),
        INTEGER(loader_since_origin(loader, kernel->call.time_ns)));
}

static void add_operator(struct loader *loader, struct profile *profile, struct kernel *kernel)
{
    struct kernel_kind *kind = find_kind(loader, profile, kernel);
    bool is_on_host = strview_is(kernel->texts[KERNEL_CORE], "CPU");

    if (!kind)
        return;
    count(kind, kernel);
    loader->now.has_communication |= role_is_communication(kind->row.role);
    loader->now.is_out_of_order |= kernel->start_ns < loader->now.latest_start_ns;
    loader->now.latest_start_ns = kernel->start_ns;
    bool has_origin = kernel->track != UNKNOWN &&
                      (kernel->launch.track != UNKNOWN || kernel->call.track != UNKNOWN);
    if (!is_on_host && !has_origin)
        origins_recall(loader, kernel);

    loader_cover(loader, kernel->start_ns, kernel->start_ns + kernel->duration_ns);
    store_operator(loader, kind->row.id,
                   is_on_host ? UNKNOWN : find_track(loader, profile, kernel, kind),
                   launch_time(profile, kernel), kernel);
}

/* A collective that runs on vector cores is listed twice, and must count once. */
static bool is_second_listing(const struct kernel *kernel)
{
    if (!kernel_repeats_collective(kernel->texts[KERNEL_NAME]))
        return false;

    const char *unit = kind_unit(kernel->texts);
    return !unit || text_equal(unit, "communication");
}

void kernels_add(struct loader *loader, struct kernel *kernel)
{
    struct profile *profile = loader_profile(loader, kernel->device);

    if (!is_second_listing(kernel))
        add_operator(loader, profile, kernel);
    else if (!output_has(loader->now.output, FILE_TRACE)) /* which has given the slice */
        loader_add_slice(loader, stream_track(loader, profile, kernel->stream),
                         loader_label(loader, kernel->texts[KERNEL_NAME], strview_of(NULL)),
                         kernel->start_ns, kernel->duration_ns);
}

static void store_statistics(struct loader *loader, const struct kernel_kind *kind)
{
    kind_store_statistics(loader->writer, &kind->row);
    for (size_t i = 0; i < METRICS_MAX; i++)
        if (kind->metric_weights[i] > 0)
            writer_put(loader->writer, "REPLACE INTO operator_metrics VALUES (?, ?, ?)",
                       INTEGER(kind->row.id),
                       TEXT(((struct metric_name *)dictionary_item(&loader->metrics, i))->text),
                       REAL(kind->metric_sums[i] / (double)kind->metric_weights[i]));
}

void kernels_flush(struct loader *loader)
{
    int64_t stale_count = 0;

    for (size_t i = 0; i < loader->kinds.entries.count; i++) {
        const struct kernel_kind *kind = dictionary_item(&loader->kinds, i);

        store_statistics(loader, kind);
        stale_count += kind->stale_count;
    }
    if (stale_count > 0)
        writer_warn(loader->writer, "rows_left_out",
                    "%s: core counters that cover far more time than their kernel took were left "
                    "out, for %" PRId64 " of the kernels",
                    loader->now.output->path, stale_count);
    dictionary_clear(&loader->kinds);
    writer_flush(loader->writer);
}

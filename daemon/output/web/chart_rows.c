/*
 * A chart's requests and batches. If they do not all fit, they are cut in the order of their starts
 * into groups of equal size, and each group's longest stands for it.
 */
#include "analysis/describe.h"
#include "base/json.h"
#include "output/web/chart.h"

struct pick {
    size_t index;
    int64_t start_ns, length_ns;
};

typedef SPOOL(struct pick) picks;

/* False without memory. */
static bool offer(const struct chart *chart, picks *all, size_t index, int64_t start_ns,
                  int64_t end_ns)
{
    if (end_ns < chart->from_ns || start_ns > chart->to_ns)
        return true;
    return spool_push(all, (struct pick){ index, start_ns, end_ns - start_ns });
}

static int compare_starts(const void *a, const void *b)
{
    const struct pick *left = a, *right = b;

    return ORDER(left->start_ns, right->start_ns);
}

typedef json_t *describer(const struct chart *chart, const void *item, void *context);

/* Of the picks from the cursor to `end`. */
static size_t longest_index(struct spool_cursor *all, size_t end)
{
    struct pick longest = { .length_ns = INT64_MIN };

    for (const struct pick *pick; all->index < end && (pick = spool_next(all));)
        if (pick->length_ns > longest.length_ns)
            longest = *pick;
    return longest.index;
}

static int add_picks(struct chart *chart, picks *all, const struct spool *source, const char *name,
                     describer *describe, void *context, struct error *error)
{
    size_t total = all->count, count = total < chart->rows ? total : chart->rows;
    struct spool_cursor next = spool_open(all), items = { source };
    json_auto_t *rows = json_array();

    if (!spool_sort(all, compare_starts))
        return error_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        const void *item = spool_at(&items, longest_index(&next, (i + 1) * total / count));

        if (json_array_append_new(rows, describe(chart, item, context)) < 0)
            return error_no_memory(error);
    }

    json_t *list = json_pack("{s:I, s:O}", "total", (json_int_t)total, "rows", rows);
    return json_object_set_new(chart->answer, name, list) < 0 ? error_no_memory(error) : 0;
}

static json_t *describe_instance(const struct chart *chart, int index)
{
    bool is_known = index >= 0 && (size_t)index < chart->workload->instances.count;

    return json_text_or_null(is_known ? chart->workload->instances.items[index].name : NULL);
}

static json_t *describe_request(const struct chart *chart, const void *item, void *context)
{
    const struct request *request = item;
    struct life life = request_life(request, chart->workload->duration_ns);
    sqlite3_stmt *name = context;

    sqlite3_reset(name);
    sqlite3_bind_int64(name, 1, request->id);
    // clang-format off
    return json_pack("{s:o, s:o, s:s, s:[ffff], s:o, s:o}",
        "id", json_text_or_null(sqlite3_step(name) == SQLITE_ROW ? row_text(name, 0) : NULL),
        "instance", describe_instance(chart, request->instance),
        "outcome", outcome_names[request->outcome],
        "stages_s", seconds(life.start_ns), seconds(life.prefill_ns), seconds(life.decode_ns),
            seconds(life.end_ns),
        "input_tokens", describe_count(count_or_nan(request->input_tokens)),
        "output_tokens", describe_count(count_or_nan(request->output_tokens)));
    // clang-format on
}

int chart_add_requests(struct chart *chart, struct error *error)
{
    AUTO_SPOOL picks all = { 0 };
    size_t index = 0;
    AUTO_STATEMENT name = NULL;

    SPOOL_FOREACH (request, &chart->workload->requests) {
        struct life life = request_life(request, chart->workload->duration_ns);

        if (!offer(chart, &all, index++, life.start_ns, life.end_ns))
            return error_no_memory(error);
    }

    int r =
        session_prepare(chart->session, &name, "SELECT name FROM request_rows WHERE id = ?", error);
    return r < 0 ? r
                 : add_picks(chart, &all, &chart->workload->requests.any, "requests",
                             describe_request, name, error);
}

static json_t *describe_batch(const struct chart *chart, const void *item, UNUSED void *context)
{
    const struct batch *batch = item;

    // clang-format off
    return json_pack("{s:f, s:o, s:o, s:s, s:I, s:I, s:o, s:o}",
        "start_s", seconds(batch->start_ns),
        "step_ms", describe_number(batch_step_ms(batch)),
        "instance", describe_instance(chart, batch->instance),
        "phase", batch_kind_names[batch_kind(batch)],
        "size", (json_int_t)batch_size(batch),
        "tokens", (json_int_t)batch_tokens(batch),
        "waiting", describe_count(count_or_nan(batch->waiting)),
        "kv_usage", describe_number(batch->kv_usage));
    // clang-format on
}

int chart_add_batches(struct chart *chart, struct error *error)
{
    AUTO_SPOOL picks all = { 0 };
    size_t index = 0;

    SPOOL_FOREACH (batch, &chart->workload->batches)
        if (!offer(chart, &all, index++, batch->start_ns, time_or(batch->end_ns, batch->start_ns)))
            return error_no_memory(error);
    return add_picks(chart, &all, &chart->workload->batches.any, "batches", describe_batch, NULL,
                     error);
}

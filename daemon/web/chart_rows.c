/* A chart's requests and batches: all of them if they fit, or else the longest of each slice. */
#include "analysis/describe.h"
#include "base/json.h"
#include "web/chart.h"

struct pick {
    const void *item;
    int64_t start_ns, length_ns;
};

/* Fills both `all` and `longest`, since only the last item tells which one is wanted. */
struct picker {
    const struct chart *chart;
    struct pick *all, *longest;
    size_t total;
};

static void picker_clear(struct picker *picker)
{
    free(picker->all);
    free(picker->longest);
}

static struct picker picker_for(const struct chart *chart)
{
    return (struct picker){ chart, calloc(chart->rows, sizeof(struct pick)),
                            calloc(chart->rows, sizeof(struct pick)) };
}

static void offer(struct picker *picker, const void *item, int64_t start_ns, int64_t end_ns)
{
    const struct chart *chart = picker->chart;
    struct pick pick = { item, start_ns, end_ns - start_ns };

    if (end_ns < chart->from_ns || start_ns > chart->to_ns)
        return;

    struct pick *rival = &picker->longest[chart_slice(chart, start_ns, chart->rows)];
    if (!rival->item || pick.length_ns > rival->length_ns)
        *rival = pick;
    if (picker->total < chart->rows)
        picker->all[picker->total] = pick;
    picker->total++;
}

static int compare_starts(const void *a, const void *b)
{
    const struct pick *left = a, *right = b;

    return (left->start_ns > right->start_ns) - (left->start_ns < right->start_ns);
}

typedef json_t *describer(const struct chart *chart, const void *item, void *context);

static int add_picks(struct picker *picker, const char *name, describer *describe, void *context,
                     struct error *error)
{
    const struct chart *chart = picker->chart;
    struct pick *picks = picker->total <= chart->rows ? picker->all : picker->longest;
    json_auto_t *rows = json_array();

    qsort(picks, chart->rows, sizeof(*picks), compare_starts);
    for (size_t i = 0; i < chart->rows; i++)
        if (picks[i].item && json_array_append_new(rows, describe(chart, picks[i].item, context)))
            return error_no_memory(error);

    json_t *list = json_pack("{s:I, s:O}", "total", (json_int_t)picker->total, "rows", rows);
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
        "stages_s", seconds(life.queue_ns), seconds(life.prefill_ns), seconds(life.decode_ns),
            seconds(life.end_ns),
        "input_tokens", describe_count(count_or_nan(request->input_tokens)),
        "output_tokens", describe_count(count_or_nan(request->output_tokens)));
    // clang-format on
}

int chart_add_requests(struct chart *chart, struct error *error)
{
    CLEANUP(picker_clear) struct picker picker = picker_for(chart);
    AUTO_STATEMENT name = NULL;

    if (!picker.all || !picker.longest)
        return error_no_memory(error);
    VECTOR_FOREACH (request, &chart->workload->requests) {
        struct life life = request_life(request, chart->workload->duration_ns);

        offer(&picker, request, life.queue_ns, life.end_ns);
    }

    int r =
        session_prepare(chart->session, &name, "SELECT name FROM request_rows WHERE id = ?", error);
    return r < 0 ? r : add_picks(&picker, "requests", describe_request, name, error);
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
    CLEANUP(picker_clear) struct picker picker = picker_for(chart);

    if (!picker.all || !picker.longest)
        return error_no_memory(error);
    VECTOR_FOREACH (batch, &chart->workload->batches)
        offer(&picker, batch, batch->start_ns, time_or(batch->end_ns, batch->start_ns));
    return add_picks(&picker, "batches", describe_batch, NULL, error);
}

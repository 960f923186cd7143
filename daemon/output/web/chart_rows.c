/*
 * A chart's requests and batches. If the requests do not all fit, they are cut in the order of
 * their starts into groups of equal size, and each group's longest stands for it. The batches are
 * the longest of all.
 */
#include <sys/param.h>

#include "analysis/describe.h"
#include "base/json.h"
#include "output/web/chart_parts.h"

bool chart_list_request(struct chart *chart, struct listed_request request)
{
    chart->request_total++;
    return chart->rows == 0 || spool_push(&chart->requests, request);
}

static int compare_steps(const void *a, const void *b)
{
    const struct batch *left = a, *right = b;

    return ORDER(fmax(batch_step_ms(right), -1), fmax(batch_step_ms(left), -1))
               ?: ORDER(left->id, right->id);
}

static void keep_longest(struct chart *chart)
{
    vector_sort(&chart->longest, compare_steps);
    chart->longest.count = MIN(chart->longest.count, chart->rows);
}

bool chart_list_batch(struct chart *chart, const struct batch *batch)
{
    chart->batch_total++;
    if (chart->rows == 0)
        return true;
    if (chart->longest.count == 2 * chart->rows)
        keep_longest(chart);
    /* Once the list has been cut, its last one is the shortest that can still be wanted. */
    if (chart->batch_total > 2 * chart->rows &&
        compare_steps(batch, &chart->longest.items[chart->rows - 1]) > 0)
        return true;
    return vector_push(&chart->longest, *batch);
}

static int compare_starts(const void *a, const void *b)
{
    const struct listed_request *left = a, *right = b;

    return ORDER(left->start_ns, right->start_ns) ?: ORDER(left->id, right->id);
}

/* Of the requests from the cursor to `end`. */
static int64_t longest_id(struct spool_cursor *all, size_t end)
{
    struct listed_request longest = { .length_ns = INT64_MIN };

    for (const struct listed_request *each; all->index < end && (each = spool_next(all));)
        if (each->length_ns > longest.length_ns)
            longest = *each;
    return longest.id;
}

/* Leaves `row` on the one with that key. 0 if there is none. */
static int look_up(const struct chart *chart, sqlite3_stmt *row, int64_t key, struct error *error)
{
    sqlite3_reset(row);
    sqlite3_bind_int64(row, 1, key);
    return session_step(chart->session, row, error);
}

static const char request_sql[] =
    "SELECT " REQUEST_COLUMNS ", r.name, i.name, caller_id FROM request_rows r "
    "LEFT JOIN instances i ON i.id = r.instance WHERE r.id = ?";

/* Its fields are named as in a page of requests. */
static json_t *describe_request(const struct chart *chart, sqlite3_stmt *row)
{
    struct request request = request_read(row);
    struct life life = request_life(&request, chart->duration_ns);

    // clang-format off
    return json_pack("{s:o, s:I, s:o, s:o, s:s, s:[ffff], s:o, s:o, s:o, s:o, s:o, s:o}",
        "id", json_text_or_null(row_text(row, REQUEST_COLUMN_COUNT)),
        "serial", (json_int_t)request.id,
        "instance", json_text_or_null(row_text(row, REQUEST_COLUMN_COUNT + 1)),
        "caller_id", json_text_or_null(row_text(row, REQUEST_COLUMN_COUNT + 2)),
        "outcome", outcome_names[request.outcome],
        "stages_s", seconds(life.start_ns), seconds(life.prefill_ns), seconds(life.decode_ns),
            seconds(life.end_ns),
        "input_tokens", describe_count(count_or_nan(request.input_tokens)),
        "output_tokens", describe_count(count_or_nan(request.output_tokens)),
        "queue_ms", describe_number(request_queue_ms(&request)),
        "ttft_ms", describe_number(request_ttft_ms(&request)),
        "tpot_ms", describe_number(request_tpot_ms(&request)),
        "e2e_ms", describe_number(request_e2e_ms(&request)));
    // clang-format on
}

static int add_requests(struct chart *chart, json_t *rows, struct error *error)
{
    size_t listed = chart->requests.count, count = MIN(listed, chart->rows);
    struct spool_cursor next = spool_open(&chart->requests);
    AUTO_STATEMENT row = NULL;
    int r = spool_sort(&chart->requests, compare_starts)
                ? session_prepare(chart->session, &row, request_sql, error)
                : error_no_memory(error);

    for (size_t i = 0; r >= 0 && i < count; i++) {
        r = look_up(chart, row, longest_id(&next, (i + 1) * listed / count), error);
        if (r > 0 && json_array_append_new(rows, describe_request(chart, row)) < 0)
            return error_no_memory(error);
    }
    return MIN(r, 0);
}

static const char instance_sql[] =
    "SELECT name FROM schedulers s JOIN processes p ON p.id = process "
    "JOIN instances i ON i.id = instance WHERE s.id = ?";

static json_t *describe_batch(const struct batch *batch, const char *instance)
{
    // clang-format off
    return json_pack("{s:i, s:f, s:o, s:o, s:o, s:s, s:I, s:I, s:o, s:o}",
        "id", batch->id,
        "start_s", seconds(batch->start_ns),
        "end_s", json_number_or_null(seconds(batch->end_ns)),
        "step_ms", describe_number(batch_step_ms(batch)),
        "instance", json_text_or_null(instance),
        "phase", batch_kind_names[batch_kind(batch)],
        "size", (json_int_t)batch_size(batch),
        "tokens", (json_int_t)batch_tokens(batch),
        "waiting", describe_count(count_or_nan(batch->waiting)),
        "kv_usage", describe_number(batch->kv_usage));
    // clang-format on
}

static int add_batches(struct chart *chart, json_t *rows, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(chart->session, &row, instance_sql, error);

    keep_longest(chart);
    VECTOR_FOREACH (batch, &chart->longest) {
        if (r >= 0)
            r = look_up(chart, row, batch->scheduler, error);
        if (r >= 0 && json_array_append_new(rows, describe_batch(batch, row_text(row, 0))) < 0)
            return error_no_memory(error);
    }
    return MIN(r, 0);
}

int chart_describe_rows(struct chart *chart, json_t *answer, struct error *error)
{
    json_auto_t *lists = json_pack("{s:{s:I, s:[]}, s:{s:I, s:[]}}", "requests", "total",
                                   (json_int_t)chart->request_total, "rows", "batches", "total",
                                   (json_int_t)chart->batch_total, "rows");

    if (json_object_update(answer, lists) < 0)
        return error_no_memory(error);
    return add_requests(chart, json_at(lists, "requests/rows"), error)
               ?: add_batches(chart, json_at(lists, "batches/rows"), error);
}

#include "output/pages.h"

#include "analysis/filter.h"
#include "analysis/request.h"
#include "analysis/roster.h"
#include "base/text.h"
#include "output/stream.h"

#define PAGE_PARAMS(limit_max)                                                               \
    { "limit", PARAM_INTEGER, 0, limit_max, .help = "the most items on a page" },            \
        { "offset", PARAM_INTEGER, 0, 1e15, .help = "skip this many, as next_offset says" }, \
        FILTER_RANGE_PARAMS

static const char *const sort_names[] = { "arrival", "queue",        "ttft",          "tpot",
                                          "e2e",     "input_tokens", "output_tokens", NULL };

const struct param request_page_params[] = {
    PAGE_PARAMS(100000),
    FILTER_INSTANCE_PARAM,
    { "id", PARAM_TEXT, 1, 1024,
      .help = "only requests with this id, the engine's or the caller's" },
    { "search", PARAM_TEXT, 1, 1024, .help = "only requests with this text in either id" },
    { "outcome", PARAM_CHOICE, .choices = outcome_names, .help = "only requests that ended so" },
    { "sort", PARAM_CHOICE, .choices = sort_names, .help = "by arrival, or the largest first" },
    { "reverse", PARAM_BOOLEAN, .help = "the latest or the smallest first" },
    { 0 },
};

const struct param batch_page_params[] = {
    PAGE_PARAMS(1000),
    FILTER_INSTANCE_PARAM,
    { "id", PARAM_INTEGER, 1, INT32_MAX, .help = "only the batch with this id" },
    { "phase", PARAM_CHOICE, .choices = batch_kind_names, .help = "only batches of this phase" },
    { "members", PARAM_BOOLEAN, .help = "false leaves out the requests in each batch" },
    { 0 },
};

const struct param sample_page_params[] = {
    PAGE_PARAMS(100000),
    { "metric", PARAM_TEXT, 1, 1024, .help = "only this metric" },
    { "device", PARAM_INTEGER, 0, INT32_MAX, .help = "only this device's samples" },
    { "pid", PARAM_INTEGER, 0, INT32_MAX, .help = "only this process's samples" },
    { 0 },
};

struct page {
    struct session *session;
    const json_t *params;
    struct stream *stream;
    struct roster *roster; /* only for batches with their members */
    struct range range;
    int64_t limit, offset;
};

struct listing {
    const char *name;
    int64_t usual_limit;
    /* :NAME is the parameter NAME, or NULL; :from_ns, :to_ns and :limit always have a value. */
    const char *columns, *source, *order;
    /* The columns from here on are written as they are, under their names. */
    int first_field;
    /* Writes the fields that follow those. */
    int (*write_more)(struct page *page, sqlite3_stmt *row, struct error *error);
};

static void write_number(struct stream *stream, const char *name, double value)
{
    stream_put(stream, ", \"");
    stream_put(stream, name);
    stream_put(stream, "\": ");
    if (isnan(value))
        stream_put(stream, "null");
    else
        stream_real(stream, value);
}

static int write_latencies(struct page *page, sqlite3_stmt *row, UNUSED struct error *error)
{
    struct request request = request_read(row);

    write_number(page->stream, "frontend_ms", request_frontend_ms(&request));
    write_number(page->stream, "pickup_ms", request_pickup_ms(&request));
    write_number(page->stream, "queue_ms", request_queue_ms(&request));
    write_number(page->stream, "ttft_ms", request_ttft_ms(&request));
    write_number(page->stream, "tpot_ms", request_tpot_ms(&request));
    write_number(page->stream, "e2e_ms", request_e2e_ms(&request));
    return 0;
}

static const struct listing requests = {
    "requests",
    1000,
    REQUEST_COLUMNS ", r.name AS id, i.name AS instance, r.id AS serial, caller_id, outcome, "
                    "finish_reason, arrived_ns / 1e9 AS arrived_s, "
                    "scheduled_ns / 1e9 AS scheduled_s, first_token_ns / 1e9 AS first_token_s, "
                    "last_token_ns / 1e9 AS last_token_s, finished_ns / 1e9 AS finished_s, "
                    "input_tokens, cached_tokens, output_tokens, preemptions, "
                    "remote_kv_ns / 1e6 AS remote_kv_ms, " NODE_NAME("r.node") " AS node",
    "request_rows r CROSS JOIN instances i ON i.id = r.instance "
    "WHERE coalesce(arrived_ns, first_seen_ns) BETWEEN :from_ns AND :to_ns - 1 "
    "AND (:instance IS NULL OR i.name = :instance) AND (:outcome IS NULL OR outcome = :outcome) "
    "AND (:id IS NULL OR :id IN (r.name, caller_id)) "
    "AND (:search IS NULL OR instr(r.name, :search) OR instr(caller_id, :search))",
    /* Either way, those whose figure is unknown come last. */
    "iif(:reverse, -1, 1) * CASE "
    "WHEN coalesce(:sort, 'arrival') = 'arrival' THEN -coalesce(arrived_ns, first_seen_ns) "
    "WHEN :sort = 'input_tokens' THEN input_tokens WHEN :sort = 'output_tokens' THEN output_tokens "
    "WHEN :sort = 'queue' THEN scheduled_ns - coalesce(queued_ns, submitted_ns, arrived_ns) "
    "WHEN :sort = 'ttft' THEN first_token_ns - arrived_ns WHEN outcome != 'finished' THEN NULL "
    "WHEN :sort = 'tpot' THEN 1.0 * (last_token_ns - first_token_ns) / (output_tokens - 1) "
    "WHEN :sort = 'e2e' THEN finished_ns - arrived_ns END DESC, "
    "coalesce(arrived_ns, first_seen_ns), r.id",
    REQUEST_COLUMN_COUNT,
    write_latencies,
};

static int write_members(struct page *page, sqlite3_stmt *row, struct error *error)
{
    struct stream *stream = page->stream;
    struct batch batch = batch_read(row);
    struct batch_members members;

    batch_follow(&batch, row_time(row, BATCH_COLUMN_COUNT));
    write_number(stream, "step_ms", batch_step_ms(&batch));
    if (!page->roster)
        return 0;

    int r = roster_members(page->roster, &batch, &members, error);
    if (r < 0)
        return r;

    stream_put(stream, ", \"members\": [");
    for (size_t i = 0; i < members.count; i++) {
        const struct batch_member *member = &members.items[i];

        stream_put(stream, i > 0 ? ", {\"request_id\": " : "{\"request_id\": ");
        stream_string(stream, member->name);
        stream_put(stream,
                   member->is_prefill ? ", \"phase\": \"prefill\"" : ", \"phase\": \"decode\"");
        write_number(stream, "tokens", member->tokens);
        write_number(stream, "sequence_length", count_or_nan(member->sequence_length));
        write_number(stream, "request_serial", (double)member->request);
        stream_put(stream, "}");
    }
    stream_put(stream, "]");
    return 0;
}

#define BATCH_PHASE                                                                              \
    "CASE WHEN decode_size = 0 THEN 'prefill' WHEN prefill_size = 0 THEN 'decode' ELSE 'mixed' " \
    "END"

static const struct listing batches = {
    "batches",
    100,
    BATCH_COLUMNS ", (SELECT " BATCH_DONE(
        "earlier") " FROM batch_rows earlier "
                   "WHERE scheduler = b.scheduler AND step = b.step - 1), "
                   "b.id AS id, i.name AS instance, pid, start_ns / 1e9 AS start_s, "
                   "end_ns / 1e9 AS end_s, " BATCH_PHASE " AS phase, "
                   "prefill_size + decode_size AS size, prefill_tokens + decode_tokens AS tokens, "
                   "prefill_size, decode_size, prefill_tokens, decode_tokens, context_tokens, "
                   "running, waiting, kv_usage, kv_blocks, draft_tokens, accepted_tokens, "
                   "is_graph AS \"is_graph:bool\", engine_step, " NODE_NAME(
                       NODE_OF("p.id")) " AS node, padded_tokens",
    "batch_rows b CROSS JOIN schedulers s ON s.id = scheduler "
    "CROSS JOIN processes p ON p.id = process CROSS JOIN instances i ON i.id = instance "
    "WHERE start_ns BETWEEN :from_ns AND :to_ns - 1 AND (:instance IS NULL OR i.name = :instance) "
    "AND (:phase IS NULL OR " BATCH_PHASE " = :phase) AND (:id IS NULL OR b.id = :id)",
    "b.id",
    BATCH_COLUMN_COUNT + 1,
    write_members,
};

// clang-format off
static const char sample_columns[] =
    "time_ns / 1e9 AS time_s, metric, device, pid, value, "
    "(SELECT simulated FROM devices WHERE id = " DEVICE_ROW("s.node", "device") ") "
    "AS \"simulated:bool\", " NODE_NAME("s.node") " AS node";
// clang-format on

static const struct listing samples = {
    "samples",
    1000,
    sample_columns,
    "sample_rows r CROSS JOIN series s ON s.id = series "
    "WHERE time_ns BETWEEN :from_ns AND :to_ns - 1 AND series IN (SELECT id FROM series "
    "WHERE (:metric IS NULL OR metric = :metric) AND (:device IS NULL OR device = :device) "
    "AND (:pid IS NULL OR pid = :pid))",
    "r.rowid",
};

static void bind_parameter(const struct page *page, sqlite3_stmt *statement, int index)
{
    const char *name = sqlite3_bind_parameter_name(statement, index) + 1;
    const json_t *value = json_object_get(page->params, name);

    if (text_equal(name, "from_ns"))
        sqlite3_bind_int64(statement, index, page->range.from_ns);
    else if (text_equal(name, "to_ns"))
        sqlite3_bind_int64(statement, index, page->range.to_ns);
    else if (text_equal(name, "limit"))
        sqlite3_bind_int64(statement, index, page->limit);
    else if (text_equal(name, "offset"))
        sqlite3_bind_int64(statement, index, page->offset);
    else if (json_is_string(value))
        sqlite3_bind_text(statement, index, json_string_value(value), -1, SQLITE_STATIC);
    else if (json_is_boolean(value))
        sqlite3_bind_int(statement, index, json_is_true(value));
    else if (value)
        sqlite3_bind_int64(statement, index, json_integer_value(value));
}

/* Takes `sql`, which is from sqlite3_mprintf(). */
static int prepare(struct page *page, sqlite3_stmt **ret, char *sql, struct error *error)
{
    int r = sql ? session_prepare(page->session, ret, sql, error) : error_no_memory(error);

    sqlite3_free(sql);
    for (int i = 1; r >= 0 && i <= sqlite3_bind_parameter_count(*ret); i++)
        bind_parameter(page, *ret, i);
    return r;
}

static void write_field(struct stream *stream, sqlite3_stmt *row, int column)
{
    const char *name = sqlite3_column_name(row, column) ?: "";
    size_t length = strcspn(name, ":");
    int type = sqlite3_column_type(row, column);

    stream_put(stream, "\"");
    stream_write(stream, name, length);
    stream_put(stream, "\": ");
    if (type == SQLITE_INTEGER && name[length])
        stream_put(stream, sqlite3_column_int64(row, column) ? "true" : "false");
    else if (type == SQLITE_INTEGER)
        stream_integer(stream, sqlite3_column_int64(row, column));
    else if (type != SQLITE_FLOAT)
        stream_string(stream, row_text(row, column));
    else if (isnan(row_real(row, column)))
        stream_put(stream, "null");
    else
        stream_real(stream, row_real(row, column));
}

static int write_items(struct page *page, const struct listing *listing, struct error *error)
{
    struct stream *stream = page->stream;
    AUTO_STATEMENT row = NULL;
    const char *separator = "\n    {";
    int r = prepare(page, &row,
                    sqlite3_mprintf("SELECT %s FROM %s ORDER BY %s LIMIT :limit OFFSET :offset",
                                    listing->columns, listing->source, listing->order),
                    error);

    while (r >= 0 && stream_is_good(stream) && (r = session_step(page->session, row, error)) > 0) {
        for (int i = listing->first_field; i < sqlite3_column_count(row); i++) {
            stream_put(stream, i == listing->first_field ? separator : ", ");
            write_field(stream, row, i);
        }
        if (listing->write_more)
            r = listing->write_more(page, row, error);
        stream_put(stream, "}");
        separator = ",\n    {";
    }
    return r;
}

static const char lacking_metric_sql[] =
    "SELECT printf('the session has no metric ''%s''; it has: %s%s', :metric, "
    "coalesce(group_concat(metric, ', '), 'none'), "
    "iif((SELECT count(DISTINCT metric) FROM series) > count(*), ', ...', '')), "
    ":metric NOT IN (SELECT metric FROM series) "
    "FROM (SELECT DISTINCT metric FROM series ORDER BY 1 LIMIT 256)";

/* No error: a program may ask every session for a metric that only some have. */
static int warn_of_metric(struct page *page, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = prepare(page, &row, sqlite3_mprintf("%s", lacking_metric_sql), error)
                ?: session_step(page->session, row, error);

    if (r <= 0 || !sqlite3_column_int(row, 1))
        return r < 0 ? r : 0;
    stream_put(page->stream, ",\n  \"warnings\": [");
    stream_string(page->stream, row_text(row, 0));
    stream_put(page->stream, "]");
    return 0;
}

static int write_head(struct page *page, const struct listing *listing, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = prepare(page, &row, sqlite3_mprintf("SELECT count(*) FROM %s", listing->source), error);

    if (r >= 0)
        r = session_step(page->session, row, error);
    if (r < 0)
        return r;

    int64_t total = sqlite3_column_int64(row, 0), next = page->offset + page->limit;
    stream_put(page->stream, "{\n  \"total\": ");
    stream_integer(page->stream, total);
    write_number(page->stream, "offset", (double)page->offset);
    write_number(page->stream, "limit", (double)page->limit);
    write_number(page->stream, "next_offset", next < total && page->limit ? (double)next : NAN);
    r = total == 0 && json_object_get(page->params, "metric") ? warn_of_metric(page, error) : 0;
    stream_put(page->stream, ",\n  ");
    stream_string(page->stream, listing->name);
    stream_put(page->stream, ": [");
    return r;
}

static int write_page(const struct listing *listing, struct session *session, const json_t *params,
                      FILE *out, struct error *error)
{
    AUTO(stream) stream = NULL;
    AUTO(roster) roster = NULL;
    struct page page = { session, params,
                         .limit = params_integer(params, "limit", listing->usual_limit),
                         .offset = params_integer(params, "offset", 0) };
    int64_t instance;
    int r = filter_range(params, &page.range, error);

    if (r >= 0)
        r = filter_instance(session, params, &instance, error);
    if (r >= 0 && listing == &batches && params_flag(params, "members", true))
        r = roster_new(&roster, session, error);
    if (r >= 0)
        r = stream_new(&stream, out, STREAM_PLAIN, error);
    page.stream = stream;
    page.roster = roster;
    if (r >= 0)
        r = write_head(&page, listing, error);
    if (r >= 0)
        r = write_items(&page, listing, error);
    if (r < 0)
        return r;

    stream_put(stream, "\n  ]\n}\n");
    return stream_finish(stream, error);
}

int page_write_requests(struct session *session, const json_t *params, FILE *out,
                        struct error *error)
{
    return write_page(&requests, session, params, out, error);
}

int page_write_batches(struct session *session, const json_t *params, FILE *out,
                       struct error *error)
{
    return write_page(&batches, session, params, out, error);
}

int page_write_samples(struct session *session, const json_t *params, FILE *out,
                       struct error *error)
{
    return write_page(&samples, session, params, out, error);
}

#include "output/tables.h"

#include "analysis/request.h"
#include "analysis/roster.h"
#include "analysis/statistics.h"
#include "output/csv.h"

/* The vendor's dates name no zone, and are in Shanghai's. */
#define SHANGHAI_OFFSET_S (8 * 3600)

#define KV_HEADER \
    "total_blocks,used_blocks,free_blocks,blocks_allocated,blocks_freed,kvcache_usage_rate"

#define HAS_KV_SQL "SELECT 1 FROM batch_rows WHERE kv_usage IS NOT NULL"
#define HAS_DRAFTS_SQL "SELECT 1 FROM batch_rows WHERE draft_tokens > 0"

struct table {
    struct session *session;
    struct csv csv;
    struct roster *roster;
    int64_t has_kv, has_drafts;
};

/* Microseconds since the epoch, which no session's times can overflow. */
static int64_t unix_us(const struct table *table, int64_t time_ns)
{
    int64_t origin_ns = table->session->origin_ns;

    return origin_ns / 1000 + (origin_ns % 1000 + time_ns) / 1000;
}

static void write_date(struct table *table, int64_t time_ns)
{
    int64_t us = time_ns == TIME_UNKNOWN ? -1 : unix_us(table, time_ns);
    time_t local = us / 1000000 + SHANGHAI_OFFSET_S;
    struct tm date;
    char text[64];

    csv_cell(&table->csv);
    if (us < 0 || !gmtime_r(&local, &date))
        return;

    size_t length = strftime(text, sizeof(text), "%F %T", &date);
    snprintf(text + length, sizeof(text) - length, ":%06d", (int)(us % 1000000));
    stream_put(table->csv.stream, text);
}

static void write_unix_ms(struct table *table, int64_t time_ns)
{
    csv_cell(&table->csv);
    if (time_ns != TIME_UNKNOWN)
        stream_fixed(table->csv.stream, unix_us(table, time_ns), 3);
}

static void write_node(struct table *table, int64_t node)
{
    if (table->session->nodes.count > 0)
        csv_text(&table->csv, session_node(table->session, node).name);
}

static int write_request(struct table *table, sqlite3_stmt *row, UNUSED struct error *error)
{
    struct csv *csv = &table->csv;
    struct request request = request_read(row);
    double hit_rate = ratio(count_or_nan(request.cached_tokens), request.input_tokens);

    csv_text(csv, row_text(row, REQUEST_COLUMN_COUNT));
    write_date(table, request.arrived_ns);
    csv_number(csv, count_or_nan(request.input_tokens));
    csv_number(csv, count_or_nan(request.output_tokens));
    csv_number(csv, request_e2e_ms(&request));
    csv_number(csv, request_queue_ms(&request));
    csv_number(csv, request_ttft_ms(&request));
    if (isnan(hit_rate))
        csv_text(csv, "N/A");
    else
        csv_number(csv, hit_rate);
    write_unix_ms(table, request.arrived_ns);
    csv_text(csv, row_text(row, REQUEST_COLUMN_COUNT + 1));
    write_node(table, request.node);
    return 0;
}

enum {
    COLUMN_KV_BLOCKS = BATCH_COLUMN_COUNT,
    COLUMN_EARLIER_KV_USAGE,
    COLUMN_DP_RANK,
    COLUMN_NODE
};

// clang-format off
#define BATCHES_SQL(condition) \
    "SELECT " BATCH_COLUMNS ", b.kv_blocks, earlier.kv_usage, (SELECT value FROM schedulers s " \
    "  JOIN process_facts f USING (process) WHERE s.id = b.scheduler AND key = 'dp_rank'), " \
    "(SELECT " NODE_OF("process") " FROM schedulers s WHERE s.id = b.scheduler) " \
    "FROM batch_rows b LEFT JOIN batch_rows earlier ON earlier.scheduler = b.scheduler " \
    "AND earlier.step = b.step - 1 WHERE " condition " ORDER BY b.id"
// clang-format on

static double positive_part(double value)
{
    return value < 0 ? 0 : value; /* unlike fmax(), keeps NAN */
}

static void write_kv(struct csv *csv, sqlite3_stmt *row, const struct batch *batch)
{
    double total = count_or_nan(row_count(row, COLUMN_KV_BLOCKS));
    double used = round(batch->kv_usage * total);
    double growth = used - round(row_real(row, COLUMN_EARLIER_KV_USAGE) * total);

    csv_number(csv, total);
    csv_number(csv, used);
    csv_number(csv, total - used);
    csv_number(csv, positive_part(growth));
    csv_number(csv, positive_part(-growth));
    csv_number(csv, batch->kv_usage);
}

static int write_kv_status(struct table *table, sqlite3_stmt *row, UNUSED struct error *error)
{
    struct batch batch = batch_read(row);

    csv_text(&table->csv, "KVCacheStatus");
    write_date(table, batch.start_ns);
    write_kv(&table->csv, row, &batch);
    write_node(table, row_node(row, COLUMN_NODE));
    return 0;
}

/* As Python prints a list of dictionaries, since that is what scripts parse. */
static void write_members(struct csv *csv, struct batch_members members)
{
    struct stream *stream = csv->stream;

    csv_cell(csv);
    stream_put(stream, "\"[");
    for (size_t i = 0; i < members.count; i++) {
        if (i > 0)
            stream_put(stream, ", ");
        stream_put(stream, "{'rid': ");
        csv_python_string(csv, members.items[i].name);
        stream_put(stream, ", 'type': ");
        stream_integer(stream, !members.items[i].is_prefill);
        stream_put(stream, ", 'num_scheduled_tokens': ");
        stream_integer(stream, members.items[i].tokens);
        stream_put(stream, "}");
    }
    stream_put(stream, "]\"");
}

static int write_batch(struct table *table, sqlite3_stmt *row, struct error *error)
{
    static const char *const types[BATCH_KIND_COUNT] = {
        [BATCH_PREFILL] = "Prefill", [BATCH_DECODE] = "Decode", [BATCH_MIXED] = "Prefill, Decode"
    };
    struct csv *csv = &table->csv;
    struct batch batch = batch_read(row);
    struct batch_members members;
    int r = roster_members(table->roster, &batch, &members, error);

    if (r < 0)
        return r;
    csv_text(csv, "modelExec");
    write_members(csv, members);
    write_date(table, batch.start_ns);
    write_date(table, batch.end_ns);
    csv_number(csv, batch_in_flight_ms(&batch));
    csv_text(csv, types[batch_kind(&batch)]);
    csv_text(csv, table->session->id);
    csv_number(csv, (double)batch_size(&batch));
    if (table->has_kv)
        write_kv(csv, row, &batch);
    csv_number(csv, batch.prefill_size);
    csv_number(csv, batch.decode_size);
    csv_number(csv, batch.prefill_tokens);
    csv_number(csv, batch.decode_tokens);
    csv_number(csv, (double)batch_tokens(&batch));
    csv_text(csv, row_text(row, COLUMN_DP_RANK));
    if (table->has_drafts) {
        csv_number(csv, ratio(count_or_nan(batch.accepted_tokens), batch.draft_tokens));
        csv_text(csv, NULL); /* acceptance by position is not recorded */
    }
    write_unix_ms(table, batch.start_ns);
    write_unix_ms(table, batch.end_ns);
    write_node(table, row_node(row, COLUMN_NODE));
    return 0;
}

static int write_table(struct table *table, FILE *out, const char *header, const char *sql,
                       int (*write_row)(struct table *, sqlite3_stmt *, struct error *),
                       struct error *error)
{
    AUTO(stream) stream = NULL;
    AUTO_STATEMENT row = NULL;
    int r = stream_new(&stream, out, STREAM_PLAIN, error);

    if (r < 0)
        return r;
    table->csv.stream = stream;
    stream_put(stream, header);
    stream_put(stream, table->session->nodes.count > 0 ? ",node" : "");
    csv_end_row(&table->csv);

    r = session_prepare(table->session, &row, sql, error);
    while (r >= 0 && stream_is_good(stream) && (r = session_step(table->session, row, error)) > 0) {
        r = write_row(table, row, error);
        csv_end_row(&table->csv);
    }
    return r < 0 ? r : stream_finish(stream, error);
}

int table_write_requests(struct session *session, UNUSED const json_t *params, FILE *out,
                         struct error *error)
{
    return write_table(&(struct table){ session }, out,
                       "http_rid,start_datetime,recv_token_size,reply_token_size,"
                       "execution_time(ms),queue_wait_time(ms),first_token_latency(ms),"
                       "cache_hit_rate,start_time(ms),instance",
                       "SELECT " REQUEST_COLUMNS ", name, "
                       "(SELECT name FROM instances i WHERE i.id = instance) FROM request_rows r "
                       "ORDER BY coalesce(arrived_ns, first_seen_ns), id",
                       write_request, error);
}

int table_write_kvcache(struct session *session, UNUSED const json_t *params, FILE *out,
                        struct error *error)
{
    return write_table(&(struct table){ session }, out, "name,start_time," KV_HEADER,
                       BATCHES_SQL("b.kv_usage IS NOT NULL"), write_kv_status, error);
}

int table_write_batches(struct session *session, UNUSED const json_t *params, FILE *out,
                        struct error *error)
{
    AUTO(roster) roster = NULL;
    int r = roster_new(&roster, session, error);
    struct table table = { session, .roster = roster };
    char header[512];

    if (r >= 0)
        r = rows_integer(session, HAS_KV_SQL, &table.has_kv, error);
    if (r >= 0)
        r = rows_integer(session, HAS_DRAFTS_SQL, &table.has_drafts, error);
    if (r < 0)
        return r;

    snprintf(header, sizeof(header),
             "name,res_list,start_datetime,end_datetime,during_time(ms),batch_type,prof_id,"
             "batch_size,%sprefill_batch_size,decode_batch_size,prefill_scheduled_tokens,"
             "decode_scheduled_tokens,total_scheduled_tokens,dp_rank,%sstart_time(ms),end_time(ms)",
             table.has_kv ? KV_HEADER "," : "",
             table.has_drafts ? "accepted_ratio,accepted_ratio_per_pos," : "");
    return write_table(&table, out, header, BATCHES_SQL("1"), write_batch, error);
}

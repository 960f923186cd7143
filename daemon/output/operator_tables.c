#include "output/operator_tables.h"

#include "analysis/operators.h"
#include "base/text.h"
#include "output/csv.h"
#include "session/rows.h"

#define EVERY_ROW (-1)

// clang-format off
static const char kernels_sql[] =
    "SELECT rank AS Rank, device AS Device_id, step AS \"Step Id\", batch AS Batch, "
    "model AS \"Model ID\", stream AS \"Stream ID\", name AS Name, type AS Type, "
    "core AS \"Accelerator Core\", "
    "printf('%d.%03d', (origin_ns + start_ns) / 1000, (origin_ns + start_ns) % 1000) "
    "AS \"Start Time(us)\", "
    "duration_ns / 1e3 AS \"Duration(us)\", block_dim AS \"Block Dim\", "
    "input_shapes AS \"Input Shapes\", input_types AS \"Input Data Types\", "
    "input_formats AS \"Input Formats\", output_shapes AS \"Output Shapes\", "
    "output_types AS \"Output Data Types\", output_formats AS \"Output Formats\", "
    NODE_NAME("p.node") " AS node "
    "FROM (SELECT origin_ns FROM session LIMIT 1) CROSS JOIN operator_rows o "
    "CROSS JOIN operator_kinds k ON k.id = kind "
    "CROSS JOIN profiles p ON p.id = profile WHERE " OPERATOR_IS("rank") " AND " OPERATOR_IS("step")
    " AND " OPERATOR_IS_OF_BATCHES " AND " OPERATOR_IS("model") " ORDER BY o.id LIMIT :top";

static const char statistics_sql[] =
    OPERATOR_WITH_KINDS "SELECT rank AS Rank, type AS \"OP Type\", core AS \"Core Type\", "
    "total(count) AS Count, total(total_ns) / 1e3 AS \"Total Time(us)\", "
    "min(min_ns) / 1e3 AS \"Min Time(us)\", "
    "round(total(total_ns) / total(count) / 1e3, 3) AS \"Avg Time(us)\", "
    "max(max_ns) / 1e3 AS \"Max Time(us)\", "
    "round(100 * total(total_ns) / total(total(total_ns)) OVER (PARTITION BY rank, k.node), 3) "
    "AS \"Ratio(%)\", " NODE_NAME("k.node") " AS node FROM kinds k WHERE is_kernel "
    "GROUP BY 1, k.node, 2, 3 ORDER BY 1, k.node, 5 DESC LIMIT :top";

static const char steps_sql[] =
    "SELECT rank AS Rank, device AS Device_id, step AS Step, batch AS Batch, "
    "computing_ns / 1e3 AS Computing, "
    "(communication_ns - overlapped_ns) / 1e3 AS \"Communication(Not Overlapped)\", "
    "overlapped_ns / 1e3 AS Overlapped, communication_ns / 1e3 AS Communication, "
    "free_ns / 1e3 AS Free, "
    "(computing_ns + communication_ns - overlapped_ns + free_ns - bubble_ns) / 1e3 AS Stage, "
    "bubble_ns / 1e3 AS Bubble, max(communication_ns - overlapped_ns - bubble_ns, 0) / 1e3 "
    "AS \"Communication(Not Overlapped and Exclude Receive)\", preparing_ns / 1e3 AS Preparing, "
    NODE_NAME("p.node") " AS node "
    "FROM step_rows JOIN profiles p ON p.id = profile WHERE " OPERATOR_IS("rank") " AND "
    OPERATOR_IS("step") " AND " OPERATOR_IS_OF_BATCHES " AND :model IS NULL "
    "ORDER BY rank, profile, batch, start_ns, step";
// clang-format on

/* A last column `node` is for merged sessions alone. */
static int count_columns(const struct session *session, sqlite3_stmt *row)
{
    int count = sqlite3_column_count(row);

    return count -
           (!session->nodes.count && text_equal(sqlite3_column_name(row, count - 1) ?: "", "node"));
}

static void write_row(struct csv *csv, sqlite3_stmt *row, int columns)
{
    for (int i = 0; i < columns; i++)
        if (sqlite3_column_type(row, i) == SQLITE_TEXT)
            csv_text(csv, row_text(row, i));
        else
            csv_number(csv, row_real(row, i));
    csv_end_row(csv);
}

static int write_query(struct session *session, const char *sql, const json_t *params, FILE *out,
                       struct error *error)
{
    AUTO_STATEMENT row = NULL;
    AUTO(stream) stream = NULL;
    int r = operators_prepare(session, sql, params, EVERY_ROW, &row, error);

    if (r >= 0)
        r = stream_new(&stream, out, STREAM_PLAIN, error);
    if (r < 0)
        return r;

    struct csv csv = { stream };
    int columns = count_columns(session, row);
    for (int i = 0; i < columns; i++)
        csv_text(&csv, sqlite3_column_name(row, i));
    csv_end_row(&csv);
    while (stream_is_good(stream) && (r = session_step(session, row, error)) > 0)
        write_row(&csv, row, columns);
    return r < 0 ? r : stream_finish(stream, error);
}

#define DEFINE_WRITER(name, sql)                                                            \
    int name(struct session *session, const json_t *params, FILE *out, struct error *error) \
    {                                                                                       \
        return write_query(session, sql, params, out, error);                               \
    }

DEFINE_WRITER(operator_write_kernels, kernels_sql)
DEFINE_WRITER(operator_write_statistics, statistics_sql)
DEFINE_WRITER(operator_write_steps, steps_sql)
DEFINE_WRITER(operator_write_units, operators_sql(OPERATOR_UNITS))
DEFINE_WRITER(operator_write_names, operators_sql(OPERATOR_NAMES))
DEFINE_WRITER(operator_write_shapes, operators_sql(OPERATOR_SHAPES))
DEFINE_WRITER(operator_write_pipes, operators_sql(OPERATOR_PIPES))
DEFINE_WRITER(operator_write_collectives, operators_sql(OPERATOR_COLLECTIVES))
DEFINE_WRITER(operator_write_links, operators_sql(OPERATOR_LINKS))
DEFINE_WRITER(operator_write_matrix, operators_sql(OPERATOR_MATRIX))
DEFINE_WRITER(operator_write_memory, operators_sql(OPERATOR_MEMORY))

/* analysis.db and communication_analyzer.db: the vendor's text results as tables, same units. */
#include "import/operators/collectives.h"
#include "import/operators/database.h"
#include "import/operators/readers.h"
#include "import/operators/steps.h"

static const struct database_table tables[] = {
    { "StepTraceTime", "deviceId step computing communication overlapped free bubble preparing" },
    { "CommAnalyzerTime", "hccl_op_name group_name step start_timestamp elapse_time transit_time "
                          "wait_time synchronization_time" },
    { "CommAnalyzerBandwidth",
      "hccl_op_name group_name step transport_type transit_size transit_time" },
    { "CommAnalyzerMatrix", "hccl_op_name group_name step src_rank dst_rank transport_type "
                            "transit_size transit_time" },
    { 0 },
};

/* From "step50" or "50". */
static int64_t step_of(sqlite3_stmt *row, int column)
{
    struct strview step = column_text(row, column);

    return strview_index(strview_starts(step, "step") ? strview_after(step, "step") : step);
}

static struct transfer transfer_of(sqlite3_stmt *row, int column)
{
    return (struct transfer){ column_text(row, column), column_text(row, column + 1),
                              column_text(row, column + 2) };
}

static void take_step(struct loader *loader, sqlite3_stmt *row)
{
    struct strview figures[STEP_FIGURE_COUNT];

    for (int i = 0; i < STEP_FIGURE_COUNT; i++)
        figures[i] = column_text(row, 2 + i);
    steps_note_vendors(loader, column_index(row, 0), step_of(row, 1), figures);
}

/* A collective comes once for each of its links, and the first time is marked. */
static void take_collective(struct loader *loader, sqlite3_stmt *row)
{
    struct collective collective = {
        column_text(row, 0),
        column_text(row, 1),
        .step = step_of(row, 2),
        column_integer(row, 3),
        strview_fixed(column_text(row, 4), 6),
        strview_fixed(column_text(row, 5), 6),
        strview_fixed(column_text(row, 6), 6),
        strview_fixed(column_text(row, 7), 6),
    };

    if (collectives_is_repeat(collective.name))
        return;
    loader->now.has_collectives = true;
    if (sqlite3_column_int(row, 8))
        collectives_add(loader, &collective);
    collectives_add_transfer(loader, loader->last_ids.collective, transfer_of(row, 9));
}

static void take_pair(struct loader *loader, sqlite3_stmt *row)
{
    if (!collectives_is_repeat(column_text(row, 0)))
        collectives_add_pair(loader, step_of(row, 2), column_text(row, 1), column_text(row, 3),
                             column_text(row, 4), transfer_of(row, 5));
}

static const struct database_pass passes[] = {
    { take_step, "SELECT * FROM v_StepTraceTime" },
    /* The bandwidths repeat their totals for each size of packet. */
    { take_collective,
      "SELECT t.hccl_op_name, t.group_name, t.step, CAST(start_timestamp AS INTEGER) * 1000 + "
      "CAST((start_timestamp - CAST(start_timestamp AS INTEGER)) * 1000 AS INTEGER), elapse_time, "
      "t.transit_time, wait_time, synchronization_time, "
      "row_number() OVER (PARTITION BY number) = 1 AS is_first, "
      "transport_type, transit_size, b.transit_time "
      "FROM (SELECT row_number() OVER () AS number, * FROM v_CommAnalyzerTime) t "
      "LEFT JOIN (SELECT DISTINCT * FROM v_CommAnalyzerBandwidth) b ON b.hccl_op_name = "
      "t.hccl_op_name AND b.group_name IS t.group_name AND b.step IS t.step "
      "ORDER BY number, is_first DESC" },
    { take_pair, "SELECT * FROM v_CommAnalyzerMatrix" },
    { 0 },
};

int read_analysis(struct loader *loader, const char *path, struct error *error)
{
    return database_read(loader, path, tables, passes, 1, error);
}

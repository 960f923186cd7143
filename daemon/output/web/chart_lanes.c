/*
 * A chart's lanes: the steps of each scheduler, those of each rank on its host and on its device,
 * its kernels, and each NPU's load. A lane tells how busy each slice was, and lists its blocks if
 * they are few.
 */
#include <sys/param.h>

#include "base/json.h"
#include "output/web/chart_parts.h"

#define LANES_MAX 512
#define VALUES_MAX 600000 /* of all lanes in an answer */

static const struct {
    const char *name;
    enum table_kind table;
} kinds[] = {
    [LANE_STEPS] = { "steps", TABLE_BATCHES },
    [LANE_HOST] = { "host", TABLE_RANK_STEPS },
    [LANE_DEVICE] = { "device", TABLE_RANK_STEPS },
    [LANE_KERNELS] = { "kernels", TABLE_KERNELS },
    [LANE_COMMUNICATION] = { "communication", TABLE_KERNELS },
    [LANE_NPU] = { "npu", TABLE_SAMPLES },
};

enum {
    COLUMN_KIND = 5 /* its names come before it */,
    COLUMN_OWNER,
    COLUMN_LEFT
};

/* The numbers are those of enum lane_kind. */
// clang-format off
static const char lanes_sql[] =
    "SELECT (SELECT name FROM instances WHERE id = l.instance) AS instance, "
    NODE_NAME("l.node") " AS node, rank, device, pid, kind, owner, left_ns FROM ("
    "  SELECT 0 AS kind, s.id AS owner, instance, " NODE_OF("p.id") " AS node, NULL AS rank, "
    "    NULL AS device, pid, left_ns FROM schedulers s JOIN processes p ON p.id = process "
    "  UNION ALL SELECT column1, id, instance, " NODE_OF("id") ", rank, device, pid, left_ns "
    "    FROM processes CROSS JOIN (VALUES (1), (2)) "
    "  UNION ALL SELECT column1, f.id, instance, node, f.rank, coalesce(p.device, f.device), pid, "
    "    left_ns FROM profiles f LEFT JOIN processes p ON p.id = process "
    "    CROSS JOIN (VALUES (3), (4)) "
    "  UNION ALL SELECT 5, id, NULL, " NODE_OF("id") ", NULL, id & 0xffffffff, NULL, NULL "
    "    FROM devices) l "
    "ORDER BY kind = 5, l.instance, kind > 0, l.node, rank, device, pid, kind, owner";
// clang-format on

/* A kernel that serves a collective, or encloses others, would be drawn over them. */
static const char kernel_kinds_sql[] =
    "SELECT id, profile, activity = 'communication' FROM operator_kinds "
    "WHERE activity NOT NULL AND unit IS NOT 'enclosing' ORDER BY id";

static bool add_lane(void *context, sqlite3_stmt *row)
{
    struct chart *chart = context;

    chart->has_more_lanes = chart->lanes.count == LANES_MAX;
    if (chart->has_more_lanes)
        return true;

    json_auto_t *names = row_object(row, COLUMN_KIND);
    chart->line_count += LANE_LINES;
    return names &&
           vector_push(&chart->lanes,
                       (struct chart_lane){ sqlite3_column_int(row, COLUMN_KIND),
                                            sqlite3_column_int64(row, COLUMN_OWNER),
                                            time_or(row_time(row, COLUMN_LEFT), chart->duration_ns),
                                            chart->line_count - LANE_LINES, TAKE(names) });
}

static bool add_kernel_kind(void *context, sqlite3_stmt *row)
{
    struct chart *chart = context;
    struct chart_lane *lane =
        chart_find_lane(chart, sqlite3_column_int(row, 2) ? LANE_COMMUNICATION : LANE_KERNELS,
                        sqlite3_column_int64(row, 1));

    return vector_push(&chart->kernel_kinds,
                       (struct kernel_kind){ sqlite3_column_int64(row, 0), lane });
}

int chart_load_lanes(struct chart *chart, struct error *error)
{
    return rows_read(chart->session, lanes_sql, add_lane, chart, error)
               ?: rows_read(chart->session, kernel_kinds_sql, add_kernel_kind, chart, error);
}

void chart_clear_lanes(struct chart *chart)
{
    VECTOR_FOREACH (lane, &chart->lanes) {
        json_decref(lane->names);
        vector_clear(&lane->blocks);
    }
    vector_clear(&chart->lanes);
    vector_clear(&chart->kernel_kinds);
}

struct chart_lane *chart_find_lane(const struct chart *chart, enum lane_kind kind, int64_t owner)
{
    VECTOR_FOREACH (lane, &chart->lanes)
        if (lane->kind == kind && lane->owner == owner)
            return lane;
    return NULL;
}

void chart_list_lanes(struct chart *chart, const struct chart_table *table)
{
    VECTOR_FOREACH (lane, &chart->lanes)
        if (kinds[lane->kind].table == table->kind && lane->kind != LANE_NPU &&
            (lane->kind != LANE_STEPS || lane->owner == table->scheduler))
            lane->is_listed = chart->blocks > 0;
}

static void unlist(struct chart *chart, struct chart_lane *lane)
{
    chart->block_count -= lane->blocks.count;
    lane->is_listed = false;
    vector_clear(&lane->blocks);
}

static struct chart_lane *find_fullest(const struct chart *chart, struct chart_lane *fullest)
{
    VECTOR_FOREACH (lane, &chart->lanes)
        fullest = lane->blocks.count > fullest->blocks.count ? lane : fullest;
    return fullest;
}

/* More steps than slices would show nothing that the slices do not. A step's kernels can be more.
 */
static bool is_crowded(const struct chart *chart, const struct chart_lane *lane)
{
    return kinds[lane->kind].table != TABLE_KERNELS && lane->blocks.count > chart->points;
}

bool chart_add_block(struct chart *chart, struct chart_lane *lane, struct block block)
{
    if (!lane || block.start_ns == TIME_UNKNOWN ||
        block.end_ns < MAX(block.start_ns, chart->from_ns) || block.start_ns > chart->to_ns)
        return true;
    if (!chart->is_drawn) {
        bool is_work = block.name != BLOCK_WAIT && block.name != BLOCK_UNFINISHED;

        grid_cover(chart->grid, lane->line + LANE_BUSY, block.start_ns,
                   is_work ? block.end_ns : MAX(block.start_ns, chart->from_ns));
        if (block.name == BATCH_PREFILL || block.name == BATCH_MIXED)
            grid_cover(chart->grid, lane->line + LANE_PREFILL, block.start_ns, block.end_ns);
    }
    if (!lane->is_listed)
        return true;
    if (!vector_push(&lane->blocks, block))
        return false;
    chart->block_count++;
    if (is_crowded(chart, lane))
        unlist(chart, lane);
    else if (chart->block_count > chart->blocks)
        unlist(chart, find_fullest(chart, lane));
    return true;
}

/* The blocks' names, each of which is in the answer once. */
struct glossary {
    const struct chart *chart;
    json_t *names;
    size_t *places; /* for each block's name: 1 + its index in `names`, or 0 */
    sqlite3_stmt *kernel;
};

static const char *name_of(const struct glossary *glossary, int32_t name)
{
    static const char *const of_ranks[] = {
        [BLOCK_STEP] = "step",
        [BLOCK_WAIT] = "device_wait",
        [BLOCK_UNFINISHED] = "unfinished",
    };

    if (name < BLOCK_KERNEL)
        return name < BATCH_KIND_COUNT ? batch_kind_names[name] : of_ranks[name];
    sqlite3_reset(glossary->kernel);
    sqlite3_bind_int64(glossary->kernel, 1,
                       glossary->chart->kernel_kinds.items[name - BLOCK_KERNEL].id);
    return sqlite3_step(glossary->kernel) == SQLITE_ROW ? row_text(glossary->kernel, 0) : NULL;
}

static json_t *describe_name(struct glossary *glossary, int32_t name)
{
    if (!glossary->places[name]) {
        if (json_array_append_new(glossary->names, json_text_or_null(name_of(glossary, name))) < 0)
            return NULL;
        glossary->places[name] = json_array_size(glossary->names);
    }
    return json_integer((json_int_t)glossary->places[name] - 1);
}

static json_t *describe_blocks(struct glossary *glossary, const struct chart_lane *lane)
{
    json_auto_t *blocks = lane->is_listed ? json_array() : json_null();

    VECTOR_FOREACH (block, &lane->blocks)
        if (json_array_append_new(
                blocks, json_pack("[ffoo]", seconds(block->start_ns), seconds(block->end_ns),
                                  describe_name(glossary, block->name),
                                  json_count_or_null(block->batch ?: COUNT_UNKNOWN))) < 0)
            return NULL;
    return TAKE(blocks);
}

/* Whole percents, rounded up so that a short step still shows. */
static json_t *describe_shares(const struct grid *grid, size_t line)
{
    const double *shares = grid->lines[line].values;
    json_auto_t *percents = shares ? json_array() : json_null();

    for (size_t i = 0; shares && i < grid->points; i++) {
        double percent = ceil(fmin(fmax(100 * shares[i] - 1e-4, 0), 100));

        if (json_array_append_new(percents,
                                  isnan(shares[i]) ? json_null() : json_integer((int)percent)) < 0)
            return NULL;
    }
    return TAKE(percents);
}

static json_t *describe_lane(struct glossary *glossary, const struct chart_lane *lane)
{
    const struct grid *grid = glossary->chart->grid;
    // clang-format off
    json_auto_t *object = json_pack("{s:s, s:I, s:o, s:o, s:o}",
        "kind", kinds[lane->kind].name,
        "id", (json_int_t)lane->owner,
        "busy_pct", describe_shares(grid, lane->line + LANE_BUSY),
        "prefill_pct", describe_shares(grid, lane->line + LANE_PREFILL),
        "blocks", describe_blocks(glossary, lane));
    // clang-format on

    return json_object_update(object, lane->names) < 0 ? NULL : TAKE(object);
}

int chart_describe_lanes(const struct chart *chart, json_t *answer, struct error *error)
{
    json_auto_t *lanes = json_array(), *names = json_array();
    AUTO_FREE size_t *places = calloc(BLOCK_KERNEL + chart->kernel_kinds.count, sizeof(*places));
    AUTO_STATEMENT kernel = NULL;
    bool has_more = chart->has_more_lanes;
    int r = places ? session_prepare(chart->session, &kernel,
                                     "SELECT name FROM operator_kinds WHERE id = ?", error)
                   : error_no_memory(error);

    if (r < 0)
        return r;

    struct glossary glossary = { chart, names, places, kernel };
    VECTOR_FOREACH (lane, &chart->lanes) {
        if (!chart->grid->lines[lane->line + LANE_BUSY].values)
            continue;
        if (json_array_size(lanes) * chart->grid->points < VALUES_MAX)
            r |= json_array_append_new(lanes, describe_lane(&glossary, lane));
        else
            has_more = true;
    }
    r |=
        json_object_update_new(answer, json_pack("{s:O, s:b, s:O}", "lanes", lanes,
                                                 "has_more_lanes", has_more, "block_names", names));
    return r < 0 ? error_no_memory(error) : 0;
}

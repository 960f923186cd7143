#include "cli/views/operators.h"

#include "base/superkernel.h"
#include "base/text.h"
#include "cli/views/table.h"

#define METRIC_COLUMNS_MAX 16
#define PEAKS_PER_RANK 4
#define NAME_SHOWN_MAX 72
#define NAME_TAIL 24

/* A compiler's names run to hundreds of characters, and would push the figures off the screen. */
static void cell_name(const json_t *value, char cell[static CELL_SIZE])
{
    const char *name = json_string_value(value) ?: "";
    char parts[SUPERKERNEL_PARTS_SIZE];
    size_t size = strlen(name), own_size = superkernel_parts(name, parts);

    if (own_size)
        text_append(cell, CELL_SIZE, "", "%.*s(%s)", (int)own_size, name, parts);
    else if (size > NAME_SHOWN_MAX)
        text_append(cell, CELL_SIZE, "", "%.*s...%s", NAME_SHOWN_MAX - NAME_TAIL - 3, name,
                    name + size - NAME_TAIL);
    else
        cell_plain(value, cell);
}

// clang-format off
#define RANK OPTIONAL("NODE", "node"), { "RANK", "rank" }
#define OPTIONAL(title, path) { title, path, .is_optional = true }
#define SHARE { "COUNT", "count" }, { "TOTAL us", "total_us" }, { "SHARE", "share", cell_percent }
#define SPREAD \
    SHARE, { "MEAN us", "mean_us" }, { "MIN", "min_us" }, { "MAX", "max_us" }, \
    { "SD", "deviation_us" }
#define TIMES \
    { "COMPUTING us", "computing_us" }, { "COMMUNICATION", "communication_us" }, \
    { "OVERLAPPED", "overlapped_us" }, { "FREE", "free_us" }
#define TRAFFIC { "MB", "size_mb" }, { "TIME us", "time_us" }, { "GB/s", "bandwidth_gb_per_s" }
// clang-format on

static const struct column profiles[] = {
    RANK,
    OPTIONAL("DEVICE", "device"),
    { "PROFILER", "format" },
    OPTIONAL("LEVEL", "level"),
    OPTIONAL("CANN", "cann_version"),
    { "OPERATORS", "operators" },
    { "STEPS", "steps" },
    { 0 },
};
static const struct column ranks[] = {
    RANK,  OPTIONAL("DEVICE", "device"),
    TIMES, OPTIONAL("FUSED COMMUNICATION IN COMPUTING", "fused_communication_us"),
    { 0 },
};
static const struct column steps[] = {
    RANK,
    OPTIONAL("STEP", "step"),
    OPTIONAL("BATCH", "batch"),
    { "START s", "start_s" },
    TIMES,
    OPTIONAL("PREPARING", "preparing_us"),
    { 0 },
};
static const struct column models[] = { { "MODEL ID", "model" }, SHARE, { 0 } };
static const struct column units[] = { { "UNIT", "unit" }, SHARE, { 0 } };
static const struct column types[] = {
    { "OPERATOR TYPE", "type" }, OPTIONAL("CORE", "core"), SPREAD, { 0 }
};
static const struct column names[] = { { "OPERATOR", "name", cell_name }, SPREAD, { 0 } };
static const struct column shapes[] = {
    { "OPERATOR TYPE", "type" },
    SPREAD,
    { "INPUT SHAPES", "input_shapes" },
    { 0 },
};
static const struct column collectives[] = {
    RANK,
    { "COLLECTIVE", "type" },
    { "COUNT", "count" },
    { "TOTAL us", "total_us" },
    OPTIONAL("TRANSIT", "transit_us"),
    OPTIONAL("WAIT", "wait_us"),
    OPTIONAL("IDLE", "idle_us"),
    { 0 },
};
static const struct column links[] = { RANK, { "LINK", "link" }, TRAFFIC, { 0 } };
static const struct column matrix[] = {
    { "FROM RANK", "from_rank" }, { "TO RANK", "to_rank" },
    { "LINK", "link" },           TRAFFIC,
    { "GROUP", "group_id" },      { "FROM MEMBER", "from_member" },
    { "TO MEMBER", "to_member" }, { 0 },
};
static const struct column memory[] = {
    RANK, { "MEMORY", "name" }, { "PEAK MiB", "peak_mib" }, { "AT s", "at_s" }, { 0 },
};

/* Only if some row has a value at `path`. */
static bool print_rows(const struct column *columns, const json_t *rows, const char *path)
{
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        if (json_at(row, path)) {
            putchar('\n');
            table_print(columns, rows);
            return true;
        }
    return false;
}

static bool is_same(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* A row for each type, and a column for each counter. */
static void print_pipes(const json_t *pipes)
{
    struct column columns[METRIC_COLUMNS_MAX + 2] = { { "OPERATOR TYPE", "type" } };
    char paths[METRIC_COLUMNS_MAX][8];
    json_auto_t *rows = json_array(), *seen = json_object();
    json_t *pipe, *row = NULL;
    size_t i;

    json_array_foreach (pipes, i, pipe) {
        const char *metric = json_string_value(json_at(pipe, "metric")) ?: "";
        size_t count = json_object_size(seen);

        if (!json_object_get(seen, metric) && count < METRIC_COLUMNS_MAX) {
            snprintf(paths[count], sizeof(paths[count]), "m%zu", count);
            json_object_set_new(seen, metric, json_string(paths[count]));
            columns[count + 1] = (struct column){ metric, paths[count] };
        }
        if (!is_same(row, pipe, "type") || !is_same(row, pipe, "core")) {
            json_array_append_new(rows, json_copy(pipe));
            row = json_array_get(rows, json_array_size(rows) - 1);
        }
        json_object_set(row, json_string_value(json_object_get(seen, metric)),
                        json_at(pipe, "mean"));
    }
    print_rows(columns, rows, "");
}

static void print_highest_peaks(const json_t *peaks)
{
    json_auto_t *rows = json_array();
    json_t *peak;
    size_t i;

    json_array_foreach (peaks, i, peak) {
        const json_t *earlier =
            i < PEAKS_PER_RANK ? NULL : json_array_get(peaks, i - PEAKS_PER_RANK);

        if (!is_same(earlier, peak, "rank") || !is_same(earlier, peak, "node"))
            json_array_append(rows, peak);
    }
    print_rows(memory, rows, "");
}

void operators_print_summary(const json_t *summary)
{
    const json_t *sketch = json_at(summary, "operators");

    print_rows(ranks, json_at(summary, "ranks"), "");
    if (!sketch)
        return;
    print_rows(units, json_at(sketch, "units"), "");
    if (!print_rows(types, json_at(sketch, "by_type"), "type"))
        print_rows(names, json_at(sketch, "by_name"), "");
    print_rows(collectives, json_at(sketch, "collectives"), "");
    print_rows(links, json_at(sketch, "links"), "");
    print_highest_peaks(json_at(sketch, "memory"));
}

void operators_print(const json_t *report)
{
    table_print(profiles, json_at(report, "profiles"));
    print_rows(steps, json_at(report, "steps"), "");
    print_rows(ranks, json_at(report, "ranks"), "fused_communication_us");
    print_rows(models, json_at(report, "models"), "");
    print_rows(units, json_at(report, "units"), "");
    print_rows(types, json_at(report, "by_type"), "type");
    print_rows(names, json_at(report, "by_name"), "");
    print_rows(shapes, json_at(report, "by_shape"), "input_shapes");
    print_pipes(json_at(report, "pipes"));
    print_rows(collectives, json_at(report, "collectives"), "");
    print_rows(links, json_at(report, "links"), "");
    print_rows(matrix, json_at(report, "matrix"), "");
    print_rows(memory, json_at(report, "memory"), "");
}

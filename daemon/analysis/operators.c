#include "analysis/operators.h"

#include "base/superkernel.h"
#include "base/text.h"
#include "session/rows.h"

#define TOP_DEFAULT 20
#define TOP_OF_SKETCH 10
#define ROWS_MAX 10000 /* of a table in JSON. CSV has them all */

const char *const operator_phases[] = { "prefill", "decode", NULL };

const struct param operator_params[] = {
    { "rank", PARAM_INTEGER, 0, INT32_MAX, .help = "only this rank" },
    OPERATOR_PHASE_PARAM,
    { "step", PARAM_INTEGER, 0, INT32_MAX, .help = "only this step, or iteration of msprof" },
    { "batch", PARAM_INTEGER, 1, INT32_MAX, .help = "only what this batch launched" },
    { "model", PARAM_INTEGER, 0, INT32_MAX, .help = "only this model id" },
    { "top", PARAM_INTEGER, 1, ROWS_MAX, .help = "at most so many rows in each ranked list" },
    { 0 },
};

// clang-format off
#define OF_PROFILE " JOIN profiles p ON p.id = profile WHERE " OPERATOR_IS("rank")
#define OF_STEP " AND " OPERATOR_IS("step") " AND " OPERATOR_IS_OF_BATCHES " AND :model IS NULL "
#define EACH_RANK "rank, p.node, iif(rank IS NULL, profile, 0), process, device"
#define AND_NODE ", " NODE_NAME("p.node") " AS node"
#define US(sum, name) "total(" sum ") / 1e3 AS " name
#define KNOWN_US(sum, name) "iif(count(" sum "), total(" sum ") / 1e3, NULL) AS " name

#define TIMES \
    US("computing_ns", "computing_us") ", " US("communication_ns", "communication_us") ", " \
    US("overlapped_ns", "overlapped_us") ", " US("free_ns", "free_us") ", " \
    KNOWN_US("bubble_ns", "bubble_us")

#define TRAFFIC \
    "total(bytes) / 1e6 AS size_mb, " US("t.duration_ns", "time_us") ", " \
    "total(bytes) / total(t.duration_ns) AS bandwidth_gb_per_s"

#define SHARE \
    "CAST(total(count) AS INTEGER) AS count, " US("total_ns", "total_us") ", " \
    "total(total_ns) / total(total(total_ns)) OVER () AS share"

/* `kinds` again as `labelled`, where each superkernel has a type of its own. */
#define WITH_LABELS \
    OPERATOR_WITH_KINDS ", labelled AS (SELECT kind, name, type_label(type, name) AS type, core, " \
    "  input_shapes, input_types, count, total_ns, min_ns, max_ns, squares FROM kinds WHERE is_kernel) "

/* As in the vendor's op_statistic, communication is not among these, nor in their shares. */
#define RANKED_BY(columns) \
    WITH_LABELS "SELECT " columns ", " SHARE ", " \
    "total(total_ns) / total(count) / 1e3 AS mean_us, min(min_ns) / 1e3 AS min_us, " \
    "max(max_ns) / 1e3 AS max_us, " \
    "deviation(total(count), total(total_ns), total(squares)) / 1e3 AS deviation_us " \
    "FROM labelled GROUP BY " columns " ORDER BY total_us DESC, " columns " LIMIT :top"

static const struct {
    const char *name, *sql;
    bool is_in_sketch;
} tables[OPERATOR_TABLE_COUNT] = {
    [OPERATOR_PROFILES] = { "profiles",
        "SELECT rank, device, format, level, cann_version, torch_npu_version, "
        "coalesce(operators, 0) AS operators, coalesce(steps, 0) AS steps, "
        "coalesce(batches, 0) AS batches" AND_NODE
        " FROM profiles p "
        "LEFT JOIN (SELECT profile AS id, CAST(total(count) AS INTEGER) AS operators "
        "  FROM operator_kinds GROUP BY 1) USING (id) "
        "LEFT JOIN (SELECT profile AS id, count(step) AS steps, count(batch) AS batches "
        "  FROM step_rows GROUP BY 1) USING (id) "
        "WHERE " OPERATOR_IS("rank") " ORDER BY rank, id" },
    [OPERATOR_RANKS] = { "ranks",
        OPERATOR_WITH_KINDS "SELECT rank, device, " TIMES ", "
        KNOWN_US("fused_ns", "fused_communication_us") AND_NODE " FROM ("
        "  SELECT profile, computing_ns, communication_ns, overlapped_ns, free_ns, bubble_ns, "
        "  NULL AS fused_ns FROM step_rows WHERE " OPERATOR_IS("step") " AND " OPERATOR_IS_OF_BATCHES
        "  AND (batch IS NULL) = (coalesce(:batch, :phase) IS NULL) "
        "  UNION ALL SELECT profile, 0, 0, 0, 0, NULL, total_ns FROM kinds "
        "  WHERE unit = 'fused_communication')" OF_PROFILE
        " AND :model IS NULL GROUP BY " EACH_RANK " ORDER BY " EACH_RANK },
    [OPERATOR_STEPS] = { "steps",
        "SELECT rank, device, step, batch, start_ns / 1e9 AS start_s, " TIMES ", "
        "preparing_ns / 1e3 AS preparing_us" AND_NODE " FROM step_rows" OF_PROFILE " AND " OPERATOR_IS("step")
        " AND " OPERATOR_IS_OF_BATCHES " AND :model IS NULL GROUP BY step_rows.rowid "
        "ORDER BY rank, profile, batch, start_ns, step" },
    [OPERATOR_MODELS] = { "models",
        OPERATOR_WITH_KINDS "SELECT model, " SHARE " FROM kinds WHERE model IS NOT NULL "
        "GROUP BY model ORDER BY model" },
    [OPERATOR_UNITS] = { "units",
        OPERATOR_WITH_KINDS "SELECT unit, " SHARE " FROM kinds GROUP BY unit ORDER BY total_us DESC",
        .is_in_sketch = true },
    [OPERATOR_TYPES] = { "by_type", RANKED_BY("type, core"), .is_in_sketch = true },
    [OPERATOR_NAMES] = { "by_name", RANKED_BY("name, type, core"), .is_in_sketch = true },
    [OPERATOR_SHAPES] = { "by_shape", RANKED_BY("type, core, input_shapes, input_types") },
    [OPERATOR_PIPES] = { "pipes",
        WITH_LABELS ", types AS (SELECT type, core, total(total_ns) AS type_ns FROM labelled "
        "  WHERE kind IN (SELECT kind FROM operator_metrics) GROUP BY 1, 2 ORDER BY 3 DESC LIMIT :top) "
        "SELECT t.type, t.core, metric, total(value * total_ns) / total(total_ns) AS mean "
        "FROM labelled k JOIN operator_metrics USING (kind) "
        "JOIN types t ON t.type IS k.type AND t.core IS k.core "
        "GROUP BY 1, 2, 3 HAVING mean != 0 ORDER BY type_ns DESC, 1, 2, 3" },
    [OPERATOR_COLLECTIVES] = { "collectives",
        "SELECT rank, type, count(*) AS count, " US("duration_ns", "total_us") ", "
        KNOWN_US("transit_ns", "transit_us") ", " KNOWN_US("wait_ns", "wait_us") ", "
        KNOWN_US("synchronization_ns", "synchronization_us") ", "
        KNOWN_US("duration_ns - transit_ns - wait_ns", "idle_us") AND_NODE
        " FROM collective_rows" OF_PROFILE OF_STEP
        "GROUP BY rank, p.node, type ORDER BY rank, p.node, total_us DESC",
        .is_in_sketch = true },
    [OPERATOR_LINKS] = { "links",
        "SELECT rank, link, " TRAFFIC AND_NODE " FROM transfer_rows t "
        "JOIN collective_rows c ON c.id = collective" OF_PROFILE OF_STEP
        "GROUP BY 1, p.node, 2 ORDER BY 1, p.node, 2",
        .is_in_sketch = true },
    [OPERATOR_MATRIX] = { "matrix",
        "SELECT t.group_id, from_member, to_member, "
        "(SELECT rank FROM group_members m WHERE m.group_id = t.group_id AND member = from_member) "
        "AS from_rank, "
        "(SELECT rank FROM group_members m WHERE m.group_id = t.group_id AND member = to_member) "
        "AS to_rank, link, " TRAFFIC " FROM matrix_rows t" OF_PROFILE " AND " OPERATOR_IS("step")
        " AND coalesce(:batch, :phase, :model) IS NULL GROUP BY 1, 2, 3, link ORDER BY from_rank, 1, 2, 3, link" },
    [OPERATOR_MEMORY] = { "memory",
        "SELECT rank, name, max(value) AS peak_mib, time_ns / 1e9 AS at_s" AND_NODE
        " FROM track_values JOIN tracks t ON t.id = track" OF_PROFILE " AND layer = 'memory' "
        "AND coalesce(:step, :batch, :phase, :model) IS NULL GROUP BY 1, p.node, 2 "
        "ORDER BY 1, p.node, 3 DESC, 2",
        .is_in_sketch = true },
};
// clang-format on

const char *operators_sql(enum operator_table table)
{
    return tables[table].sql;
}

/* Of a population, from its count, sum and sum of squares. SQLite may be built without sqrt(). */
static void deviation(sqlite3_context *context, UNUSED int count, sqlite3_value **values)
{
    double size = sqlite3_value_double(values[0]), mean = sqlite3_value_double(values[1]) / size;

    sqlite3_result_double(context,
                          sqrt(fmax(sqlite3_value_double(values[2]) / size - mean * mean, 0)));
}

/* Of a type and a name: the type, or for a superkernel SuperKernel(RmsNorm..MatMulV2). */
static void type_label(sqlite3_context *context, UNUSED int count, sqlite3_value **values)
{
    const char *type = (const char *)sqlite3_value_text(values[0]) ?: "";
    const char *name = (const char *)sqlite3_value_text(values[1]) ?: "";
    char parts[SUPERKERNEL_PARTS_SIZE];

    if (text_equal(type, SUPERKERNEL_TYPE) && superkernel_parts(name, parts))
        sqlite3_result_text(context, sqlite3_mprintf("%s(%s)", type, parts), -1, sqlite3_free);
    else
        sqlite3_result_value(context, values[0]);
}

int operators_have_phases(struct session *session, int64_t *ret, struct error *error)
{
    return rows_integer(session, "SELECT 1 FROM step_rows WHERE batch NOT NULL", ret, error);
}

static int check_phase(struct session *session, const json_t *params, struct error *error)
{
    int64_t has_phases = true, has_profiles = false;
    int r = json_object_get(params, "phase")
                ? operators_have_phases(session, &has_phases, error)
                      ?: rows_integer(session, "SELECT 1 FROM profiles", &has_profiles, error)
                : 0;

    if (r >= 0 && has_profiles && !has_phases)
        return error_set(error, -EINVAL, "invalid_parameter",
                         "the operators of session %s are tied to no batch, so they have no phase; "
                         "those of a kernel or an operator window are",
                         session->id);
    return r;
}

static void bind_params(sqlite3_stmt *statement, const json_t *params)
{
    for (int i = 1; i <= sqlite3_bind_parameter_count(statement); i++) {
        const json_t *value =
            json_object_get(params, sqlite3_bind_parameter_name(statement, i) + 1);

        if (json_is_string(value))
            sqlite3_bind_text(statement, i, json_string_value(value), -1, SQLITE_TRANSIENT);
        else if (value)
            sqlite3_bind_int64(statement, i, json_integer_value(value));
    }
}

/* That takes a pass over every operator, so the tables of one report share it. */
static int count_kinds(struct session *session, const json_t *params, struct error *error)
{
    // clang-format off
    static const char sql[] =
        "INSERT INTO temp.counted_kinds SELECT " OPERATOR_CHOICE ", kind, count(*), "
        "total(duration_ns), min(duration_ns), max(duration_ns), total(1.0 * duration_ns * duration_ns) "
        "FROM (SELECT 1 WHERE coalesce(:step, :batch, :phase) IS NOT NULL AND NOT EXISTS "
        "  (SELECT 1 FROM temp.counted_kinds WHERE choice = " OPERATOR_CHOICE ")) "
        "CROSS JOIN operator_rows WHERE " OPERATOR_IS("step") " AND " OPERATOR_IS_OF_BATCHES " GROUP BY kind";
    // clang-format on
    AUTO_STATEMENT insert = NULL;
    int r = session_execute(session,
                            "CREATE TEMP TABLE IF NOT EXISTS counted_kinds (choice, kind INTEGER, "
                            "count, total_ns, min_ns, max_ns, squares)",
                            error)
                ?: session_prepare(session, &insert, sql, error);

    if (r < 0)
        return r;
    bind_params(insert, params);
    return session_step(session, insert, error);
}

int operators_prepare(struct session *session, const char *sql, const json_t *params, int top,
                      sqlite3_stmt **ret, struct error *error)
{
    /* Defining them again fails while a statement runs, and does no harm. */
    sqlite3_create_function(session->db, "type_label", 2, SQLITE_UTF8 | SQLITE_DETERMINISTIC, NULL,
                            type_label, NULL, NULL);
    sqlite3_create_function(session->db, "deviation", 3, SQLITE_UTF8 | SQLITE_DETERMINISTIC, NULL,
                            deviation, NULL, NULL);

    int r = check_phase(session, params, error);
    if (r >= 0 && strstr(sql, "counted_kinds"))
        r = count_kinds(session, params, error);
    r = r ?: session_prepare(session, ret, sql, error);
    if (r < 0)
        return r;
    sqlite3_bind_int(*ret, sqlite3_bind_parameter_index(*ret, ":top"), top);
    bind_params(*ret, params);
    return 0;
}

/* Returns 1 if it has more than ROWS_MAX. `*ret` is the caller's even after a failure. */
static int list(struct session *session, enum operator_table table, const json_t *params, int top,
                json_t **ret, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = operators_prepare(session, tables[table].sql, params, top, &row, error);

    *ret = json_array();
    while (r >= 0 && (r = session_step(session, row, error)) > 0 &&
           json_array_size(*ret) < ROWS_MAX)
        if (json_array_append_new(*ret, row_object(row, sqlite3_column_count(row))) < 0)
            return error_no_memory(error);
    return r;
}

int operators_list(struct session *session, enum operator_table table, const json_t *params,
                   json_t **ret, struct error *error)
{
    json_auto_t *rows = NULL;
    int r = list(session, table, params, TOP_DEFAULT, &rows, error);

    if (r >= 0)
        *ret = TAKE(rows);
    return r < 0 ? r : 0;
}

static int collect(struct session *session, const json_t *params, bool is_sketch, json_t **ret,
                   struct error *error)
{
    json_auto_t *report = json_object(), *cut = json_array();

    for (enum operator_table table = 0; table < OPERATOR_TABLE_COUNT; table++) {
        json_auto_t *rows = NULL;

        if (is_sketch && !tables[table].is_in_sketch)
            continue;

        int r = list(session, table, params, is_sketch ? TOP_OF_SKETCH : TOP_DEFAULT, &rows, error);
        if (r < 0)
            return r;
        if (json_object_set(report, tables[table].name, rows) < 0)
            return error_no_memory(error);
        if (r > 0)
            json_array_append_new(cut, json_string(tables[table].name));
    }
    if (!is_sketch && json_object_set(report, "cut_tables", cut) < 0)
        return error_no_memory(error);
    *ret = TAKE(report);
    return 0;
}

int operators_report(struct session *session, const json_t *params, json_t **ret,
                     struct error *error)
{
    return collect(session, params, false, ret, error);
}

int operators_sketch(struct session *session, json_t **ret, struct error *error)
{
    int64_t has_profiles;
    int r = rows_integer(session, "SELECT 1 FROM profiles", &has_profiles, error);

    *ret = json_null();
    return r < 0 || !has_profiles ? r : collect(session, NULL, true, ret, error);
}

/*
 * What operator profilers recorded: a process for each layer of each profile, named as the vendor
 * names it. The host's layers come first, so that an arrow is ended only if it was begun.
 */
#include "base/text.h"
#include "output/tracer.h"

#define ARROWS_MAX (INT64_C(1) << 28)

static const struct layer {
    const char *name, *title, *unit;
} layers[] = {
    { "framework", "Python" },
    { "cann", "CANN" },
    { "hardware", "Ascend Hardware" },
    { "communication", "Communication" },
    { "frequency", "AI Core Freq", "MHz" },
    { "hbm", "HBM", "MB/s" },
    { "memory", "NPU MEM", "MiB" },
};

/* An operator has two arrows, numbered from twice its id. */
static const char *const arrow_names[] = { "torch_to_npu", "HostToDevice" };

struct lane {
    int64_t id;
    int pid;
    char *name;
    struct thread_tracks tracks;
    int64_t latest_ns; /* where its latest slice starts, and on which track */
    struct track latest;
    int64_t farthest_ns; /* likewise, where the slice ends that reaches farthest */
    struct track farthest;
};

struct drawing {
    struct tracer *tracer;
    VECTOR(struct lane) lanes;
    VECTOR(uint8_t) begun; /* a bit for each arrow */
    int64_t first_arrow;   /* in the trace, which may have other sessions' */
};

/* Of the queries of slices. An arrow's start has no duration. */
enum column {
    TRACK,
    START,
    DURATION,
    OPERATOR,
    NAME,
    FIRST_ARGUMENT
};

static void drawing_clear(struct drawing *drawing)
{
    VECTOR_FOREACH (lane, &drawing->lanes) {
        free(lane->name);
        thread_tracks_clear(&lane->tracks);
    }
    vector_clear(&drawing->lanes);
    vector_clear(&drawing->begun);
}

static struct lane *find_lane(const struct drawing *drawing, sqlite3_stmt *row)
{
    int64_t id = sqlite3_column_int64(row, TRACK);
    ptrdiff_t index = drawing->lanes.items ? rows_find(&drawing->lanes, id) : -1;

    return index < 0 ? NULL : &drawing->lanes.items[index];
}

#define PROFILE_TITLE "coalesce('rank ' || rank, 'profile ' || p.id)"
#define PROFILE_IS_WANTED \
    "(?1 IS NULL OR process IN (SELECT id FROM processes WHERE " TRACER_HAS_INSTANCE "))"

static int compare_lanes(const void *a, const void *b)
{
    const struct lane *left = a, *right = b;

    return ORDER(left->id, right->id);
}

static const struct layer *find_layer(const struct tracer *tracer, const char *name)
{
    for (size_t i = 0; name && i < LENGTH(layers); i++)
        if (text_equal(layers[i].name, name) && tracer_has_layer(tracer, name))
            return &layers[i];
    return NULL;
}

static int add_lanes(struct drawing *drawing, struct error *error)
{
    struct tracer *tracer = drawing->tracer;
    AUTO_STATEMENT row = NULL;
    int r = tracer_prepare(
        tracer, &row,
        "SELECT t.id, layer, name, " PROFILE_TITLE ", row_number() OVER "
        "(PARTITION BY profile, layer ORDER BY t.id) AS place, node FROM tracks t JOIN "
        "profiles p ON p.id = profile WHERE " PROFILE_IS_WANTED " ORDER BY profile, layer, place",
        error);

    for (int pid = 0; r >= 0 && (r = tracer_step(tracer, row, error)) > 0;) {
        const struct layer *layer = find_layer(tracer, row_text(row, 1));

        if (!layer)
            continue;
        if (sqlite3_column_int64(row, 4) == 1)
            pid = tracer_add_process(tracer, row_node(row, 5), 0, "%s (%s)", layer->title,
                                     row_text(row, 3) ?: "");

        AUTO_FREE char *name =
            text_format(layer->unit ? "%s (%s)" : "%s", row_text(row, 2) ?: "", layer->unit);
        if (!name ||
            !vector_push(&drawing->lanes,
                         (struct lane){ sqlite3_column_int64(row, 0), pid, TAKE(name),
                                        .latest_ns = TIME_UNKNOWN, .farthest_ns = TIME_UNKNOWN }))
            return error_no_memory(error);
    }
    vector_sort(&drawing->lanes, compare_lanes);
    return r;
}

/* The framework's begins where its call does, and CANN's within its call. */
static bool begin_arrow(struct drawing *drawing, const struct lane *lane, sqlite3_stmt *row)
{
    int64_t arrow = sqlite3_column_int64(row, OPERATOR), time_ns = row_time(row, START);

    if (!tracer_holds(drawing->tracer, time_ns) || time_ns >= lane->farthest_ns || arrow < 0 ||
        arrow >= ARROWS_MAX)
        return true;
    while (drawing->begun.count <= (size_t)arrow / 8)
        if (!vector_push(&drawing->begun, 0))
            return false;
    drawing->begun.items[arrow / 8] |= 1 << arrow % 8;
    tracer_flow(drawing->tracer, time_ns == lane->latest_ns ? lane->latest : lane->farthest,
                arrow_names[arrow % 2], drawing->first_arrow + arrow, time_ns, true);
    return true;
}

static void end_arrows(struct drawing *drawing, const struct lane *lane, int64_t id)
{
    for (int64_t arrow = 2 * id; id > 0 && arrow < 2 * id + 2; arrow++)
        if ((size_t)arrow / 8 < drawing->begun.count &&
            drawing->begun.items[arrow / 8] >> arrow % 8 & 1)
            tracer_flow(drawing->tracer, lane->latest, arrow_names[arrow % 2],
                        drawing->first_arrow + arrow, lane->latest_ns, false);
}

static void write_arguments(struct tracer *tracer, sqlite3_stmt *row)
{
    for (int i = FIRST_ARGUMENT; i < sqlite3_column_count(row); i++)
        if (sqlite3_column_type(row, i) == SQLITE_TEXT)
            tracer_text(tracer, sqlite3_column_name(row, i), row_text(row, i));
        else
            tracer_number(tracer, sqlite3_column_name(row, i), row_real(row, i));
}

static bool draw_slice(struct drawing *drawing, struct lane *lane, sqlite3_stmt *row)
{
    struct tracer *tracer = drawing->tracer;
    int64_t start_ns = time_or(row_time(row, START), 0), duration_ns = row_time(row, DURATION);
    int64_t id = row_count(row, OPERATOR);
    struct track track;

    if (duration_ns == TIME_UNKNOWN)
        return begin_arrow(drawing, lane, row);

    /* These come by their starts, and nests fill from the end: so they are placed in a mirror. */
    struct range slice = { start_ns, start_ns + duration_ns };
    if (!tracer_cut(tracer, &slice))
        return true;
    if (!tracer_nest(tracer, &lane->tracks, lane->pid, 0, lane->name,
                     (struct range){ -slice.to_ns, -slice.from_ns }, &track))
        return false;
    tracer_slice(tracer, track, id > 0 ? "operator" : "task", row_text(row, NAME) ?: "", slice);
    write_arguments(tracer, row);
    tracer_end(tracer);
    if (slice.to_ns > slice.from_ns) {
        lane->latest = track;
        lane->latest_ns = slice.from_ns;
        end_arrows(drawing, lane, id);
    }
    if (slice.to_ns > lane->farthest_ns) {
        lane->farthest = track;
        lane->farthest_ns = slice.to_ns;
    }
    return true;
}

static bool draw_value(struct drawing *drawing, struct lane *lane, sqlite3_stmt *row)
{
    tracer_counter(drawing->tracer, lane->pid, lane->name, row_time(row, 1), row_real(row, 2));
    return true;
}

/* ?1 and ?2 are the cut, and ?3 whether to draw arrows. */
#define IS_IN_CUT "start_ns < ?2 AND start_ns + duration_ns >= ?1"
#define SLICES(layers)                                                                          \
    "FROM (SELECT track, label, start_ns + offset_ns AS start_ns, duration_ns FROM slice_rows " \
    "CROSS JOIN tracks t ON t.id = track WHERE layer IN (" layers ")) "                         \
    "CROSS JOIN slice_labels l ON l.id = label WHERE " IS_IN_CUT " "

/* A kernel can start before the middle of its call, and Perfetto drops an arrow into the past. */
// clang-format off
static const struct pass {
    bool (*draw)(struct drawing *drawing, struct lane *lane, sqlite3_stmt *row); /* false without memory */
    const char *sql;
} passes[] = {
    { draw_slice,
      "SELECT track, start_ns, duration_ns, NULL, name, detail AS input_shapes "
      SLICES("'framework', 'cann'")
      "UNION ALL SELECT launch_track, min(launch_ns, start_ns), NULL, 2 * id, NULL, "
      "NULL FROM operator_rows "
      "WHERE ?3 AND launch_track AND " IS_IN_CUT
      " UNION ALL SELECT call_track, min(call_ns, start_ns), NULL, 2 * id + 1, NULL, "
      "NULL FROM operator_rows "
      "WHERE ?3 AND call_track AND " IS_IN_CUT " ORDER BY 1, 2, 3 DESC" },
    { draw_slice,
      "SELECT track, start_ns, duration_ns, o.id, name, NULL AS detail, type, core, "
      "input_shapes, input_types, output_shapes, step, batch "
      "FROM operator_rows o CROSS JOIN operator_kinds k ON k.id = kind WHERE track AND " IS_IN_CUT
      " UNION ALL SELECT track, start_ns, duration_ns, NULL, name, detail, NULL, NULL, NULL, "
      "NULL, NULL, NULL, NULL " SLICES("'hardware', 'communication'") "ORDER BY 1, 2, 3 DESC" },
    { draw_value, "SELECT track, time_ns, value FROM track_values" },
};
// clang-format on

static int run_pass(struct drawing *drawing, const struct pass *pass, struct error *error)
{
    struct tracer *tracer = drawing->tracer;
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(tracer->session, &row, pass->sql, error);

    if (r < 0)
        return r;
    sqlite3_bind_int64(row, 1, tracer->range.from_ns); /* a query may take none of these */
    sqlite3_bind_int64(row, 2, tracer->range.to_ns);
    sqlite3_bind_int(row, 3, tracer_has_layer(tracer, "flows"));
    while ((r = tracer_step(tracer, row, error)) > 0) {
        struct lane *lane = find_lane(drawing, row);

        if (lane && !pass->draw(drawing, lane, row))
            return error_no_memory(error);
    }
    return r;
}

static int draw_overlaps(struct tracer *tracer, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r =
        tracer_prepare(tracer, &row,
                       "SELECT id, " PROFILE_TITLE ", node FROM profiles p WHERE " PROFILE_IS_WANTED
                       " AND id IN (SELECT profile FROM operator_kinds)",
                       error);

    while (r >= 0 && (r = tracer_step(tracer, row, error)) > 0)
        r = trace_overlap(tracer, sqlite3_column_int64(row, 0),
                          tracer_add_process(tracer, row_node(row, 2), 0, "Overlap Analysis (%s)",
                                             row_text(row, 1) ?: ""),
                          error);
    return r;
}

int trace_operators(struct tracer *tracer, struct error *error)
{
    CLEANUP(drawing_clear)
    struct drawing drawing = { tracer, .first_arrow = tracer->next_id * ARROWS_MAX };
    int r = add_lanes(&drawing, error);

    for (size_t i = 0; r >= 0 && drawing.lanes.count > 0 && i < LENGTH(passes); i++)
        r = run_pass(&drawing, &passes[i], error);
    return r < 0 || !tracer_has_layer(tracer, "overlap") ? r : draw_overlaps(tracer, error);
}

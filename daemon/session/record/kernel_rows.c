#include "session/record/kernel_rows.h"

#include <inttypes.h>

#include "base/text.h"

#define LANES_MAX 2048
#define GRAPH_STEPS_TO_JUDGE 3 /* of which the second is whole */

static struct kernel_lane *add_lane(struct kernel_rows *rows, struct kernel_lane lane)
{
    char name[64];

    if (lane.is_group)
        snprintf(
            name, sizeof(name), "Group %s Communication",
            collective_group_id(strview_of(rows->source->names.items[lane.key].text), lane.group_id)
                ?: "");
    else
        snprintf(name, sizeof(name), "Stream %" PRIu32, lane.key);
    lane.track = ++rows->tables->last_track;
    if (rows->lanes.count == LANES_MAX || !vector_push(&rows->lanes, lane))
        return NULL;
    writer_put(rows->tables->kinds.writer, "INSERT INTO tracks VALUES (?, ?, ?, ?, 0)",
               INTEGER(lane.track), INTEGER(rows->profile),
               TEXT(lane.is_group ? "communication" : "hardware"), TEXT(name));
    return &rows->lanes.items[rows->lanes.count - 1];
}

static struct kernel_lane *find_lane(struct kernel_rows *rows, const struct live_kernel *kernel)
{
    bool is_group = kernel->identity.is_collective && !kernel->identity.is_bare;
    uint32_t key = is_group ? kernel->group : kernel->stream;

    VECTOR_FOREACH (lane, &rows->lanes)
        if (lane->key == key && lane->is_group == is_group)
            return lane;
    return add_lane(rows, (struct kernel_lane){ key, is_group });
}

static void put_times(const struct kernel_rows *rows, int64_t row, int64_t step, int64_t batch,
                      const struct stretch_times *times, int64_t preparing_ns)
{
    writer_put(rows->tables->kinds.writer,
               "REPLACE INTO step_rows (rowid, profile, step, batch, start_ns, computing_ns, "
               "communication_ns, overlapped_ns, free_ns, bubble_ns, preparing_ns) "
               "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
               INTEGER(row), INTEGER(rows->profile), INTEGER(step), INTEGER(batch),
               INTEGER(times->start_ns), INTEGER(times->computing_ns),
               INTEGER(times->communication_ns), INTEGER(times->overlapped_ns),
               INTEGER(times->free_ns), INTEGER(times->bubble_ns), INTEGER(preparing_ns));
}

/* A step has two rows: its own, and its batch's. */
static void put_step(struct kernel_rows *rows, const struct stretch_times *times)
{
    const struct step_interval *step = &rows->step;
    int64_t preparing_ns =
        step->host_start_ns <= times->start_ns ? times->start_ns - step->host_start_ns : UNKNOWN;

    rows->step_row = rows->step_row ?: (rows->tables->last_step_row += 2);
    put_times(rows, rows->step_row - 1, step->number, UNKNOWN, times, preparing_ns);
    if (step->batch != UNKNOWN)
        put_times(rows, rows->step_row, UNKNOWN, step->batch, times, preparing_ns);
}

/* All that is in no step has one row. Returns the sum. */
static struct stretch_times put_between(struct kernel_rows *rows, struct stretch_times times)
{
    const struct stretch_times *earlier = &rows->between;

    if (earlier->end_ns)
        times.start_ns = earlier->start_ns;
    add_capped(&times.computing_ns, earlier->computing_ns);
    add_capped(&times.communication_ns, earlier->communication_ns);
    add_capped(&times.overlapped_ns, earlier->overlapped_ns);
    add_capped(&times.free_ns, earlier->free_ns);
    add_capped(&times.bubble_ns, earlier->bubble_ns);
    rows->between_row = rows->between_row ?: ++rows->tables->last_step_row;
    put_times(rows, rows->between_row, UNKNOWN, UNKNOWN, &times, UNKNOWN);
    return times;
}

static void put_stretch(struct kernel_rows *rows, bool is_over)
{
    if (stretch_is_empty(&rows->stretch))
        return;

    struct stretch_times times = stretch_measure(&rows->stretch);
    if (rows->step.number)
        put_step(rows, &times);
    else if (is_over)
        rows->between = put_between(rows, times);
    else
        put_between(rows, times);
}

/*
 * MSPTI reports no collective from a graph that was captured before it began. In HCCL's AIV mode
 * the kernel that carries it out is reported, and stands for it.
 */
static struct live_kernel as_collective(struct kernel_rows *rows, struct live_kernel kernel)
{
    uint32_t name = kernel.identity.name;

    if (kernel.identity.is_collective) {
        rows->collective_end_ns = MAX(rows->collective_end_ns, kernel.end_ns);
    } else if (kernel.start_ns >= rows->collective_end_ns &&
               text_after(rows->source->names.items[name].text, "aiv_")) {
        kernel.identity =
            (struct kernel_identity){ .name = name, .is_collective = true, .is_bare = true };
        rows->has_bare_collectives = true;
    }
    return kernel;
}

/* In HCCL's other modes nothing stands for them. */
static void count_graph_step(struct kernel_rows *rows)
{
    if (++rows->graph_steps == GRAPH_STEPS_TO_JUDGE && !rows->has_bare_collectives &&
        facts_number(rows->source->facts, "world_size") > 1)
        writer_warn(rows->tables->kinds.writer, "hidden_collectives",
                    "MSPTI does not report the collectives inside graphs, so their time counts as "
                    "free; start the engine with HCCL_OP_EXPANSION_MODE=AIV, or use "
                    "level=operator");
}

static void enter_step(struct kernel_rows *rows, const struct step_interval *step)
{
    if (step->number != rows->step.number) {
        put_stretch(rows, true);
        rows->stretch = (struct stretch){ 0 };
        rows->step_row = 0;
        if (step->is_graph)
            count_graph_step(rows);
    }
    rows->step = *step;
}

static void put_collective(struct kernel_rows *rows, const struct live_kernel *kernel,
                           const struct kernel_lane *lane, struct value step, struct value batch)
{
    const char *name = rows->source->names.items[kernel->identity.name].text;

    writer_put(rows->tables->kinds.writer,
               "INSERT INTO collective_rows "
               "VALUES (?, ?, ?, ?, coalesce(?, ''), nullif(?, ''), ?, ?, NULL, NULL, NULL, ?)",
               INTEGER(++rows->tables->last_collective), INTEGER(rows->profile), step, TEXT(name),
               STORED(collective_type(strview_of(name))), TEXT(lane->group_id),
               INTEGER(kernel->start_ns), INTEGER(kernel->end_ns - kernel->start_ns), batch);
}

static void add_time(struct kernel_rows *rows, const struct operator_kind *kind,
                     const struct live_kernel *kernel)
{
    rows->ai_cpu.take = kernel_kinds_add_alone;
    rows->ai_cpu.context = &rows->tables->kinds;
    ai_cpu_watch_add(&rows->ai_cpu, kind->id, kind->is_on_ai_cpu, kernel->start_ns, kernel->end_ns);
    stretch_add(&rows->stretch, kind->role, kernel->start_ns, kernel->end_ns);
}

int kernel_rows_add(struct kernel_rows *rows, const struct live_kernel *reported,
                    const struct step_interval *step)
{
    const struct live_kernel judged = as_collective(rows, *reported), *kernel = &judged;
    struct kernel_tables *tables = rows->tables;
    int64_t duration_ns = kernel->end_ns - kernel->start_ns;
    struct kernel_lane *lane = find_lane(rows, kernel);
    const struct operator_kind *kind =
        lane ? kernel_kinds_count(&tables->kinds, rows->profile, rows->source, kernel->identity,
                                  duration_ns)
             : NULL;

    if (!kind)
        return DROP_LIMIT;
    enter_step(rows, step ?: &(struct step_interval){ 0 });
    if (kind->role != ROLE_SERVING)
        add_time(rows, kind, kernel);

    struct value number = INTEGER(step ? step->number : UNKNOWN);
    struct value batch = INTEGER(step ? step->batch : UNKNOWN), none = INTEGER(UNKNOWN);
    writer_add(tables->kinds.writer, BULK_OPERATORS, INTEGER(++tables->last_operator),
               INTEGER(kind->id), INTEGER(lane->track), INTEGER(kernel->stream),
               INTEGER(kernel->start_ns), INTEGER(duration_ns), number, batch, none, none, none,
               none);
    if (kernel->identity.is_collective)
        put_collective(rows, kernel, lane, number, batch);
    return FATE_STORED;
}

void kernel_rows_flush(struct kernel_rows *rows)
{
    put_stretch(rows, false);
}

void kernel_rows_clear(struct kernel_rows *rows)
{
    vector_clear(&rows->lanes);
}

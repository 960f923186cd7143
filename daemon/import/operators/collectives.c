#include "import/operators/collectives.h"

#include <inttypes.h>

#define BYTES_MAX (INT64_C(1) << 50)

#define GROUP(name) TEXT(collective_group_id(name, (char[GROUP_ID_SIZE]){ 0 }))

void collectives_set_group(struct loader *loader, int64_t track, struct strview name)
{
    writer_put(loader->writer, "INSERT OR IGNORE INTO track_groups VALUES (?, ?)", INTEGER(track),
               GROUP(name));
}

bool collectives_is_repeat(struct strview name)
{
    return strview_starts(name, "Total") || strview_starts(name, "total") ||
           strview_holds(name, "-top") || strview_holds(name, "-middle") ||
           strview_holds(name, "-bottom");
}

static struct value duration_value(int64_t duration_ns)
{
    return INTEGER(is_duration(duration_ns) ? duration_ns : UNKNOWN);
}

int64_t collectives_add(struct loader *loader, const struct collective *collective)
{
    writer_put(loader->writer,
               "INSERT INTO collective_rows VALUES (?, ?, ?, coalesce(?, ''), coalesce(?, ''), ?, "
               "?, coalesce(?, 0), ?, ?, ?, NULL)",
               INTEGER(++loader->last_ids.collective),
               INTEGER(collective->profile ?: loader->now.profiles[0].id),
               INTEGER(collective->step), STORED(collective->name),
               STORED(collective_type(collective->name)), GROUP(collective->group),
               INTEGER(is_time(collective->start_ns) ? collective->start_ns : UNKNOWN),
               duration_value(collective->duration_ns), duration_value(collective->transit_ns),
               duration_value(collective->wait_ns), duration_value(collective->synchronization_ns));
    if (is_time(collective->start_ns) && is_duration(collective->duration_ns))
        loader_cover(loader, collective->start_ns, collective->start_ns + collective->duration_ns);
    return loader->last_ids.collective;
}

static bool measure(struct transfer transfer, int64_t *bytes, int64_t *duration_ns)
{
    *bytes = strview_fixed(transfer.size, 6);
    *duration_ns = strview_fixed(transfer.time, 6);
    return *bytes > 0 && *bytes < BYTES_MAX && is_duration(*duration_ns);
}

void collectives_add_transfer(struct loader *loader, int64_t collective, struct transfer transfer)
{
    int64_t bytes, duration_ns;

    if (transfer.link.size && measure(transfer, &bytes, &duration_ns))
        writer_put(loader->writer, "INSERT INTO transfer_rows VALUES (?, ?, ?, ?)",
                   INTEGER(collective), STORED(transfer.link), INTEGER(bytes),
                   INTEGER(duration_ns));
}

void collectives_add_pair(struct loader *loader, int64_t step, struct strview group,
                          struct strview from, struct strview to, struct transfer transfer)
{
    int64_t bytes, duration_ns;

    if (strview_index(from) == UNKNOWN || strview_index(to) == UNKNOWN ||
        !measure(transfer, &bytes, &duration_ns))
        return;
    loader->now.has_matrix = true;
    writer_put(loader->writer, "INSERT INTO matrix_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
               INTEGER(loader->now.profiles[0].id), INTEGER(step), GROUP(group),
               INTEGER(strview_index(from)), INTEGER(strview_index(to)), STORED(transfer.link),
               INTEGER(bytes), INTEGER(duration_ns));
}

/* As the vendor's analysis names it. NULL for a task that moves no payload. */
static const char *link_of(const struct collective_task *task)
{
    static const char *const links[][2] = {
        { "ON_CHIP", "LOCAL" }, { "HCCS", "HCCS" }, { "HCCS_SW", "HCCS" },
        { "PCIE", "PCIE" },     { "SIO", "SIO" },
    };

    if (task->bytes < 0 || task->bytes >= BYTES_MAX)
        return NULL;
    if (strview_is(task->transport, "RDMA") && strview_is(task->name, "RDMASend"))
        return "RDMA";
    if (!strview_is(task->transport, "SDMA") ||
        !(strview_is(task->name, "Memcpy") || strview_is(task->name, "Reduce_Inline")))
        return NULL;
    for (size_t i = 0; i < LENGTH(links); i++)
        if (strview_is(task->link, links[i][0]))
            return links[i][1];
    return "SDMA";
}

void collectives_add_task(struct loader *loader, const struct collective_task *task)
{
    int64_t to_member = task->to_member == UNKNOWN ? task->from_member : task->to_member;
    const char *link = link_of(task);
    char detail[96] = "";

    if (link && task->from_member != UNKNOWN)
        snprintf(detail, sizeof(detail), "%" PRId64 " bytes by %s, member %d with %d", task->bytes,
                 link, (int)task->from_member, (int)to_member);
    loader_add_slice(loader, task->track, loader_label(loader, task->name, strview_of(detail)),
                     task->start_ns, task->duration_ns);
    if (link || (task->is_main == 1 && strview_is(task->name, "Notify_Wait")))
        writer_put(loader->writer, "INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
                   INTEGER(task->track), INTEGER(task->start_ns), INTEGER(task->duration_ns),
                   TEXT(link), INTEGER(task->from_member), INTEGER(to_member), INTEGER(task->bytes),
                   INTEGER(task->is_main));
}

static struct strview column_view(sqlite3_stmt *row, int column)
{
    return strview_of((const char *)sqlite3_column_text(row, column));
}

static void derive_collectives(struct loader *loader)
{
    sqlite3_stmt *row = writer_select(
        loader->writer,
        "SELECT name, group_id, profile, step, start_ns, duration_ns FROM unix_operators o "
        "CROSS JOIN operator_kinds k ON k.id = kind LEFT JOIN track_groups USING (track) "
        "WHERE o.id >= ? AND activity = 'communication'",
        INTEGER(loader->now.first_operator));

    while (writer_next(loader->writer, row))
        collectives_add(loader,
                        &(struct collective){
                            column_view(row, 0), column_view(row, 1), sqlite3_column_int64(row, 2),
                            strview_index(column_view(row, 3)), sqlite3_column_int64(row, 4),
                            sqlite3_column_int64(row, 5), UNKNOWN, UNKNOWN, UNKNOWN });
}

/* A group's collectives run one after another, so a task is part of the latest that has begun. */
static void assign_tasks(struct loader *loader)
{
    writer_execute(loader->writer, "CREATE TEMP TABLE IF NOT EXISTS calls (profile INTEGER, "
                                   "group_id TEXT, start_ns INTEGER, id, PRIMARY KEY (profile, "
                                   "group_id, start_ns)) WITHOUT ROWID; DELETE FROM calls");
    /* The vendor's analysis rounds a start to a double. */
    writer_put(loader->writer,
               "INSERT OR IGNORE INTO calls SELECT profile, coalesce(group_id, ''), start_ns - ?2, "
               "id FROM collective_rows WHERE id >= ?1",
               INTEGER(loader->now.first_collective),
               INTEGER(loader->now.has_collectives ? 500 : 0));
    writer_execute(loader->writer,
                   "UPDATE tasks SET collective = (SELECT id FROM calls WHERE "
                   "profile = (SELECT profile FROM tracks WHERE id = tasks.track) AND group_id = "
                   "coalesce((SELECT group_id FROM track_groups WHERE track = tasks.track), '') "
                   "AND start_ns <= tasks.start_ns ORDER BY start_ns DESC)");
}

#define OFF_CHIP "link NOT IN ('LOCAL', 'RDMA')"

static const char derive_times[] =
    "INSERT INTO transfer_rows SELECT collective, link, total(bytes), total(duration_ns) "
    "FROM tasks WHERE collective IS NOT NULL AND " OFF_CHIP " GROUP BY collective, link;"
    "UPDATE collective_rows SET (transit_ns, wait_ns, synchronization_ns) = (transit, wait, sync) "
    "FROM (SELECT collective, total(iif(" OFF_CHIP ", duration_ns, 0)) AS transit, "
    "  total(iif(link IS NULL, duration_ns, 0)) AS wait, "
    "  total(iif(link IS NULL AND coalesce(start_ns < first_ns, 1), duration_ns, 0)) AS sync "
    "  FROM (SELECT *, min(iif(" OFF_CHIP ", start_ns, NULL)) OVER (PARTITION BY collective) "
    "    AS first_ns FROM tasks WHERE is_main) "
    "  GROUP BY collective HAVING NOT total(link IS 'RDMA')) WHERE id = collective";

static const char derive_matrix[] =
    "INSERT INTO matrix_rows SELECT profile, step, group_id, from_member, to_member, link, "
    "total(bytes), total(t.duration_ns) FROM tasks t JOIN collective_rows c ON c.id = collective "
    "WHERE link != 'RDMA' AND from_member IS NOT NULL GROUP BY 1, 2, 3, 4, 5, 6";

/* The vendor's SDMA is the sum of three other links, and of those that it cannot name. */
static void drop_sums(struct loader *loader)
{
    writer_put(loader->writer,
               "DELETE FROM transfer_rows WHERE collective >= ?1 AND link = 'SDMA' AND collective "
               "IN (SELECT collective FROM transfer_rows WHERE link IN ('HCCS', 'PCIE', 'SIO'))",
               INTEGER(loader->now.first_collective));
}

static void warn_of_rdma(struct loader *loader)
{
    if (writer_next(
            loader->writer,
            writer_query(loader->writer, "SELECT 1 FROM tasks WHERE link = 'RDMA'", NULL, 0)))
        writer_warn(loader->writer, "rdma_not_measured",
                    "%s: RDMA traffic is left out of the links and the matrix; import the whole "
                    "folder, with the files of the vendor's analysis (msprof --analyze=on)",
                    loader->now.output->path);
}

/* Each is in the batch of its operator, whose start the vendor's analysis rounds to a double. */
static void assign_batches(struct loader *loader)
{
    writer_execute(loader->writer, "DELETE FROM collective_batches");
    writer_put(loader->writer,
               "INSERT OR IGNORE INTO collective_batches SELECT profile, start_ns, batch "
               "FROM unix_operators o CROSS JOIN operator_kinds k ON k.id = kind "
               "WHERE o.id >= ? AND activity = 'communication'",
               INTEGER(loader->now.first_operator));
    writer_put(loader->writer,
               "UPDATE collective_rows AS c SET batch = (SELECT batch FROM collective_batches b "
               "WHERE b.profile = c.profile AND b.start_ns BETWEEN c.start_ns - 500 AND "
               "c.start_ns + 500) WHERE id >= ?",
               INTEGER(loader->now.first_collective));
}

void collectives_finish(struct loader *loader)
{
    const struct output_state *now = &loader->now;

    if (now->has_collectives)
        drop_sums(loader);
    else if (now->has_communication)
        derive_collectives(loader);
    if (now->batches.count > 0)
        assign_batches(loader);
    if (!now->has_collectives || !now->has_matrix) {
        assign_tasks(loader);
        warn_of_rdma(loader);
    }
    if (!now->has_collectives)
        writer_execute(loader->writer, derive_times);
    if (!now->has_matrix)
        writer_execute(loader->writer, derive_matrix);

    /* Whoever sends is that member of the group. */
    for (size_t i = 0; i < now->profile_count; i++)
        writer_put(
            loader->writer,
            "INSERT OR IGNORE INTO group_members SELECT group_id, min(from_member), ?2 FROM "
            "matrix_rows WHERE profile = ?1 GROUP BY 1 HAVING count(DISTINCT from_member) = 1",
            INTEGER(now->profiles[i].id), INTEGER(loader_rank(loader, &now->profiles[i])));
}

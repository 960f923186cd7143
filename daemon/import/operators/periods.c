#include "import/operators/periods.h"

#include <sys/param.h>

int64_t periods_at(const periods *list, int64_t time_ns)
{
    size_t low = 0, high = list->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (list->items[middle].start_ns <= time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && time_ns <= list->items[low - 1].end_ns ? list->items[low - 1].id : UNKNOWN;
}

static int compare_ids(const void *id, const void *period)
{
    int64_t left = *(const int64_t *)id, right = ((const struct period *)period)->id;

    return (left > right) - (left < right);
}

/* Ids ascend with time, among a profiler's steps and among a scheduler's batches. */
const struct period *periods_find(const periods *list, int64_t id)
{
    return list->count ? bsearch(&id, list->items, list->count, sizeof(*list->items), compare_ids)
                       : NULL;
}

static int compare_starts(const void *a, const void *b)
{
    const struct period *left = a, *right = b;

    return (left->start_ns > right->start_ns) - (left->start_ns < right->start_ns);
}

static int64_t find_process(struct loader *loader)
{
    sqlite3_stmt *row = writer_select(
        loader->writer,
        "SELECT max(id) FROM processes WHERE iif(?1, pid = ?1, rank = ?2 OR (rank IS NULL AND "
        "(SELECT count(*) FROM processes) = 1)) GROUP BY NULL HAVING count(DISTINCT pid) = 1",
        INTEGER(loader->import->pid), INTEGER(loader_rank(loader, loader->now.profiles)));

    return writer_next(loader->writer, row) ? sqlite3_column_int64(row, 0) : UNKNOWN;
}

/* Its own, or else its instance's; with data parallelism, that of its replica. */
static sqlite3_stmt *select_batches(struct loader *loader)
{
    return writer_select(
        loader->writer,
        "SELECT b.id, origin_ns + start_ns, origin_ns + coalesce(end_ns, duration_ns) "
        "FROM session, batch_rows b WHERE scheduler = ("
        "  SELECT s.id FROM schedulers s JOIN processes p ON p.id = s.process"
        "  JOIN processes me ON me.id = ?1 AND me.instance = p.instance"
        "  LEFT JOIN process_facts f ON f.process = p.id AND f.key = 'dp_rank'"
        "  LEFT JOIN process_facts mine ON mine.process = me.id AND mine.key = 'dp_rank'"
        "  WHERE coalesce(f.value = mine.value, 1) ORDER BY p.id = me.id DESC, s.id) "
        "ORDER BY step",
        INTEGER(loader->now.process));
}

/* Several batches can be in flight, so a batch's time on a rank begins with the rank's step. */
static sqlite3_stmt *select_steps(struct loader *loader)
{
    return writer_select(
        loader->writer,
        "SELECT b.id, origin_ns + host_start_ns, "
        "  origin_ns + max(coalesce(end_ns, duration_ns), coalesce(host_end_ns, duration_ns)) "
        "FROM session CROSS JOIN rank_step_rows JOIN batch_rows b ON b.id = batch "
        "WHERE process = ? ORDER BY host_start_ns",
        INTEGER(loader->now.process));
}

static void read_batches(struct loader *loader, sqlite3_stmt *row)
{
    while (writer_next(loader->writer, row))
        if (!vector_push(&loader->now.batches, (struct period){ sqlite3_column_int64(row, 0),
                                                                sqlite3_column_int64(row, 1),
                                                                sqlite3_column_int64(row, 2) }))
            loader_fail_for_memory(loader);
}

void periods_prepare(struct loader *loader)
{
    struct output_state *now = &loader->now;

    if (now->steps.count > 0)
        qsort(now->steps.items, now->steps.count, sizeof(struct period), compare_starts);
    now->process = find_process(loader);
    read_batches(loader, select_steps(loader));
    if (now->batches.count == 0)
        read_batches(loader, select_batches(loader));
}

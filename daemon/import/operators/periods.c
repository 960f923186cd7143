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

static bool next_period(struct loader *loader, sqlite3_stmt *row, struct period *ret)
{
    if (!writer_next(loader->writer, row))
        return false;
    *ret = (struct period){ sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                            sqlite3_column_int64(row, 2) };
    return true;
}

/*
 * Several batches can be in flight, and a worker takes them in order. So each of its forward spans
 * is the oldest batch that is in flight and has had none, and begins that batch's time on this
 * rank. A batch is not over before its forward span is half done, however the clocks were read.
 */
static void follow_forwards(struct loader *loader, periods *batches)
{
    sqlite3_stmt *row = writer_select(
        loader->writer,
        "SELECT 0, origin_ns + start_ns, origin_ns + start_ns + s.duration_ns "
        "FROM session, span_rows s JOIN threads t ON t.id = thread JOIN names n ON n.id = s.name "
        "WHERE process = ? AND n.name = 'forward' ORDER BY 2",
        INTEGER(loader->now.process));
    size_t next = 0, kept = 0;

    for (struct period forward; next_period(loader, row, &forward);) {
        int64_t middle_ns = forward.start_ns / 2 + forward.end_ns / 2;

        while (next < batches->count && batches->items[next].end_ns < middle_ns)
            next++;
        if (next == batches->count || batches->items[next].start_ns > middle_ns)
            continue;

        struct period batch = batches->items[next++];
        batches->items[kept++] =
            (struct period){ batch.id, forward.start_ns, MAX(batch.end_ns, forward.end_ns) };
    }
    if (kept > 0)
        batches->count = kept;
}

void periods_prepare(struct loader *loader)
{
    struct output_state *now = &loader->now;

    if (now->steps.count > 0)
        qsort(now->steps.items, now->steps.count, sizeof(struct period), compare_starts);
    now->process = find_process(loader);

    sqlite3_stmt *row = select_batches(loader);
    for (struct period batch; next_period(loader, row, &batch);)
        if (!vector_push(&now->batches, batch))
            loader_fail_for_memory(loader);
    follow_forwards(loader, &now->batches);
}

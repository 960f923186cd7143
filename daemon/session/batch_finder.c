#include "session/batch_finder.h"

#include <sys/param.h>

#include "base/vector.h"
#include "session/rows.h"

#define SCHEDULERS_MAX 64 /* that one process may be working for */

/* A scheduler that a process may be working for, and how far that process has come. */
struct cursor {
    int64_t process, scheduler;
    int64_t last_step;
    int64_t doubt_ns; /* how far their clocks may differ; negative if that was not measured */
    int64_t passed;   /* the steps up to this one are taken or over */
    int64_t offset;   /* engine_step less step, where they last met */
};

struct batch {
    int64_t step, id, start_ns, end_ns, engine_step;
};

struct batch_finder {
    sqlite3_stmt *schedulers, *batch;
    int status;
    VECTOR(struct cursor) cursors; /* by process and scheduler */
    size_t first, count;           /* those of the selected process */
    int64_t process;
    bool has_drops;
};

// clang-format off
#define CLOCK_BOUND(of) "(SELECT bound_ns FROM nodes WHERE id = " of ".id >> 32)"

static const char schedulers_sql[] =
    "SELECT s.id, (SELECT max(step) FROM batch_rows WHERE scheduler = s.id), "
    "  iif(h.id >> 32 = p.id >> 32, 0, " CLOCK_BOUND("h") " + " CLOCK_BOUND("p") "), "
    "  EXISTS (SELECT 1 FROM process_drops WHERE process IN (p.id, h.id) AND events > 0) "
    SCHEDULERS_OF_PROCESS "ORDER BY s.id";

static const char batch_sql[] =
    "SELECT id, start_ns, end_ns, engine_step FROM batch_rows WHERE scheduler = ? AND step = ?";
// clang-format on

static void note(struct batch_finder *finder, int status)
{
    if (finder->status == SQLITE_OK && status != SQLITE_ROW && status != SQLITE_DONE)
        finder->status = status;
}

static bool next_row(struct batch_finder *finder, sqlite3_stmt *query)
{
    int status = finder->status ?: sqlite3_step(query);

    note(finder, status);
    return status == SQLITE_ROW;
}

struct batch_finder *batch_finder_new(sqlite3 *db)
{
    struct batch_finder *finder = calloc(1, sizeof(*finder));

    if (finder)
        finder->status = sqlite3_prepare_v2(db, schedulers_sql, -1, &finder->schedulers, NULL)
                             ?: sqlite3_prepare_v2(db, batch_sql, -1, &finder->batch, NULL);
    return finder;
}

void batch_finder_free(struct batch_finder *finder)
{
    if (!finder)
        return;
    sqlite3_finalize(finder->schedulers);
    sqlite3_finalize(finder->batch);
    vector_clear(&finder->cursors);
    free(finder);
}

int batch_finder_status(const struct batch_finder *finder)
{
    return finder->status;
}

/* Puts the scheduler's cursor after those selected so far. What was in its way no longer fits. */
static struct cursor *select_cursor(struct batch_finder *finder, int64_t scheduler)
{
    __auto_type all = &finder->cursors;
    size_t place = finder->first + finder->count;

    if (!vector_reserve(all, 1))
        return NULL;

    struct cursor *cursor = &all->items[place];
    while (place < all->count && cursor->process == finder->process &&
           cursor->scheduler < scheduler)
        memmove(cursor, cursor + 1, (--all->count - place) * sizeof(*cursor));
    if (place == all->count || cursor->process != finder->process ||
        cursor->scheduler != scheduler) {
        memmove(cursor + 1, cursor, (all->count++ - place) * sizeof(*cursor));
        *cursor = (struct cursor){ finder->process, scheduler };
    }
    finder->count++;
    return cursor;
}

bool batch_finder_select(struct batch_finder *finder, int64_t process)
{
    sqlite3_stmt *row = finder->schedulers;

    finder->process = process;
    finder->first = vector_count_before(&finder->cursors, cursor, cursor->process < process);
    finder->count = 0;
    finder->has_drops = false;
    sqlite3_bind_int64(row, 1, process);
    while (finder->count <= SCHEDULERS_MAX && next_row(finder, row)) {
        struct cursor *cursor = select_cursor(finder, sqlite3_column_int64(row, 0));

        if (!cursor) {
            note(finder, SQLITE_NOMEM);
            break;
        }
        cursor->last_step = time_clamp(sqlite3_column_int64(row, 1));
        cursor->doubt_ns = time_or(row_time(row, 2), -1);
        finder->has_drops |= sqlite3_column_int(row, 3);
    }
    sqlite3_reset(row);
    if (finder->count > SCHEDULERS_MAX)
        finder->count = 0;
    return finder->count > 0;
}

/* Its id is 0 if there is none. */
static struct batch read_batch(struct batch_finder *finder, const struct cursor *cursor,
                               int64_t step)
{
    sqlite3_stmt *row = finder->batch;
    struct batch batch = { step, .engine_step = UNKNOWN };

    sqlite3_bind_int64(row, 1, cursor->scheduler);
    sqlite3_bind_int64(row, 2, step);
    if (next_row(finder, row))
        batch = (struct batch){ step, sqlite3_column_int64(row, 0), time_or(row_time(row, 1), 0),
                                time_or(row_time(row, 2), TIME_MAX), row_time(row, 3) };
    sqlite3_reset(row);
    return batch;
}

/* Engines count upwards, and unless events were dropped, in step with us. */
static struct batch find_by_number(struct batch_finder *finder, struct cursor *cursor,
                                   int64_t engine_step)
{
    int64_t low = 1, high = cursor->last_step;

    for (int64_t step = MAX(MIN(engine_step - cursor->offset, high), low); low <= high;
         step = low + (high - low) / 2) {
        struct batch batch = read_batch(finder, cursor, step);

        if (batch.engine_step == engine_step) {
            cursor->offset = engine_step - step;
            return batch;
        }
        if (batch.engine_step < engine_step)
            low = step + 1;
        else
            high = step - 1;
    }
    return (struct batch){ 0 };
}

static bool has_begun(const struct batch *batch, const struct cursor *cursor, int64_t time_ns)
{
    return batch->id && batch->start_ns <= time_ns + cursor->doubt_ns;
}

/* Batches end in order, so one without an end has lost that event if the next has its own. */
static bool is_over(struct batch_finder *finder, const struct cursor *cursor,
                    const struct batch *batch, int64_t time_ns)
{
    struct batch last =
        batch->end_ns == TIME_MAX ? read_batch(finder, cursor, batch->step + 1) : *batch;

    return last.id && last.end_ns <= time_ns;
}

static struct batch find_by_time(struct batch_finder *finder, struct cursor *cursor,
                                 int64_t time_ns)
{
    struct batch batch = read_batch(finder, cursor, cursor->passed + 1);

    while (batch.id && is_over(finder, cursor, &batch, time_ns))
        batch = read_batch(finder, cursor, ++cursor->passed + 1);
    if (cursor->doubt_ns < 0 || !has_begun(&batch, cursor, time_ns))
        return (struct batch){ 0 };
    if (!finder->has_drops)
        return batch;

    /* The older of two may belong to a step that was dropped. */
    struct batch next = read_batch(finder, cursor, batch.step + 1);
    return has_begun(&next, cursor, time_ns) ? (struct batch){ 0 } : batch;
}

static struct batch find_in(struct batch_finder *finder, struct cursor *cursor, int64_t engine_step,
                            int64_t time_ns)
{
    if (engine_step != UNKNOWN && read_batch(finder, cursor, 1).engine_step != UNKNOWN)
        return find_by_number(finder, cursor, time_clamp(engine_step));
    return find_by_time(finder, cursor, time_ns);
}

/* Of several schedulers' batches the nearest in time wins, if there is only one such. */
struct found_batch batch_finder_find(struct batch_finder *finder, int64_t engine_step,
                                     int64_t start_ns)
{
    struct found_batch nearest = { 0 };
    int64_t nearest_ns = INT64_MAX, time_ns = time_clamp(start_ns);

    for (size_t i = 0; i < finder->count; i++) {
        struct cursor *cursor = &finder->cursors.items[finder->first + i];
        struct batch batch = find_in(finder, cursor, engine_step, time_ns);
        int64_t distance_ns = MAX(MAX(batch.start_ns - time_ns, time_ns - batch.end_ns), 0);

        if (!batch.id || distance_ns > nearest_ns)
            continue;
        nearest = (struct found_batch){ distance_ns < nearest_ns ? batch.id : 0, cursor->scheduler,
                                        batch.step };
        nearest_ns = distance_ns;
    }
    return nearest;
}

void batch_finder_take(struct batch_finder *finder, const struct found_batch *batch)
{
    for (size_t i = 0; batch->id && i < finder->count; i++)
        if (finder->cursors.items[finder->first + i].scheduler == batch->scheduler)
            finder->cursors.items[finder->first + i].passed = batch->step;
}

void batch_finder_rewind(struct batch_finder *finder, int64_t process)
{
    VECTOR_FOREACH (cursor, &finder->cursors)
        if (cursor->process == process)
            cursor->passed = 0;
}

static void free_finder(void *finder)
{
    batch_finder_free(finder);
}

/* SQLite keeps what is attached to a constant argument until the statement ends. */
static void sql_batch_of(sqlite3_context *call, UNUSED int count, sqlite3_value **values)
{
    int64_t process = sqlite3_value_int64(values[1]);
    struct batch_finder *kept = sqlite3_get_auxdata(call, 0);
    struct batch_finder *finder = kept ?: batch_finder_new(sqlite3_context_db_handle(call));

    if (!finder) {
        sqlite3_result_error_nomem(call);
        return;
    }
    if (!kept || finder->process != process)
        batch_finder_select(finder, process);

    struct found_batch batch = batch_finder_find(finder, UNKNOWN, sqlite3_value_int64(values[2]));
    batch_finder_take(finder, &batch);
    if (finder->status)
        sqlite3_result_error_code(call, finder->status);
    else if (batch.id)
        sqlite3_result_int64(call, batch.id);
    if (!kept)
        sqlite3_set_auxdata(call, 0, finder, free_finder);
}

int batch_finder_lend(sqlite3 *db)
{
    return sqlite3_create_function(db, "batch_of", 3, SQLITE_UTF8, NULL, sql_batch_of, NULL, NULL);
}

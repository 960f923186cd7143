#include "session/record/rank_steps.h"

#include "base/text.h"
#include "session/rows.h"

static void write_step(struct writer *writer, struct source *source, const struct rank_step *step)
{
    source->has_steps = true;
    writer_put(writer,
               "INSERT INTO rank_step_rows VALUES (?1, ?2, ?3, ?4, ?5, NULL, ?6, ?7, ?8, ?9, ?10, "
               "?11, ?12) "
               "ON CONFLICT DO UPDATE SET host_end_ns = coalesce(?3, host_end_ns), "
               "device_start_ns = coalesce(?4, device_start_ns), "
               "device_end_ns = coalesce(?5, device_end_ns), "
               "engine_step = coalesce(?6, engine_step), is_graph = coalesce(?7, is_graph), "
               "padded_tokens = coalesce(?8, padded_tokens), is_dummy = max(?9, is_dummy), "
               "host_launched_ns = coalesce(?10, host_launched_ns), "
               "device_launched_ns = coalesce(?11, device_launched_ns), "
               "host_prepared_ns = coalesce(?12, host_prepared_ns)",
               INTEGER(source->row), INTEGER(step->host_start_ns), INTEGER(step->host_end_ns),
               INTEGER(step->device_start_ns), INTEGER(step->device_end_ns),
               INTEGER(step->engine_step), INTEGER(step->is_graph), INTEGER(step->padded_tokens),
               INTEGER(step->is_dummy), INTEGER(step->host_launched_ns),
               INTEGER(step->device_launched_ns), INTEGER(step->host_prepared_ns));
}

void rank_steps_add(struct writer *writer, struct batch_finder *finder, struct source *source,
                    const struct rank_step *step)
{
    if (source->has_steps && !source->reports_steps) { /* its spans were no steps after all */
        writer_put(writer, "DELETE FROM rank_step_rows WHERE process = ?", INTEGER(source->row));
        batch_finder_rewind(finder, source->row);
        source->tied_ns = -INT64_MAX;
    }
    source->reports_steps = true;
    write_step(writer, source, step);
}

void rank_steps_add_span(struct writer *writer, struct source *source, const char *name,
                         int64_t start_ns, int64_t end_ns)
{
    if (source->reports_steps)
        return;

    struct rank_step step = rank_step_at(start_ns);
    step.host_end_ns = end_ns;
    step.is_dummy = text_equal(name, "dummy_forward");
    if (step.is_dummy || text_equal(name, "forward"))
        write_step(writer, source, &step);
}

/* A batch ran as a graph if it did so on every rank. */
static void tie_step(struct writer *writer, int64_t process, int64_t start_ns,
                     const struct found_batch *batch, int64_t is_graph, int64_t padded_tokens)
{
    writer_put(writer,
               "UPDATE rank_step_rows SET batch = ? WHERE process = ? AND host_start_ns = ?",
               INTEGER(batch->id), INTEGER(process), INTEGER(start_ns));
    if (is_graph != UNKNOWN || padded_tokens != UNKNOWN)
        writer_put(writer,
                   "UPDATE batch_rows SET is_graph = coalesce(min(is_graph, ?1), is_graph, ?1), "
                   "padded_tokens = coalesce(max(padded_tokens, ?2), padded_tokens, ?2) "
                   "WHERE scheduler = ?3 AND step = ?4",
                   INTEGER(is_graph), INTEGER(padded_tokens), INTEGER(batch->scheduler),
                   INTEGER(batch->step));
}

int64_t rank_steps_tie(struct writer *writer, struct batch_finder *finder, int64_t process,
                       int64_t from_ns, int64_t patience_ns)
{
    if (!batch_finder_select(finder, process)) {
        writer_note_status(writer, batch_finder_status(finder));
        return from_ns;
    }

    struct found_batch previous = { 0 };
    sqlite3_stmt *row = writer_select(
        writer,
        "SELECT host_start_ns, host_end_ns, engine_step, is_graph, padded_tokens, is_dummy "
        "FROM rank_step_rows WHERE process = ? AND host_start_ns > ? ORDER BY host_start_ns",
        INTEGER(process), INTEGER(from_ns));

    while (writer_next(writer, row)) {
        int64_t start_ns = sqlite3_column_int64(row, 0), end_ns = row_time(row, 1);
        bool is_dummy = sqlite3_column_int(row, 5);
        struct found_batch batch = { 0 };

        batch_finder_take(finder, &previous);
        if (!is_dummy)
            batch = batch_finder_find(finder, row_time(row, 2), start_ns);
        if (batch.id)
            tie_step(writer, process, start_ns, &batch, row_time(row, 3), row_time(row, 4));
        if (end_ns != UNKNOWN && (batch.id || is_dummy || end_ns < patience_ns)) {
            batch_finder_take(finder, &batch);
            from_ns = start_ns;
        }
        previous = batch;
    }
    writer_note_status(writer, batch_finder_status(finder));
    return from_ns;
}

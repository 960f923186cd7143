/*
 * Spans, under their process and thread. They are read backwards, which puts parents first. One
 * that overlaps another without nesting moves to a further track of its thread.
 */
#include "output/flat_json.h"
#include "output/tracer.h"
#include "session/span_pack.h"

struct name {
    int64_t id;
    char *text;
};

struct thread {
    int64_t id, tid;
    char *name;
    const struct traced_process *process;
    struct thread_tracks tracks;
};

struct spans {
    struct tracer *tracer;
    VECTOR(struct name) names;
    VECTOR(struct thread) threads;
};

static void spans_clear(struct spans *spans)
{
    VECTOR_FOREACH (name, &spans->names)
        free(name->text);
    VECTOR_FOREACH (thread, &spans->threads) {
        free(thread->name);
        thread_tracks_clear(&thread->tracks);
    }
    vector_clear(&spans->names);
    vector_clear(&spans->threads);
}

static bool add_name(struct spans *spans, sqlite3_stmt *row)
{
    AUTO_FREE char *text = strdup(row_text(row, 1) ?: "");

    return text &&
           vector_push(&spans->names, (struct name){ sqlite3_column_int64(row, 0), TAKE(text) });
}

static bool add_thread(struct spans *spans, sqlite3_stmt *row)
{
    int64_t process_id = sqlite3_column_int64(row, 3);
    ptrdiff_t process = rows_find(&spans->tracer->processes, process_id);

    if (process < 0)
        return true;

    AUTO_FREE char *name = strdup(row_text(row, 2) ?: "thread");
    return name &&
           vector_push(&spans->threads,
                       (struct thread){ sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                                        TAKE(name), &spans->tracer->processes.items[process] });
}

static void write_attributes(struct tracer *tracer, const char *attributes)
{
    if (attributes && flat_json_is_valid(attributes)) {
        stream_put(tracer->stream, ",\"args\":");
        stream_put(tracer->stream, attributes);
    } else {
        tracer_text(tracer, "attributes", attributes);
    }
}

/* An open one has no duration. False without memory. */
static bool write_span(struct spans *spans, const struct span *span, bool is_open)
{
    ptrdiff_t index = rows_find(&spans->threads, span->thread);
    ptrdiff_t name = rows_find(&spans->names, span->name);

    if (index < 0)
        return true;

    struct tracer *tracer = spans->tracer;
    struct thread *thread = &spans->threads.items[index];
    struct range slice = { span->start_ns,
                           is_open ? thread->process->end_ns : span->start_ns + span->duration_ns };
    struct track track;

    if (!tracer_cut(tracer, &slice))
        return true;
    if (!tracer_nest(tracer, &thread->tracks, thread->process->pid, thread->tid, thread->name,
                     slice, &track))
        return false;
    tracer_slice(tracer, track, "span", name < 0 ? "(unnamed)" : spans->names.items[name].text,
                 slice);
    if (is_open)
        tracer_number(tracer, "unfinished", 1);
    else
        write_attributes(tracer, span->attributes);
    tracer_end(tracer);
    return true;
}

static bool write_open_span(struct spans *spans, sqlite3_stmt *row)
{
    struct span span = { sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                         time_or(row_time(row, 2), 0) };

    return write_span(spans, &span, true);
}

static int write_ended_span(void *context, const struct span *span)
{
    struct spans *spans = context;

    return write_span(spans, span, false) ? !stream_is_good(spans->tracer->stream) : -ENOMEM;
}

static const struct pass {
    bool (*take)(struct spans *spans, sqlite3_stmt *row); /* false without memory */
    const char *sql;
} passes[] = {
    { add_name, "SELECT id, name FROM names ORDER BY id" },
    { add_thread, "SELECT id, tid, name, process FROM threads ORDER BY id" },
    { write_open_span, "SELECT thread, name, start_ns FROM open_spans ORDER BY start_ns, rowid" },
};

static int run_pass(struct spans *spans, const struct pass *pass, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(spans->tracer->session, &row, pass->sql, error);

    while (r >= 0 && (r = tracer_step(spans->tracer, row, error)) > 0)
        if (!pass->take(spans, row))
            return error_no_memory(error);
    return r;
}

int trace_spans(struct tracer *tracer, struct error *error)
{
    CLEANUP(spans_clear) struct spans spans = { tracer };
    int r = 0;

    if (!tracer_has_layer(tracer, "spans"))
        return 0;
    for (size_t i = 0; r >= 0 && i < LENGTH(passes); i++)
        r = run_pass(&spans, &passes[i], error);
    return r < 0 ? r : spans_visit(tracer->session, PARENTS_FIRST, write_ended_span, &spans, error);
}

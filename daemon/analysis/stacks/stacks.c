#include "analysis/stacks/stacks.h"

#include <sys/param.h>

#include "base/text.h"

#define ENTRY_PARTS 1000 /* of a period: see stack_log in schema.sql */

const char *const thread_state_names[STATE_COUNT] = {
    [STATE_RUNNING] = "running", [STATE_GIL] = "gil",         [STATE_RUNNABLE] = "runnable",
    [STATE_BLOCKED] = "blocked", [STATE_UNKNOWN] = "unknown",
};

void stacks_free(struct stacks *stacks)
{
    if (!stacks)
        return;
    call_tree_clear(&stacks->tree);
    VECTOR_FOREACH (span, &stacks->spans)
        free(span->text);
    VECTOR_FOREACH (thread, &stacks->threads)
        free(thread->name);
    VECTOR_FOREACH (process, &stacks->processes)
        spool_clear(&process->samples);
    free(stacks->spans.items);
    free(stacks->kinds.items);
    free(stacks->threads.items);
    free(stacks->processes.items);
    free(stacks);
}

static bool add_span(void *context, sqlite3_stmt *row)
{
    struct stacks *stacks = context;
    AUTO_FREE char *text = row_copy_text(row, 1);

    return text && vector_push(&stacks->spans,
                               (struct span_name){ sqlite3_column_int64(row, 0), TAKE(text) });
}

static enum thread_state state_named(const char *name)
{
    enum thread_state state = 0;

    while (state < STATE_UNKNOWN && !text_equal(name, thread_state_names[state]))
        state++;
    return state;
}

static bool add_kind(void *context, sqlite3_stmt *row)
{
    struct stacks *stacks = context;
    int64_t call_id = sqlite3_column_int64(row, 1), span_id = sqlite3_column_int64(row, 3);
    ptrdiff_t call = rows_find(&stacks->tree.calls, call_id);
    ptrdiff_t span =
        sqlite3_column_type(row, 3) == SQLITE_NULL ? -1 : rows_find(&stacks->spans, span_id);

    return call < 0 ||
           vector_push(&stacks->kinds, (struct stack_kind){
                                           .id = sqlite3_column_int64(row, 0),
                                           .span = span < 0 ? NULL : stacks->spans.items[span].text,
                                           .call = (int32_t)call,
                                           .state = state_named(row_text(row, 2) ?: ""),
                                           .holds_gil = sqlite3_column_int(row, 4) });
}

static bool add_process(void *context, sqlite3_stmt *row)
{
    struct stacks *stacks = context;

    return vector_push(&stacks->processes,
                       (struct sampled_process){ sqlite3_column_int64(row, 0) });
}

static bool add_thread(void *context, sqlite3_stmt *row)
{
    struct stacks *stacks = context;
    int64_t process_id = sqlite3_column_int64(row, 3);
    ptrdiff_t process = rows_find(&stacks->processes, process_id);
    AUTO_FREE char *name = row_copy_text(row, 2);

    if (process < 0)
        return true;
    return name &&
           vector_push(&stacks->threads, (struct sampled_thread){ sqlite3_column_int64(row, 0),
                                                                  sqlite3_column_int64(row, 1),
                                                                  TAKE(name), (int32_t)process });
}

/* The next number of a JSON array of them, or negative at its end. Quicker than json_each(). */
static int64_t next_entry(const char **text)
{
    int64_t entry = 0;

    *text += strspn(*text, "[, ");
    if (**text < '0' || **text > '9')
        return -1;
    for (; **text >= '0' && **text <= '9'; ++*text)
        entry = MIN(entry, INT64_MAX / 100) * 10 + (**text - '0');
    return entry;
}

static bool add_samples(void *context, sqlite3_stmt *row)
{
    struct stacks *stacks = context;
    int64_t thread_id = sqlite3_column_int64(row, 0), start_ns = time_or(row_time(row, 1), 0);
    int64_t period_ns = clamp(sqlite3_column_int64(row, 2), 0, INT32_MAX), entry;
    ptrdiff_t thread = rows_find(&stacks->threads, thread_id);
    const char *entries = row_text(row, 3) ?: "";

    for (; (entry = next_entry(&entries)) >= 0; start_ns = time_clamp(start_ns + period_ns)) {
        ptrdiff_t kind = rows_find(&stacks->kinds, entry / ENTRY_PARTS);
        struct stack_sample sample = { start_ns + entry % ENTRY_PARTS * period_ns / ENTRY_PARTS,
                                       (int32_t)period_ns, (int32_t)kind, (int32_t)thread };

        if (thread < 0 || kind < 0) {
            stacks->unreadable_count++;
            continue;
        }

        stack_samples *samples =
            &stacks->processes.items[stacks->threads.items[thread].process].samples;
        if (!spool_push(samples, sample))
            return false;
        stacks->threads.items[thread].has_samples = true;
        stacks->sample_count++;
    }
    return true;
}

static int compare_samples(const void *a, const void *b)
{
    const struct stack_sample *x = a, *y = b;

    return ORDER(x->time_ns, y->time_ns) ?: ORDER(x->thread, y->thread);
}

// clang-format off
/* Each may refer to those above it. */
static const struct part {
    row_reader *add;
    const char *sql;
} parts[] = {
    { add_span, "SELECT id, " CALLS_TEXT("name") " FROM names "
                "WHERE id IN (SELECT span FROM stack_kinds) ORDER BY id" },
    { add_kind, "SELECT id, stack, state, span, holds_gil FROM stack_kinds "
                "ORDER BY id LIMIT " TEXT_OF(STACKS_KINDS_MAX) },
    { add_process, "SELECT id FROM processes ORDER BY id LIMIT " TEXT_OF(STACKS_THREADS_MAX) },
    { add_thread, "SELECT id, tid, " CALLS_TEXT("name") ", process FROM threads "
                  "ORDER BY id LIMIT " TEXT_OF(STACKS_THREADS_MAX) },
    { add_samples, "SELECT thread, start_ns, period_ns, entries FROM stack_log" },
};
// clang-format on

static int fill(struct stacks *stacks, struct session *session, struct error *error)
{
    int r = call_tree_load(&stacks->tree, session, error);

    for (size_t i = 0; r >= 0 && i < LENGTH(parts); i++)
        r = rows_read(session, parts[i].sql, parts[i].add, stacks, error);
    VECTOR_FOREACH (process, &stacks->processes)
        if (r >= 0 && !spool_sort(&process->samples, compare_samples))
            return error_no_memory(error);
    return r;
}

int stacks_load(struct stacks **ret, struct session *session, struct error *error)
{
    AUTO(stacks) stacks = calloc(1, sizeof(*stacks));
    int64_t has_samples;

    if (!stacks)
        return error_no_memory(error);

    int r = rows_integer(session, "SELECT 1 FROM stack_log", &has_samples, error);
    if (r >= 0 && has_samples)
        r = fill(stacks, session, error);
    if (r >= 0)
        *ret = TAKE(stacks);
    return r;
}

const stack_samples *stacks_of_process(const struct stacks *stacks, int64_t process_id)
{
    static const stack_samples none;
    ptrdiff_t index = rows_find(&stacks->processes, process_id);

    return index < 0 ? &none : &stacks->processes.items[index].samples;
}

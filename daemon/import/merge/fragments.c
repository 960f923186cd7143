/*
 * Where an instance's API server and its scheduler are on different nodes, each has a fragment of
 * the request: the front one its arrival and its end, the core one its steps. They become one row.
 */
#include "import/merge/stages.h"

// clang-format off
static const char find_sql[] =
    "CREATE TEMP TABLE fragments (core INTEGER PRIMARY KEY, front INTEGER UNIQUE);"
    "WITH own AS (SELECT id, node, instance, name, coalesce(arrived_ns, first_seen_ns) AS start_ns, "
    "    finished_ns, logged_steps = 0 AND preemptions = 0 AND scheduled_ns IS NULL "
    "    AND id NOT IN (SELECT request FROM batch_runs) AS is_bare "
    "  FROM request_rows WHERE instance IN "
    "    (SELECT instance FROM processes GROUP BY 1 HAVING min(id >> 32) < max(id >> 32))), "
    "pairs AS (SELECT *, lead(id) OVER w AS next, lead(node) OVER w AS next_node, "
    "    lead(is_bare) OVER w AS is_next_bare, lead(start_ns) OVER w AS next_start_ns "
    "  FROM own WINDOW w AS (PARTITION BY instance, name ORDER BY start_ns)) "
    "INSERT OR IGNORE INTO fragments SELECT iif(is_bare, next, id), iif(is_bare, id, next) "
    "FROM pairs WHERE node != next_node AND (is_bare OR is_next_bare) "
    "AND (next_start_ns <= coalesce(finished_ns, next_start_ns) "
    "  OR EXISTS (SELECT 1 FROM nodes WHERE bound_ns IS NULL))";

/* The core's first event is its first scheduling, unless it knew of the arrival. */
static const char fuse_sql[] =
    "UPDATE request_rows AS c SET arrived_ns = coalesce(f.arrived_ns, c.arrived_ns), "
    "  submitted_ns = coalesce(f.submitted_ns, c.submitted_ns), "
    "  first_seen_ns = min(f.first_seen_ns, c.first_seen_ns), "
    "  scheduled_ns = coalesce(c.scheduled_ns, iif(f.arrived_ns >= n.start_ns "
    "    AND c.arrived_ns IS NULL AND c.logged_steps > 0, c.first_seen_ns, NULL)), "
    "  first_token_ns = iif(f.arrived_ns >= n.start_ns OR c.outcome != 'partial' "
    "    OR c.scheduled_ns IS NOT NULL, c.first_token_ns, NULL), "
    "  finished_ns = coalesce(f.finished_ns, c.finished_ns), "
    "  finish_reason = coalesce(f.finish_reason, c.finish_reason), "
    "  caller_id = coalesce(f.caller_id, c.caller_id), "
    "  input_tokens = coalesce(c.input_tokens, f.input_tokens), "
    "  output_tokens = coalesce(nullif(f.output_tokens, 0), c.output_tokens), "
    "  outcome = CASE WHEN NOT coalesce(f.arrived_ns >= n.start_ns, c.outcome != 'partial') "
    "    OR coalesce(f.finished_ns, c.finished_ns) IS NULL OR f.finished_ns > n.end_ns THEN 'partial' "
    "    WHEN coalesce(f.finish_reason, c.finish_reason) = 'abort' THEN 'aborted' "
    "    WHEN coalesce(f.finish_reason, c.finish_reason) = 'error' THEN 'failed' "
    "    ELSE 'finished' END "
    "FROM fragments, request_rows f, nodes n WHERE c.id = core AND f.id = front AND n.id = c.node;"
    "DELETE FROM request_rows WHERE id IN (SELECT front FROM fragments)";
// clang-format on

/* A node that did not see the arrival could not know that the first token it saw was the first. */
static void restore_first_tokens(struct merger *merger)
{
    sqlite3_stmt *core = writer_query(merger->writer, "SELECT core FROM fragments", NULL, 0);

    while (writer_next(merger->writer, core)) {
        int64_t id = sqlite3_column_int64(core, 0);

        writer_put(merger->writer,
                   "UPDATE request_rows SET first_token_ns = coalesce(first_token_ns, ?) "
                   "WHERE id = ?",
                   INTEGER(merger->first_token_ns.items[id]), INTEGER(id));
    }
}

void fragments_fuse(struct merger *merger)
{
    writer_execute(merger->writer, find_sql);
    restore_first_tokens(merger);
    writer_execute(merger->writer, fuse_sql);
}

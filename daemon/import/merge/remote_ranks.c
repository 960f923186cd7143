/* A node that has only workers saw their steps, but not the batches that those computed. */
#include "import/merge/stages.h"
#include "session/record/rank_steps.h"

/* MSPTI's operators know their step by its place among their rank's. */
static const char tie_kernels[] =
    "CREATE TEMP TABLE late_batches (profile, step, batch, PRIMARY KEY (profile, step));"
    "INSERT INTO late_batches SELECT * FROM (SELECT p.id, row_number() OVER "
    "  (PARTITION BY p.id ORDER BY host_start_ns), batch FROM profiles p JOIN rank_step_rows USING "
    "  (process) WHERE format = 'mspti' AND p.id NOT IN "
    "  (SELECT profile FROM step_rows WHERE batch NOT NULL)) WHERE batch NOT NULL;"
    "INSERT INTO step_rows SELECT profile, NULL, l.batch, start_ns, computing_ns, "
    "communication_ns, "
    "  overlapped_ns, free_ns, bubble_ns, preparing_ns FROM step_rows JOIN late_batches l "
    "  USING (profile, step);"
    "UPDATE collective_rows AS c SET batch = (SELECT batch FROM late_batches WHERE "
    "  profile = c.profile AND step = c.step) WHERE profile IN (SELECT profile FROM late_batches);"
    "UPDATE operator_rows AS o SET batch = (SELECT l.batch FROM operator_kinds k, late_batches l "
    "  WHERE k.id = o.kind AND l.profile = k.profile AND l.step = o.step) WHERE kind IN "
    "  (SELECT id FROM operator_kinds WHERE profile IN (SELECT profile FROM late_batches))";

void remote_ranks_tie(struct merger *merger)
{
    struct writer *writer = merger->writer;
    AUTO(batch_finder) finder = batch_finder_new(writer_database(writer));
    sqlite3_stmt *process =
        writer_query(writer,
                     "SELECT id FROM processes p WHERE NOT EXISTS (SELECT 1 FROM rank_step_rows "
                     "WHERE process = p.id AND batch NOT NULL) ORDER BY id",
                     NULL, 0);

    if (!finder)
        writer_fail_for_memory(writer);
    while (writer_next(writer, process))
        rank_steps_tie(writer, finder, sqlite3_column_int64(process, 0), -INT64_MAX, INT64_MAX);
    writer_execute(writer, tie_kernels);
}

/* A node that has only workers saw their steps, but not the batches that those computed. */
#include "import/merge/stages.h"
#include "session/record/rank_steps.h"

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
}

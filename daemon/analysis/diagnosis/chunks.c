#include "analysis/diagnosis/stages.h"

/* A file may claim any number of steps in one row. */
#define CHUNKS_MAX (1 << 22)

struct chunk_reader {
    const struct deployment *deployment;
    size_t count;
};

static bool add_run(void *context, sqlite3_stmt *row)
{
    struct chunk_reader *reader = context;
    struct request_timeline *timeline = deployment_timeline_in(
        reader->deployment, sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1));
    struct replica *replica = timeline ? timeline->replica : NULL;

    if (!replica || !replica->has_steps || replica->scheduler != sqlite3_column_int64(row, 1))
        return true;

    int64_t step = (int64_t)row_count(row, 2) - replica->steps.items[0].batch->step;
    int64_t stride = MAX(row_count(row, 3), 1), steps = row_count(row, 4);

    for (; steps > 0 && reader->count < CHUNKS_MAX; steps--, step += stride, reader->count++) {
        if (step < 0 || step >= (int64_t)replica->steps.count - 1)
            break;
        if (!vector_push(&replica->chunks,
                         (struct chunk){ timeline, step, MAX(row_count(row, 5), 0) }))
            return false;
    }
    return true;
}

static bool add_preemption(void *context, sqlite3_stmt *row)
{
    const struct request_timeline *timeline =
        deployment_timeline(context, sqlite3_column_int64(row, 0));

    if (timeline && timeline->prefill && row_time(row, 1) < timeline->life.prefill_ns)
        timeline = timeline->prefill;
    if (!timeline || !timeline->replica)
        return true;

    int64_t time_ns = clamp(row_time(row, 1), timeline->life.prefill_ns, timeline->life.end_ns);
    return vector_push(&timeline->replica->preemptions,
                       (struct preemption){ timeline, time_ns, time_ns });
}

static int compare_by_timeline(const void *a, const void *b)
{
    const struct chunk *left = a, *right = b;

    return ORDER(left->timeline, right->timeline) ?: ORDER(left->step, right->step);
}

static int compare_by_step(const void *a, const void *b)
{
    const struct chunk *left = a, *right = b;

    return ORDER(left->step, right->step) ?: ORDER(left->timeline, right->timeline);
}

/*
 * A preemption ends with the last chunk before the request's next one. With no chunk, it ends with
 * the request if no token followed; otherwise the cache was swapped, for a time that is unknown.
 */
static void end_preemptions(struct replica *replica)
{
    const struct chunk *chunk = replica->chunks.items, *end = chunk + replica->chunks.count;

    VECTOR_FOREACH (preemption, &replica->preemptions) {
        const struct request_timeline *timeline = preemption->timeline;
        bool has_next = preemption + 1 < replica->preemptions.items + replica->preemptions.count &&
                        preemption[1].timeline == timeline;
        int64_t limit_ns = has_next ? preemption[1].start_ns : timeline->life.end_ns;

        for (; chunk < end && chunk->timeline <= timeline; chunk++) {
            const struct step *step = &replica->steps.items[chunk->step];

            if (chunk->timeline == timeline && step->batch->start_ns >= limit_ns)
                break;
            if (chunk->timeline == timeline && step->batch->start_ns >= preemption->start_ns) {
                preemption->end_ns = MIN(step->end_ns, limit_ns);
                preemption->recomputed_tokens += chunk->tokens;
            }
        }
        if (preemption->recomputed_tokens == 0 &&
            timeline->request->last_token_ns <= preemption->start_ns)
            preemption->end_ns = limit_ns;
    }
}

int chunks_load(struct deployment *deployment, struct error *error)
{
    int r = deployment_read(deployment,
                            "SELECT request, scheduler, first_step, stride, steps, tokens "
                            "FROM batch_runs WHERE is_prefill",
                            add_run, &(struct chunk_reader){ deployment }, error);

    if (r >= 0)
        r = deployment_read(deployment,
                            "SELECT request, time_ns FROM preemption_rows ORDER BY 1, 2",
                            add_preemption, deployment, error);
    VECTOR_FOREACH (replica, &deployment->replicas) {
        if (!vector_reserve(&replica->chunks, 1)) /* so that it can be walked with pointers */
            return error_no_memory(error);
        if (replica->preemptions.count > 0) {
            vector_sort(&replica->chunks, compare_by_timeline);
            end_preemptions(replica);
        }
        vector_sort(&replica->chunks, compare_by_step);
    }
    return r;
}

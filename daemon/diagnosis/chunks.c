#include "diagnosis/stages.h"

/* A file may claim any number of steps in one row. */
#define CHUNKS_MAX (1 << 22)

struct chunk_reader {
    const struct scene *scene;
    size_t count;
};

static bool add_run(void *context, sqlite3_stmt *row)
{
    struct chunk_reader *reader = context;
    struct stay *stay =
        scene_stay_in(reader->scene, sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1));
    struct replica *replica = stay ? stay->replica : NULL;

    if (!replica || !replica->has_steps || replica->scheduler != sqlite3_column_int64(row, 1))
        return true;

    int64_t slot = (int64_t)row_count(row, 2) - replica->slots.items[0].batch->step;
    int64_t stride = MAX(row_count(row, 3), 1), steps = row_count(row, 4);

    for (; steps > 0 && reader->count < CHUNKS_MAX; steps--, slot += stride, reader->count++) {
        if (slot < 0 || slot >= (int64_t)replica->slots.count - 1)
            break;
        if (!vector_push(&replica->chunks, (struct chunk){ stay, slot, MAX(row_count(row, 5), 0) }))
            return false;
    }
    return true;
}

static bool add_eviction(void *context, sqlite3_stmt *row)
{
    const struct stay *stay = scene_stay(context, sqlite3_column_int64(row, 0));

    if (stay && stay->prefill && row_time(row, 1) < stay->life.prefill_ns)
        stay = stay->prefill;
    if (!stay || !stay->replica)
        return true;

    int64_t time_ns = clamp(row_time(row, 1), stay->life.prefill_ns, stay->life.end_ns);
    return vector_push(&stay->replica->evictions, (struct eviction){ stay, time_ns, time_ns });
}

static int compare_by_stay(const void *a, const void *b)
{
    const struct chunk *left = a, *right = b;

    return ORDER(left->stay, right->stay) ?: ORDER(left->slot, right->slot);
}

static int compare_by_slot(const void *a, const void *b)
{
    const struct chunk *left = a, *right = b;

    return ORDER(left->slot, right->slot) ?: ORDER(left->stay, right->stay);
}

/*
 * An eviction ends with the last chunk before the request's next one. With no chunk, it ends with
 * the request if no token followed; otherwise the cache was swapped, for a time that is unknown.
 */
static void end_evictions(struct replica *replica)
{
    const struct chunk *chunk = replica->chunks.items, *end = chunk + replica->chunks.count;

    VECTOR_FOREACH (eviction, &replica->evictions) {
        const struct stay *stay = eviction->stay;
        bool has_next = eviction + 1 < replica->evictions.items + replica->evictions.count &&
                        eviction[1].stay == stay;
        int64_t limit_ns = has_next ? eviction[1].start_ns : stay->life.end_ns;

        for (; chunk < end && chunk->stay <= stay; chunk++) {
            const struct slot *slot = &replica->slots.items[chunk->slot];

            if (chunk->stay == stay && slot->batch->start_ns >= limit_ns)
                break;
            if (chunk->stay == stay && slot->batch->start_ns >= eviction->start_ns) {
                eviction->end_ns = MIN(slot->end_ns, limit_ns);
                eviction->recomputed_tokens += chunk->tokens;
            }
        }
        if (eviction->recomputed_tokens == 0 && stay->request->last_token_ns <= eviction->start_ns)
            eviction->end_ns = limit_ns;
    }
}

int chunks_load(struct scene *scene, struct error *error)
{
    int r = scene_read(scene,
                       "SELECT request, scheduler, first_step, stride, steps, tokens "
                       "FROM batch_runs WHERE is_prefill",
                       add_run, &(struct chunk_reader){ scene }, error);

    if (r >= 0)
        r = scene_read(scene, "SELECT request, time_ns FROM preemption_rows ORDER BY 1, 2",
                       add_eviction, scene, error);
    VECTOR_FOREACH (replica, &scene->replicas) {
        if (!vector_reserve(&replica->chunks, 1)) /* so that it can be walked with pointers */
            return error_no_memory(error);
        if (replica->evictions.count > 0) {
            vector_sort(&replica->chunks, compare_by_stay);
            end_evictions(replica);
        }
        vector_sort(&replica->chunks, compare_by_slot);
    }
    return r;
}

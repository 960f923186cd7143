#include <string.h>

#include "diagnosis/stages.h"
#include "proto/hash.h"

void scene_free(struct scene *scene)
{
    if (!scene)
        return;
    VECTOR_FOREACH (actor, &scene->actors)
        for (enum activity activity = 0; activity < ACTIVITY_COUNT; activity++)
            free(actor->spans[activity].items);
    VECTOR_FOREACH (replica, &scene->replicas) {
        json_decref(replica->settings);
        free(replica->actors.items);
        free(replica->slots.items);
        free(replica->stays.items);
        free(replica->chunks.items);
        free(replica->evictions.items);
    }
    free(scene->actors.items);
    free(scene->replicas.items);
    free(scene->devices.items);
    free(scene->legs.items);
    free(scene->stays);
    free(scene);
}

static void tally_decodes(struct replica *replica)
{
    VECTOR_FOREACH (slot, &replica->slots)
        if (slot_only_decodes(slot) && slot->batch->end_ns != TIME_UNKNOWN) {
            double size = fmin(4 * log2(MAX(slot->batch->decode_size, 1)), SIZE_CLASSES - 1);

            tally_add(&replica->decodes[(size_t)size], (double)slot_unpaused_ns(slot));
        }
}

static int build(struct scene *scene, struct error *error)
{
    int r = actors_load(scene, error);

    if (r >= 0)
        r = stays_load(scene, error);
    if (r >= 0)
        r = activities_load(scene, error);
    VECTOR_FOREACH (replica, &scene->replicas)
        if (r >= 0 && !(slots_lay_out(scene, replica) && losses_book(replica)))
            return error_no_memory(error);
    VECTOR_FOREACH (replica, &scene->replicas)
        if (replica->node)
            tally_decodes(replica);
    return r < 0 ? r : chunks_load(scene, error);
}

int scene_new(struct scene **ret, struct session *session, const struct workload *workload,
              struct error *error)
{
    AUTO(scene) scene = calloc(1, sizeof(*scene));

    if (!scene)
        return error_no_memory(error);
    *scene = (struct scene){ session, workload };

    int r = build(scene, error);
    if (r < 0)
        return r;

    *ret = TAKE(scene);
    return 0;
}

int scene_read(const struct scene *scene, const char *sql, row_reader *add, void *context,
               struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(scene->session, &row, sql, error);

    while (r >= 0 && (r = session_step(scene->session, row, error)) > 0)
        if (!add(context, row))
            return error_no_memory(error);
    return r;
}

struct stay *scene_stay(const struct scene *scene, int64_t request)
{
    ptrdiff_t index = rows_find(&scene->workload->requests, request);

    return index < 0 ? NULL : &scene->stays[index];
}

struct stay *scene_stay_in(const struct scene *scene, int64_t request, int64_t scheduler)
{
    struct stay *stay = scene_stay(scene, request);
    const struct replica *replica = stay && stay->prefill ? scene_replica(scene, scheduler) : NULL;

    return replica && replica->instance == stay->prefill->request->instance ? stay->prefill : stay;
}

struct replica *scene_replica(const struct scene *scene, int64_t scheduler)
{
    VECTOR_FOREACH (replica, &scene->replicas)
        if (replica->scheduler == scheduler && scheduler > 0)
            return replica;
    return NULL;
}

json_t *scene_request_name(const struct scene *scene, const struct stay *stay)
{
    json_auto_t *pairs = NULL;
    struct error ignored; /* the row has been read once already */

    rows_pairs(scene->session, "SELECT 'id', CAST(name AS TEXT) FROM request_rows WHERE id = ?1",
               stay->request->id, &pairs, &ignored);
    return json_incref(json_object_get(pairs, "id"));
}

uint64_t name_hash(int64_t instance_id, const char *name)
{
    return hash_bytes(instance_id, name, strlen(name));
}

uint32_t replica_slot_at(const struct replica *replica, int64_t time_ns)
{
    return vector_count_before(&replica->slots, slot, slot->end_ns <= time_ns);
}

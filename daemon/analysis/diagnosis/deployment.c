#include <string.h>

#include "analysis/diagnosis/stages.h"
#include "proto/hash.h"

void deployment_free(struct deployment *deployment)
{
    if (!deployment)
        return;
    VECTOR_FOREACH (process, &deployment->processes)
        for (enum activity activity = 0; activity < ACTIVITY_COUNT; activity++)
            free(process->spans[activity].items);
    VECTOR_FOREACH (replica, &deployment->replicas) {
        json_decref(replica->settings);
        free(replica->processes.items);
        free(replica->steps.items);
        free(replica->timelines.items);
        free(replica->chunks.items);
        free(replica->preemptions.items);
    }
    free(deployment->processes.items);
    free(deployment->replicas.items);
    free(deployment->devices.items);
    free(deployment->legs.items);
    free(deployment->timelines);
    free(deployment);
}

static void tally_decodes(struct replica *replica)
{
    VECTOR_FOREACH (step, &replica->steps)
        if (step_only_decodes(step) && step->batch->end_ns != TIME_UNKNOWN) {
            double size = fmin(4 * log2(MAX(step->batch->decode_size, 1)), SIZE_CLASSES - 1);

            tally_add(&replica->decodes[(size_t)size], (double)step_unpaused_ns(step));
        }
}

static int build(struct deployment *deployment, struct error *error)
{
    int r = processes_load(deployment, error);

    if (r >= 0)
        r = timelines_load(deployment, error);
    if (r >= 0)
        r = spans_load(deployment, error);
    VECTOR_FOREACH (replica, &deployment->replicas)
        if (r >= 0 && !(steps_lay_out(deployment, replica) && losses_book(replica)))
            return error_no_memory(error);
    VECTOR_FOREACH (replica, &deployment->replicas)
        if (replica->node)
            tally_decodes(replica);
    return r < 0 ? r : chunks_load(deployment, error);
}

int deployment_new(struct deployment **ret, struct session *session,
                   const struct workload *workload, struct error *error)
{
    AUTO(deployment) deployment = calloc(1, sizeof(*deployment));

    if (!deployment)
        return error_no_memory(error);
    *deployment = (struct deployment){ session, workload };

    int r = build(deployment, error);
    if (r < 0)
        return r;

    *ret = TAKE(deployment);
    return 0;
}

int deployment_read(const struct deployment *deployment, const char *sql, row_reader *add,
                    void *context, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(deployment->session, &row, sql, error);

    while (r >= 0 && (r = session_step(deployment->session, row, error)) > 0)
        if (!add(context, row))
            return error_no_memory(error);
    return r;
}

struct request_timeline *deployment_timeline(const struct deployment *deployment, int64_t request)
{
    ptrdiff_t index = rows_find(&deployment->workload->requests, request);

    return index < 0 ? NULL : &deployment->timelines[index];
}

struct request_timeline *deployment_timeline_in(const struct deployment *deployment,
                                                int64_t request, int64_t scheduler)
{
    struct request_timeline *timeline = deployment_timeline(deployment, request);
    const struct replica *replica =
        timeline && timeline->prefill ? deployment_replica(deployment, scheduler) : NULL;

    return replica && replica->instance == timeline->prefill->request->instance ? timeline->prefill
                                                                                : timeline;
}

struct replica *deployment_replica(const struct deployment *deployment, int64_t scheduler)
{
    VECTOR_FOREACH (replica, &deployment->replicas)
        if (replica->scheduler == scheduler && scheduler > 0)
            return replica;
    return NULL;
}

json_t *deployment_request_name(const struct deployment *deployment,
                                const struct request_timeline *timeline)
{
    json_auto_t *pairs = NULL;
    struct error ignored; /* the row has been read once already */

    rows_pairs(deployment->session,
               "SELECT 'id', CAST(name AS TEXT) FROM request_rows WHERE id = ?1",
               timeline->request->id, &pairs, &ignored);
    return json_incref(json_object_get(pairs, "id"));
}

uint64_t name_hash(int64_t instance_id, const char *name)
{
    return hash_bytes(instance_id, name, strlen(name));
}

uint32_t replica_step_at(const struct replica *replica, int64_t time_ns)
{
    return vector_count_before(&replica->steps, step, step->end_ns <= time_ns);
}

#include "analysis/diagnosis/stages.h"
#include "analysis/side_task.h"
#include "analysis/stacks/stacks.h"

void deployment_free(struct deployment *deployment)
{
    if (!deployment)
        return;
    VECTOR_FOREACH (process, &deployment->processes) {
        for (enum activity activity = 0; activity < ACTIVITY_COUNT; activity++)
            spool_clear(&process->spans[activity]);
        spool_clear(&process->turns);
    }
    VECTOR_FOREACH (replica, &deployment->replicas) {
        json_decref(replica->settings);
        free(replica->processes.items);
        free(replica->steps.items);
        free(replica->batches.items);
        free(replica->step_cost);
        spool_clear(&replica->timelines);
        spool_clear(&replica->chunks);
        spool_clear(&replica->preempted_chunks);
        spool_clear(&replica->preemptions);
        spool_clear(&replica->request_steps);
        spool_clear(&replica->loads);
    }
    stacks_free(deployment->stacks);
    free(deployment->processes.items);
    free(deployment->replicas.items);
    free(deployment->devices.items);
    spool_clear(&deployment->handovers);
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

int deployment_new(struct deployment **ret, struct session *session,
                   const struct workload *workload, struct error *error)
{
    AUTO(deployment) deployment = calloc(1, sizeof(*deployment));

    if (!deployment)
        return error_no_memory(error);
    *deployment = (struct deployment){ session, workload };

    int r = processes_load(deployment, error);
    if (r < 0)
        return r;

    CLEANUP(side_task_clear) struct side_task turns;
    side_task_begin(&turns, session, turns_load, deployment);
    r = spans_load(deployment, error);
    if (r >= 0)
        r = stacks_load(&deployment->stacks, session, error);
    if (r >= 0)
        r = side_task_finish(&turns, error);
    if (r < 0)
        return r;

    *ret = TAKE(deployment);
    return 0;
}

/* The replica takes over the arrays of the one before it, whose pages are mapped already. */
static bool lay_out(struct deployment *deployment, struct replica *replica)
{
    struct replica *before = deployment->loaded ?: replica;
    __auto_type batches = before->batches;
    __auto_type steps = before->steps;

    spool_clear(&before->request_steps);
    free(TAKE(before->step_cost));
    before->batches = (__typeof__(batches)){ 0 };
    before->steps = (__typeof__(steps)){ 0 };
    batches.count = steps.count = 0;
    replica->batches = batches;
    replica->steps = steps;
    deployment->loaded = replica;
    return steps_lay_out(deployment, replica);
}

bool deployment_load_steps(struct deployment *deployment, struct replica *replica)
{
    if (deployment->loaded == replica)
        return true;
    if (!lay_out(deployment, replica) || !preemptions_end(replica) || !losses_book(replica))
        return false;
    python_bursts_unbook(deployment, replica);
    holds_find(replica);
    return !replica->has_steps || (ranks_book(replica) && stack_losses_book(deployment, replica) &&
                                   baseline_measure(replica));
}

static bool note_loads(struct replica *replica)
{
    VECTOR_FOREACH (step, &replica->steps)
        if (!spool_push(&replica->loads, (struct step_load){ step->from_ns, step->end_ns,
                                                             step->running, step->waiting }))
            return false;
    return true;
}

/* Backwards, so that the first replica is left loaded. The others need only a part of the work. */
bool deployment_survey(struct deployment *deployment)
{
    for (size_t i = deployment->replicas.count; i-- > 0;) {
        struct replica *replica = &deployment->replicas.items[i];
        bool has_sibling = deployment_has_sibling(deployment, replica);

        if (i > 0 && !has_sibling && !replica->node)
            continue;
        if (i == 0 ? !deployment_load_steps(deployment, replica)
                   : !lay_out(deployment, replica) || (replica->node && !losses_book(replica)))
            return false;
        if (has_sibling && !note_loads(replica))
            return false;
        if (replica->node)
            tally_decodes(replica);
    }
    return true;
}

bool deployment_has_sibling(const struct deployment *deployment, const struct replica *replica)
{
    VECTOR_FOREACH (other, &deployment->replicas)
        if (other != replica && replica_is_sibling(other, replica))
            return true;
    return false;
}

int deployment_read(const struct deployment *deployment, const char *sql, row_reader *add,
                    void *context, struct error *error)
{
    return rows_read(deployment->session, sql, add, context, error);
}

json_t *deployment_request_name(const struct deployment *deployment, request_key request)
{
    struct spool_cursor requests = spool_open(&deployment->workload->requests);
    const struct request *whole = spool_at(&requests, request / 2);
    json_auto_t *pairs = NULL;
    struct error ignored; /* the row has been read once already */

    rows_pairs(deployment->session,
               "SELECT 'id', CAST(name AS TEXT) FROM request_rows WHERE id = ?1", whole->id, &pairs,
               &ignored);
    return json_incref(json_object_get(pairs, "id"));
}

uint32_t replica_step_at(const struct replica *replica, int64_t time_ns)
{
    return vector_count_before(&replica->steps, step, step->end_ns <= time_ns);
}

uint32_t replica_step_near(const struct replica *replica, int64_t time_ns, uint32_t *near)
{
    const struct step *steps = replica->steps.items;
    size_t first = *near > 0 && steps[*near - 1].end_ns <= time_ns ? *near : 0, count = 1;

    for (; first + count <= replica->steps.count && steps[first + count - 1].end_ns <= time_ns;
         count *= 2)
        first += count;

    VECTOR(const struct step) rest = { steps + first, MIN(count, replica->steps.count - first) };
    return *near = first + vector_count_before(&rest, step, step->end_ns <= time_ns);
}

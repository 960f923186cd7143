#include "analysis/diagnosis/stages.h"

static bool add_details(void *context, sqlite3_stmt *row)
{
    struct request_timeline *timeline = deployment_timeline(context, sqlite3_column_int64(row, 0));

    if (timeline) {
        timeline->name_hash = name_hash(timeline->request->instance_id, row_text(row, 1) ?: "");
        timeline->remote_kv_ns = row_time(row, 2);
    }
    return true;
}

static bool add_leg(void *context, sqlite3_stmt *row)
{
    struct deployment *deployment = context;
    struct request leg = request_read(row);

    leg.instance = (int16_t)rows_find(&deployment->workload->instances, leg.instance_id);
    return vector_push(&deployment->legs, leg);
}

static bool name_prefill(void *context, sqlite3_stmt *row)
{
    const struct request_timeline *timeline =
        deployment_timeline(context, sqlite3_column_int64(row, 0));

    if (timeline && timeline->prefill)
        timeline->prefill->name_hash =
            name_hash(timeline->prefill->request->instance_id, row_text(row, 1) ?: "");
    return true;
}

static struct request_timeline new_timeline(const struct deployment *deployment,
                                            const struct request *request,
                                            const struct request *whole)
{
    struct life life = request_life(request, deployment_end_ns(deployment, request->node));

    struct request_timeline timeline = {
        request, life, life.start_ns, life.start_ns, TIME_UNKNOWN, .whole = whole,
    };

    return timeline;
}

static bool add_timelines(struct deployment *deployment)
{
    const struct request *legs = deployment->legs.items;

    deployment->timelines =
        calloc(deployment->workload->requests.count + deployment->legs.count / 2 + 1,
               sizeof(struct request_timeline));
    if (!deployment->timelines)
        return false;
    VECTOR_FOREACH (request, &deployment->workload->requests)
        deployment->timelines[deployment->timeline_count++] =
            new_timeline(deployment, request, request);
    for (size_t i = 0; i + 1 < deployment->legs.count; i += 2) {
        struct request_timeline *timeline =
            legs[i].id == legs[i + 1].id ? deployment_timeline(deployment, legs[i].id) : NULL;

        if (!timeline)
            continue;
        *timeline = new_timeline(deployment, &legs[i], timeline->whole);
        timeline->prefill = &deployment->timelines[deployment->timeline_count++];
        *timeline->prefill = new_timeline(deployment, &legs[i + 1], timeline->whole);
    }
    return true;
}

static bool add_scheduler(void *context, sqlite3_stmt *row)
{
    struct request_timeline *timeline =
        deployment_timeline_in(context, sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1));

    if (timeline && !timeline->replica)
        timeline->replica = deployment_replica(context, sqlite3_column_int64(row, 1));
    return true;
}

static bool has_siblings(const struct deployment *deployment)
{
    VECTOR_FOREACH (replica, &deployment->replicas)
        for (const struct replica *other = deployment->replicas.items; other < replica; other++)
            if (replica_is_sibling(replica, other))
                return true;
    return false;
}

/* A request that was in no batch is taken to wait where the queue was longest at the end. */
static void choose_defaults(const struct deployment *deployment, struct replica **defaults)
{
    const struct batch *batches = deployment->workload->batches.items;
    size_t count = deployment->workload->batches.count;
    int32_t longest[WORKLOAD_INSTANCES_MAX] = { 0 };

    VECTOR_FOREACH (replica, &deployment->replicas)
        if (replica->instance >= 0 && !defaults[replica->instance])
            defaults[replica->instance] = replica;
    for (size_t i = 0; i < count; i++) {
        bool is_last = i + 1 == count || batches[i + 1].scheduler != batches[i].scheduler;
        struct replica *replica =
            is_last ? deployment_replica(deployment, batches[i].scheduler) : NULL;

        if (replica && replica->instance >= 0 && batches[i].waiting > longest[replica->instance]) {
            longest[replica->instance] = batches[i].waiting;
            defaults[replica->instance] = replica;
        }
    }
}

static int compare_starts(const void *a, const void *b)
{
    const struct request_timeline *left = *(struct request_timeline *const *)a,
                                  *right = *(struct request_timeline *const *)b;

    return ORDER(left->life.start_ns, right->life.start_ns) ?: ORDER(left, right);
}

static bool hand_out(struct deployment *deployment)
{
    struct replica *defaults[WORKLOAD_INSTANCES_MAX] = { 0 };

    choose_defaults(deployment, defaults);
    for (size_t i = 0; i < deployment->timeline_count; i++) {
        struct request_timeline *timeline = &deployment->timelines[i];

        if (!timeline->replica && timeline->request->instance >= 0)
            timeline->replica = defaults[timeline->request->instance];
        if (timeline->replica && !vector_push(&timeline->replica->timelines, timeline))
            return false;
    }
    VECTOR_FOREACH (replica, &deployment->replicas)
        vector_sort(&replica->timelines, compare_starts);
    return true;
}

int timelines_load(struct deployment *deployment, struct error *error)
{
    int r = deployment_read(deployment,
                            "SELECT " REQUEST_COLUMNS " FROM leg_rows r ORDER BY id, is_prefill",
                            add_leg, deployment, error);

    if (r >= 0 && !add_timelines(deployment))
        return error_no_memory(error);
    if (r >= 0)
        r = deployment_read(deployment, "SELECT id, name, remote_kv_ns FROM request_rows",
                            add_details, deployment, error);
    if (r >= 0)
        r = deployment_read(deployment, "SELECT id, name FROM leg_rows WHERE is_prefill",
                            name_prefill, deployment, error);
    if (r >= 0 && has_siblings(deployment))
        r = deployment_read(deployment, "SELECT request, scheduler FROM batch_runs", add_scheduler,
                            deployment, error);
    return r < 0 || hand_out(deployment) ? r : error_no_memory(error);
}

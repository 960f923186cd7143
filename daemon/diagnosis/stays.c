#include "diagnosis/stages.h"

static bool add_details(void *context, sqlite3_stmt *row)
{
    struct stay *stay = scene_stay(context, sqlite3_column_int64(row, 0));

    if (stay) {
        stay->name_hash = name_hash(stay->request->instance_id, row_text(row, 1) ?: "");
        stay->remote_kv_ns = row_time(row, 2);
    }
    return true;
}

static bool add_scheduler(void *context, sqlite3_stmt *row)
{
    struct stay *stay = scene_stay(context, sqlite3_column_int64(row, 0));

    if (stay && !stay->replica)
        stay->replica = scene_replica(context, sqlite3_column_int64(row, 1));
    return true;
}

static bool has_siblings(const struct scene *scene)
{
    VECTOR_FOREACH (replica, &scene->replicas)
        for (const struct replica *other = scene->replicas.items; other < replica; other++)
            if (replica_is_sibling(replica, other))
                return true;
    return false;
}

/* A request that was in no batch is taken to wait where the queue was longest at the end. */
static void choose_defaults(const struct scene *scene, struct replica **defaults)
{
    const struct batch *batches = scene->workload->batches.items;
    size_t count = scene->workload->batches.count;
    int32_t longest[WORKLOAD_INSTANCES_MAX] = { 0 };

    VECTOR_FOREACH (replica, &scene->replicas)
        if (replica->instance >= 0 && !defaults[replica->instance])
            defaults[replica->instance] = replica;
    for (size_t i = 0; i < count; i++) {
        bool is_last = i + 1 == count || batches[i + 1].scheduler != batches[i].scheduler;
        struct replica *replica = is_last ? scene_replica(scene, batches[i].scheduler) : NULL;

        if (replica && replica->instance >= 0 && batches[i].waiting > longest[replica->instance]) {
            longest[replica->instance] = batches[i].waiting;
            defaults[replica->instance] = replica;
        }
    }
}

static int compare_starts(const void *a, const void *b)
{
    const struct stay *left = *(struct stay *const *)a, *right = *(struct stay *const *)b;

    return ORDER(left->life.queue_ns, right->life.queue_ns) ?: ORDER(left, right);
}

static bool hand_out(struct scene *scene)
{
    struct replica *defaults[WORKLOAD_INSTANCES_MAX] = { 0 };

    choose_defaults(scene, defaults);
    for (size_t i = 0; i < scene->workload->requests.count; i++) {
        struct stay *stay = &scene->stays[i];

        if (!stay->replica && stay->request->instance >= 0)
            stay->replica = defaults[stay->request->instance];
        if (stay->replica && !vector_push(&stay->replica->stays, stay))
            return false;
    }
    VECTOR_FOREACH (replica, &scene->replicas)
        vector_sort(&replica->stays, compare_starts);
    return true;
}

int stays_load(struct scene *scene, struct error *error)
{
    const struct workload *workload = scene->workload;

    scene->stays = calloc(workload->requests.count + 1, sizeof(struct stay));
    if (!scene->stays)
        return error_no_memory(error);
    for (size_t i = 0; i < workload->requests.count; i++) {
        const struct request *request = &workload->requests.items[i];
        struct life life = request_life(request, workload->duration_ns);

        scene->stays[i] =
            (struct stay){ request, life, life.queue_ns, life.queue_ns, TIME_UNKNOWN };
    }

    int r = scene_read(scene, "SELECT id, name, remote_kv_ns FROM request_rows", add_details, scene,
                       error);
    if (r >= 0 && has_siblings(scene))
        r = scene_read(scene, "SELECT request, scheduler FROM batch_runs", add_scheduler, scene,
                       error);
    return r < 0 || hand_out(scene) ? r : error_no_memory(error);
}

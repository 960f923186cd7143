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

static bool add_leg(void *context, sqlite3_stmt *row)
{
    struct scene *scene = context;
    struct request leg = request_read(row);

    leg.instance = (int16_t)rows_find(&scene->workload->instances, leg.instance_id);
    return vector_push(&scene->legs, leg);
}

static bool name_prefill(void *context, sqlite3_stmt *row)
{
    const struct stay *stay = scene_stay(context, sqlite3_column_int64(row, 0));

    if (stay && stay->prefill)
        stay->prefill->name_hash =
            name_hash(stay->prefill->request->instance_id, row_text(row, 1) ?: "");
    return true;
}

static struct stay new_stay(const struct scene *scene, const struct request *request,
                            const struct request *whole)
{
    struct life life = request_life(request, scene_end_ns(scene, request->node));

    struct stay stay = {
        request, life, life.start_ns, life.start_ns, TIME_UNKNOWN, .whole = whole,
    };

    return stay;
}

static bool add_stays(struct scene *scene)
{
    const struct request *legs = scene->legs.items;

    scene->stays =
        calloc(scene->workload->requests.count + scene->legs.count / 2 + 1, sizeof(struct stay));
    if (!scene->stays)
        return false;
    VECTOR_FOREACH (request, &scene->workload->requests)
        scene->stays[scene->stay_count++] = new_stay(scene, request, request);
    for (size_t i = 0; i + 1 < scene->legs.count; i += 2) {
        struct stay *stay = legs[i].id == legs[i + 1].id ? scene_stay(scene, legs[i].id) : NULL;

        if (!stay)
            continue;
        *stay = new_stay(scene, &legs[i], stay->whole);
        stay->prefill = &scene->stays[scene->stay_count++];
        *stay->prefill = new_stay(scene, &legs[i + 1], stay->whole);
    }
    return true;
}

static bool add_scheduler(void *context, sqlite3_stmt *row)
{
    struct stay *stay =
        scene_stay_in(context, sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1));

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

    return ORDER(left->life.start_ns, right->life.start_ns) ?: ORDER(left, right);
}

static bool hand_out(struct scene *scene)
{
    struct replica *defaults[WORKLOAD_INSTANCES_MAX] = { 0 };

    choose_defaults(scene, defaults);
    for (size_t i = 0; i < scene->stay_count; i++) {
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
    int r = scene_read(scene, "SELECT " REQUEST_COLUMNS " FROM leg_rows r ORDER BY id, is_prefill",
                       add_leg, scene, error);

    if (r >= 0 && !add_stays(scene))
        return error_no_memory(error);
    if (r >= 0)
        r = scene_read(scene, "SELECT id, name, remote_kv_ns FROM request_rows", add_details, scene,
                       error);
    if (r >= 0)
        r = scene_read(scene, "SELECT id, name FROM leg_rows WHERE is_prefill", name_prefill, scene,
                       error);
    if (r >= 0 && has_siblings(scene))
        r = scene_read(scene, "SELECT request, scheduler FROM batch_runs", add_scheduler, scene,
                       error);
    return r < 0 || hand_out(scene) ? r : error_no_memory(error);
}

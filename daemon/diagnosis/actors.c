#include <string.h>

#include "diagnosis/stages.h"

#define FACT(key) \
    "(SELECT CAST(value AS INTEGER) FROM process_facts WHERE process = p.id AND key = '" key "')"

// clang-format off
static const char actors_sql[] =
    "SELECT id, instance, pid, rank, device, " FACT("dp_rank") ", " FACT("pp_rank") ", role, "
    "EXISTS (SELECT 1 FROM process_drops WHERE process = p.id AND events > 0), " NODE_OF("id")
    ", joined_ns, left_ns FROM processes p ORDER BY id";
// clang-format on

static bool add_actor(void *context, sqlite3_stmt *row)
{
    struct scene *scene = context;
    const char *role = row_text(row, 7) ?: "";
    struct actor actor = {
        .id = sqlite3_column_int64(row, 0),
        .instance_id = sqlite3_column_int64(row, 1),
        .pid = row_count(row, 2),
        .rank = row_count(row, 3),
        .device = row_count(row, 4),
        .dp_rank = row_count(row, 5),
        .pp_rank = row_count(row, 6),
        .is_front = strstr(role, "front"),
        .is_scheduler = strstr(role, "scheduler"),
        .has_drops = sqlite3_column_int(row, 8),
        .joined_ns = sqlite3_column_int64(row, 10),
        .left_ns = time_or(row_time(row, 11), TIME_MAX),
    };

    actor.node = row_node(row, 9);
    actor.node_name = scene_node_name(scene, actor.node);
    actor.clock_bound_ns = session_node(scene->session, actor.node).bound_ns;
    actor.is_worker = strstr(role, "worker") || actor.rank >= 0;
    return scene->actors.count == WORKLOAD_PROCESSES_MAX || vector_push(&scene->actors, actor);
}

static bool add_device(void *context, sqlite3_stmt *row)
{
    struct scene *scene = context;

    return vector_push(&scene->devices, (struct rated_device){ row_count(row, 0), row_count(row, 1),
                                                               row_node(row, 2) });
}

static bool add_replica(struct scene *scene, struct replica replica)
{
    replica.engine = "";
    return scene->replicas.count == WORKLOAD_SCHEDULERS_MAX ||
           vector_push(&scene->replicas, replica);
}

static int instance_of(const struct scene *scene, const struct actor *actor)
{
    return (int)rows_find(&scene->workload->instances, actor->instance_id);
}

static bool add_scheduler(void *context, sqlite3_stmt *row)
{
    struct scene *scene = context;
    int64_t process = sqlite3_column_int64(row, 1);
    ptrdiff_t index = rows_find(&scene->actors, process);

    if (index < 0)
        return true;

    struct actor *actor = &scene->actors.items[index];
    actor->is_scheduler = true;
    return add_replica(scene,
                       (struct replica){ sqlite3_column_int64(row, 0), instance_of(scene, actor),
                                         actor->dp_rank, .head = actor, .node = actor->node });
}

/* A rank that is not known is any. */
static bool replica_has(const struct replica *replica, int instance, int32_t dp_rank)
{
    return replica->instance == instance &&
           (dp_rank < 0 || replica->dp_rank < 0 || replica->dp_rank == dp_rank);
}

static bool ensure_replica(struct scene *scene, int instance, int32_t dp_rank)
{
    VECTOR_FOREACH (replica, &scene->replicas)
        if (replica_has(replica, instance, dp_rank))
            return true;
    return add_replica(scene, (struct replica){ 0, instance, dp_rank });
}

/* An idle scheduler has no row, an engine may report no batches, and there may be no engine. */
static bool add_stepless_replicas(struct scene *scene)
{
    VECTOR_FOREACH (actor, &scene->actors)
        if (actor->is_scheduler &&
            !ensure_replica(scene, instance_of(scene, actor), actor->dp_rank))
            return false;
    for (size_t i = 0; i < scene->workload->instances.count; i++)
        if (!ensure_replica(scene, (int)i, COUNT_UNKNOWN))
            return false;
    return scene->replicas.count > 0 ||
           add_replica(scene, (struct replica){ 0, -1, COUNT_UNKNOWN });
}

/* A restarted engine keeps its instance's name, but its new ranks are no peers of the old. */
static bool is_contemporary(const struct actor *actor, const struct actor *head)
{
    return !head || (actor->joined_ns <= head->left_ns && head->joined_ns <= actor->left_ns);
}

static int complete_replica(const struct scene *scene, struct replica *replica, struct error *error)
{
    VECTOR_FOREACH (actor, &scene->actors) {
        if (!replica_has(replica, instance_of(scene, actor), actor->dp_rank) ||
            !is_contemporary(actor, replica->head))
            continue;
        if (!replica->node)
            replica->node = actor->node;
        replica->has_drops |= actor->has_drops && actor->is_scheduler;
        if (!vector_push(&replica->actors, actor))
            return error_no_memory(error);
    }
    if (replica->instance < 0)
        return 0;

    int r = rows_pairs(scene->session,
                       "SELECT iif(key = 'engine', key, substr(key, 9)), CAST(value AS TEXT) "
                       "FROM process_facts JOIN processes p ON p.id = process "
                       "WHERE instance = ?1 AND (key = 'engine' OR key GLOB 'setting.*')",
                       scene->workload->instances.items[replica->instance].id, &replica->settings,
                       error);
    replica->engine = replica_setting(replica, "engine") ?: "";
    return r;
}

// clang-format off
static const char devices_sql[] =
    "SELECT id & 0xffffffff, rated_mhz, " NODE_OF("id") " FROM devices WHERE rated_mhz > 0 "
    "LIMIT 8192";
// clang-format on

int actors_load(struct scene *scene, struct error *error)
{
    int r = scene_read(scene, actors_sql, add_actor, scene, error);

    if (r >= 0)
        r = scene_read(scene, "SELECT id, process FROM schedulers ORDER BY id", add_scheduler,
                       scene, error);
    if (r >= 0)
        r = scene_read(scene, devices_sql, add_device, scene, error);
    if (r >= 0 && !add_stepless_replicas(scene))
        return error_no_memory(error);
    VECTOR_FOREACH (replica, &scene->replicas)
        if (r >= 0)
            r = complete_replica(scene, replica, error);
    return r;
}

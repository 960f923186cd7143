#include <string.h>

#include "analysis/diagnosis/stages.h"

#define FACT(key) \
    "(SELECT CAST(value AS INTEGER) FROM process_facts WHERE process = p.id AND key = '" key "')"

// clang-format off
static const char processes_sql[] =
    "SELECT id, instance, pid, rank, device, " FACT("dp_rank") ", " FACT("pp_rank") ", role, "
    "EXISTS (SELECT 1 FROM process_drops WHERE process = p.id AND events > 0), " NODE_OF("id")
    ", joined_ns, left_ns FROM processes p ORDER BY id";
// clang-format on

static bool add_process(void *context, sqlite3_stmt *row)
{
    struct deployment *deployment = context;
    const char *role = row_text(row, 7) ?: "";
    struct engine_process process = {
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
        .first_step_ns = TIME_MAX,
        .left_ns = time_or(row_time(row, 11), TIME_MAX),
    };

    process.node = row_node(row, 9);
    process.node_name = deployment_node_name(deployment, process.node);
    process.clock_bound_ns = session_node(deployment->session, process.node).bound_ns;
    process.is_worker = strstr(role, "worker") || process.rank >= 0;
    return deployment->processes.count == WORKLOAD_PROCESSES_MAX ||
           vector_push(&deployment->processes, process);
}

static bool add_device(void *context, sqlite3_stmt *row)
{
    struct deployment *deployment = context;

    return vector_push(
        &deployment->devices,
        (struct rated_device){ row_count(row, 0), row_count(row, 1), row_node(row, 2) });
}

static bool add_replica(struct deployment *deployment, struct replica replica)
{
    replica.engine = "";
    return deployment->replicas.count == WORKLOAD_SCHEDULERS_MAX ||
           vector_push(&deployment->replicas, replica);
}

static int instance_of(const struct deployment *deployment, const struct engine_process *process)
{
    return (int)rows_find(&deployment->workload->instances, process->instance_id);
}

static bool add_scheduler(void *context, sqlite3_stmt *row)
{
    struct deployment *deployment = context;
    int64_t process_id = sqlite3_column_int64(row, 1);
    ptrdiff_t index = rows_find(&deployment->processes, process_id);

    if (index < 0)
        return true;

    struct engine_process *process = &deployment->processes.items[index];
    process->is_scheduler = true;
    return add_replica(deployment,
                       (struct replica){ sqlite3_column_int64(row, 0),
                                         instance_of(deployment, process), process->dp_rank,
                                         .head = process, .node = process->node });
}

/* A rank that is not known is any. */
static bool replica_has(const struct replica *replica, int instance, int32_t dp_rank)
{
    return replica->instance == instance &&
           (dp_rank < 0 || replica->dp_rank < 0 || replica->dp_rank == dp_rank);
}

static bool ensure_replica(struct deployment *deployment, int instance, int32_t dp_rank)
{
    VECTOR_FOREACH (replica, &deployment->replicas)
        if (replica_has(replica, instance, dp_rank))
            return true;
    return add_replica(deployment, (struct replica){ 0, instance, dp_rank });
}

/* An idle scheduler has no row, an engine may report no batches, and there may be no engine. */
static bool add_stepless_replicas(struct deployment *deployment)
{
    VECTOR_FOREACH (process, &deployment->processes)
        if (process->is_scheduler &&
            !ensure_replica(deployment, instance_of(deployment, process), process->dp_rank))
            return false;
    for (size_t i = 0; i < deployment->workload->instances.count; i++)
        if (!ensure_replica(deployment, (int)i, COUNT_UNKNOWN))
            return false;
    return deployment->replicas.count > 0 ||
           add_replica(deployment, (struct replica){ 0, -1, COUNT_UNKNOWN });
}

/* A restarted engine keeps its instance's name, but its new ranks are no peers of the old. */
static bool is_contemporary(const struct engine_process *process, const struct engine_process *head)
{
    return !head || (process->joined_ns <= head->left_ns && head->joined_ns <= process->left_ns);
}

static int complete_replica(const struct deployment *deployment, struct replica *replica,
                            struct error *error)
{
    VECTOR_FOREACH (process, &deployment->processes) {
        if (!replica_has(replica, instance_of(deployment, process), process->dp_rank) ||
            !is_contemporary(process, replica->head))
            continue;
        if (!replica->node)
            replica->node = process->node;
        replica->has_drops |= process->has_drops && process->is_scheduler;
        if (!vector_push(&replica->processes, process))
            return error_no_memory(error);
    }
    if (replica->instance < 0)
        return 0;

    int r = rows_pairs(deployment->session,
                       "SELECT iif(key = 'engine', key, substr(key, 9)), CAST(value AS TEXT) "
                       "FROM process_facts JOIN processes p ON p.id = process "
                       "WHERE instance = ?1 AND (key = 'engine' OR key GLOB 'setting.*')",
                       deployment->workload->instances.items[replica->instance].id,
                       &replica->settings, error);
    replica->engine = replica_setting(replica, "engine") ?: "";
    replica->receives_while_prefilled =
        strcasestr(replica_setting(replica, "kv_connector") ?: "", "layerwise") ||
        strcmp(replica_setting(replica, "disaggregation_mode") ?: "", "decode") == 0;
    return r;
}

// clang-format off
static const char devices_sql[] =
    "SELECT id & 0xffffffff, rated_mhz, " NODE_OF("id") " FROM devices WHERE rated_mhz > 0 "
    "LIMIT 8192";
// clang-format on

int processes_load(struct deployment *deployment, struct error *error)
{
    int64_t profiles = 0;
    int r = deployment_read(deployment, processes_sql, add_process, deployment, error);

    if (r >= 0)
        r = deployment_read(deployment, "SELECT id, process FROM schedulers ORDER BY id",
                            add_scheduler, deployment, error);
    if (r >= 0)
        r = deployment_read(deployment, devices_sql, add_device, deployment, error);
    if (r >= 0)
        r = rows_integer(deployment->session, "SELECT count(*) FROM profiles", &profiles, error);
    deployment->has_profiles = profiles > 0;
    if (r >= 0 && !add_stepless_replicas(deployment))
        return error_no_memory(error);
    VECTOR_FOREACH (replica, &deployment->replicas)
        if (r >= 0)
            r = complete_replica(deployment, replica, error);
    return r;
}

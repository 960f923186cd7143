/* ascend_pytorch_profiler.db and msprof_*.db, which is the same without the framework's tables. */
#include <math.h>

#include "import/operators/collectives.h"
#include "import/operators/database.h"
#include "import/operators/kernels.h"
#include "import/operators/readers.h"

#define MIB (1024.0 * 1024.0)
#define STACK_FRAME "50003" /* PYTORCH_API.type */
#define TORCH_OPERATOR "50001"

static const struct database_table tables[] = {
    { "TASK", "startNs endNs deviceId connectionId globalTaskId taskType streamId modelId" },
    { "COMPUTE_TASK_INFO", "name globalTaskId blockNum|blockDim|block_dim taskType opType "
                           "inputShapes inputDataTypes inputFormats outputShapes outputDataTypes "
                           "outputFormats" },
    { "TASK_PMU_INFO", "globalTaskId name value" },
    { "COMMUNICATION_OP", "opName opType startNs endNs connectionId groupName deviceId" },
    { "COMMUNICATION_TASK_INFO", "globalTaskId taskType planeId groupName srcRank dstRank "
                                 "transportType size linkType isMaster" },
    { "ENUM_HCCL_LINK_TYPE", "id name" },
    { "ENUM_HCCL_TRANSPORT_TYPE", "id name" },
    { "ENUM_MODULE", "id name" },
    { "PYTORCH_API", "startNs endNs globalTid connectionId name inputShapes type" },
    { "CONNECTION_IDS", "id connectionId" },
    { "CANN_API", "startNs endNs globalTid connectionId name" },
    { "MSTX_EVENTS", "startNs endNs globalTid message" },
    { "STEP_TIME", "id startNs endNs" },
    { "RANK_DEVICE_MAP", "rankId deviceId" },
    { "AICORE_FREQ", "deviceId timestampNs freq" },
    { "HBM", "deviceId timestampNs bandwidth hbmId type" },
    { "NPU_MEM", "deviceId timestampNs type hbm ddr" },
    { "NPU_MODULE_MEM", "deviceId timestampNs moduleId totalReserved" },
    { "MEMORY_RECORD", "deviceId|device_id timestamp|time_stamp component "
                       "totalAllocated|total_allocated totalReserved|total_reserved" },
    { 0 },
};

/* Every query of things that take time begins with these three columns. */
static bool read_times(sqlite3_stmt *row, int64_t *start_ns, int64_t *duration_ns)
{
    int64_t end_ns = column_integer(row, 2);

    *start_ns = column_integer(row, 1);
    if (!is_time(*start_ns) || !is_time(end_ns))
        return false;
    *duration_ns = end_ns - *start_ns;
    return is_duration(*duration_ns);
}

static struct profile *profile_of(struct loader *loader, sqlite3_stmt *row)
{
    return loader_profile(loader, column_index(row, 0));
}

static void take_rank(struct loader *loader, sqlite3_stmt *row)
{
    int64_t device = column_index(row, 0), rank = column_index(row, 1);

    if (loader->now.rank == UNKNOWN)
        *(device >= 0 && device < DEVICES_MAX ? &loader->now.device_ranks[device]
                                              : &loader->now.rank) = rank;
}

static void take_step(struct loader *loader, sqlite3_stmt *row)
{
    loader_add_step(loader, (struct period){ column_index(row, 0), column_integer(row, 1),
                                             column_integer(row, 2) });
}

static int64_t track_of(struct loader *loader, const struct profile *profile, sqlite3_stmt *row,
                        int layer_column, int name_column)
{
    static const char *const layers[] = { "framework", "cann", "hardware" };

    return loader_track(loader, profile, layers[sqlite3_column_int(row, layer_column)], "%.*s",
                        STRVIEW_SHOWN(column_text(row, name_column)));
}

/* A device, times, a layer, a track, a name and a detail. */
static void take_slice(struct loader *loader, sqlite3_stmt *row)
{
    int64_t start_ns, duration_ns;

    if (read_times(row, &start_ns, &duration_ns))
        loader_add_slice(loader, track_of(loader, profile_of(loader, row), row, 3, 4),
                         loader_label(loader, column_text(row, 5), column_text(row, 6)), start_ns,
                         duration_ns);
}

static void take_first_call(struct loader *loader, sqlite3_stmt *row)
{
    if (is_time(column_integer(row, 0)))
        loader->now.first_host_ns = column_integer(row, 0);
}

static int64_t group_track(struct loader *loader, const struct profile *profile,
                           struct strview group, struct strview name)
{
    int64_t known = loader->last_ids.track;
    char id[GROUP_ID_SIZE];
    int64_t track = loader_track(loader, profile, "communication", "Group %s %.*s",
                                 collective_group_id(group, id) ?: "", STRVIEW_SHOWN(name));

    if (track > known)
        collectives_set_group(loader, track, group);
    return track;
}

static void take_task(struct loader *loader, sqlite3_stmt *row)
{
    struct collective_task task = { column_text(row, 3),   column_text(row, 4),
                                    column_text(row, 5),   .from_member = column_index(row, 6),
                                    column_index(row, 7),  column_integer(row, 8),
                                    column_integer(row, 9) };

    if (!read_times(row, &task.start_ns, &task.duration_ns))
        return;
    task.track =
        group_track(loader, profile_of(loader, row), column_text(row, 10), column_text(row, 11));
    collectives_add_task(loader, &task);
}

static void take_value(struct loader *loader, sqlite3_stmt *row)
{
    char name[64];

    loader_add_value(loader, profile_of(loader, row),
                     sqlite3_column_int(row, 2) ? "hbm" : "frequency",
                     strview_copy(column_text(row, 3), name, sizeof(name)) ?: "",
                     column_integer(row, 1), strview_real(column_text(row, 4)));
}

static void take_memory(struct loader *loader, sqlite3_stmt *row)
{
    for (int i = 3; i < sqlite3_column_count(row); i++)
        if (column_integer(row, i) >= 0)
            loader_add_memory(loader, profile_of(loader, row), column_text(row, 2),
                              sqlite3_column_name(row, i), column_integer(row, 1),
                              (double)column_integer(row, i) / MIB);
}

#define THREAD(table) "'Thread ' || (" table "globalTid & 0xffffffff)"
/* The oldest files keep the names of links among the other strings. */
#define ENUM(table, key) \
    "coalesce((SELECT name FROM v_" table " e WHERE e.id = " key "), " STRING(key) ")"

// clang-format off
static const struct database_pass timeline_passes[] = {
    { take_rank, "SELECT deviceId, rankId FROM v_RANK_DEVICE_MAP WHERE rankId >= 0" },
    { take_step, "SELECT id, startNs, endNs FROM v_STEP_TIME" },
    { take_slice,
      "SELECT deviceId, startNs, endNs, 2, 'Stream ' || streamId, " STRING("taskType") ", NULL "
      "FROM v_TASK WHERE globalTaskId NOT IN (SELECT globalTaskId FROM v_COMPUTE_TASK_INFO)" },
    { take_slice,
      "SELECT NULL, startNs, endNs, 0, " THREAD("") " || iif(type = " STACK_FRAME ", ' (Python)', ''), "
      STRING("name") ", replace(" STRING("inputShapes") ", char(13, 10), '') FROM v_PYTORCH_API" },
    { take_slice,
      "SELECT NULL, startNs, endNs, 0, " THREAD("") " || ' (mstx)', " STRING("message") ", NULL "
      "FROM v_MSTX_EVENTS" },
    { take_slice,
      "SELECT NULL, startNs, endNs, 1, " THREAD("") ", " STRING("name") ", NULL FROM v_CANN_API" },
    { take_first_call, "SELECT min(startNs + 0) FROM v_PYTORCH_API WHERE type = " TORCH_OPERATOR },
    { take_task,
      "SELECT deviceId, startNs, endNs, " STRING("c.taskType") ", "
      ENUM("ENUM_HCCL_TRANSPORT_TYPE", "transportType") ", " ENUM("ENUM_HCCL_LINK_TYPE", "linkType")
      ", srcRank, dstRank, size, isMaster, " STRING("groupName") ", 'Plane ' || planeId "
      "FROM v_COMMUNICATION_TASK_INFO c JOIN v_TASK USING (globalTaskId)" },
    { take_value, "SELECT deviceId, timestampNs, 0, 'AI Core Freq', freq FROM v_AICORE_FREQ" },
    { take_value,
      "SELECT deviceId, timestampNs, 1, 'HBM ' || hbmId || iif(" STRING("type") " = 'write', "
      "'/Write', '/Read'), bandwidth / 1048576.0 FROM v_HBM" },
    { take_memory,
      "SELECT deviceId, timestampNs, " STRING("type") ", hbm AS HBM, ddr AS DDR FROM v_NPU_MEM" },
    { take_memory,
      "SELECT deviceId, timestampNs, name, totalReserved AS reserved FROM v_NPU_MODULE_MEM "
      "JOIN v_ENUM_MODULE ON id = moduleId ORDER BY 2" },
    { take_memory,
      "SELECT deviceId, timestamp, " STRING("component") ", totalAllocated AS allocated, "
      "totalReserved AS reserved FROM v_MEMORY_RECORD" },
    { 0 },
};
// clang-format on

int read_database_timeline(struct loader *loader, const char *path, struct error *error)
{
    return database_read(loader, path, tables, timeline_passes, 0.5, error);
}

enum {
    COLUMN_FIRST_TEXT = 3,
    COLUMN_STREAM = COLUMN_FIRST_TEXT + KERNEL_TEXT_COUNT,
    COLUMN_MODEL,
    COLUMN_BLOCK_DIM,
    COLUMN_GROUP,
    COLUMN_METRICS,
    COLUMN_LAUNCH, /* a layer, a track and a time; and the same again for CANN's call */
    COLUMN_CALL = COLUMN_LAUNCH + 3,
};

static struct launch launch_of(struct loader *loader, sqlite3_stmt *row, int column)
{
    int64_t time_ns = column_integer(row, column + 2);

    if (!is_time(time_ns))
        return (struct launch){ UNKNOWN, UNKNOWN };
    return (struct launch){ track_of(loader, loader->now.profiles, row, column, column + 1),
                            time_ns };
}

static void take_metrics(struct loader *loader, struct strview pairs, struct kernel *kernel)
{
    while (pairs.size) {
        struct strview value = strview_split(&pairs, ','), name = strview_split(&value, '=');

        if (strview_is(name, "aic_total_time") || strview_is(name, "aiv_total_time"))
            kernel->counted_ns = fmax(kernel->counted_ns, strview_real(value));
        else
            kernel_set_metric(kernel, kernels_metric(loader, name), strview_real(value));
    }
}

static void take_kernel(struct loader *loader, sqlite3_stmt *row)
{
    struct strview group = column_text(row, COLUMN_GROUP);
    struct kernel kernel;

    kernel_reset(&kernel);
    if (!read_times(row, &kernel.start_ns, &kernel.duration_ns))
        return;
    for (enum kernel_text i = 0; i < KERNEL_TEXT_COUNT; i++)
        kernel.texts[i] = column_text(row, COLUMN_FIRST_TEXT + (int)i);
    kernel.device = column_index(row, 0);
    kernel.stream = column_index(row, COLUMN_STREAM);
    kernel.model = column_index(row, COLUMN_MODEL);
    kernel.block_dim = column_index(row, COLUMN_BLOCK_DIM) ?: UNKNOWN;
    kernel.launch = launch_of(loader, row, COLUMN_LAUNCH);
    kernel.call = launch_of(loader, row, COLUMN_CALL);
    if (group.size)
        kernel.track =
            group_track(loader, profile_of(loader, row), group, strview_of("Communication"));
    take_metrics(loader, column_text(row, COLUMN_METRICS), &kernel);
    kernels_add(loader, &kernel);
}

// clang-format off
static const struct database_pass kernel_passes[] = {
    { .sql =
      "CREATE TEMP TABLE launches (id PRIMARY KEY, track, time_ns) WITHOUT ROWID;"
      "INSERT OR IGNORE INTO temp.launches SELECT c.connectionId, " THREAD("") ", startNs + 0 "
      "FROM v_PYTORCH_API p JOIN v_CONNECTION_IDS c ON c.id = p.connectionId "
      "WHERE type = " TORCH_OPERATOR ";"
      "CREATE TEMP TABLE calls (id PRIMARY KEY, track, time_ns) WITHOUT ROWID;"
      "INSERT OR IGNORE INTO temp.calls SELECT connectionId, " THREAD("") ", startNs FROM v_CANN_API;"
      "CREATE TEMP TABLE devices (id PRIMARY KEY, device) WITHOUT ROWID;"
      "INSERT OR IGNORE INTO temp.devices SELECT connectionId, deviceId FROM v_TASK "
      "WHERE connectionId IN (SELECT connectionId FROM v_COMMUNICATION_OP);"
      "CREATE TEMP TABLE metrics (id PRIMARY KEY, pairs) WITHOUT ROWID;"
      "INSERT OR IGNORE INTO temp.metrics SELECT globalTaskId, group_concat(" STRING("name") " || '=' "
      "|| value) FROM v_TASK_PMU_INFO GROUP BY 1" },
    { take_kernel,
      "SELECT device, startNs, endNs, name, type, core, a, b, c, d, e, f, stream, model, blocks, "
      "  grouping, pairs, 0, l.track, l.time_ns, 1, calls.track, calls.time_ns FROM ("
      "SELECT deviceId AS device, startNs, endNs, " STRING("name") " AS name, "
      STRING("opType") " AS type, " STRING("k.taskType") " AS core, " STRING("inputShapes") " AS a, "
      STRING("inputDataTypes") " AS b, " STRING("inputFormats") " AS c, "
      STRING("outputShapes") " AS d, " STRING("outputDataTypes") " AS e, "
      STRING("outputFormats") " AS f, streamId AS stream, modelId AS model, blockNum AS blocks, "
      "  NULL AS grouping, pairs, connectionId FROM v_TASK t JOIN v_COMPUTE_TASK_INFO k "
      "  USING (globalTaskId) LEFT JOIN temp.metrics m ON m.id = +t.globalTaskId "
      "UNION ALL SELECT coalesce(deviceId, device), startNs, endNs, " STRING("opName") ", "
      STRING("opType") ", 'COMMUNICATION', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, "
      STRING("groupName") ", NULL, connectionId FROM v_COMMUNICATION_OP "
      "  LEFT JOIN temp.devices ON id = +connectionId) "
      "LEFT JOIN temp.launches l ON l.id = +connectionId AND l.time_ns <= startNs "
      "LEFT JOIN temp.calls ON calls.id = +connectionId ORDER BY startNs" },
    { 0 },
};
// clang-format on

int read_database_kernels(struct loader *loader, const char *path, struct error *error)
{
    return database_read(loader, path, tables, kernel_passes, 0.5, error);
}

#include "analysis/receipt.h"

#include <stdarg.h>

#include "analysis/stepless.h"
#include "base/json.h"
#include "base/text.h"
#include "session/warnings.h"

#define WARNINGS_PER_CHECK 20
#define MISSING_RANKS_SHOWN 16
#define LEAVERS_SHOWN 5

#define STRING(x) #x
#define NUMBER(x) STRING(x)
#define SQL_INSTANCES_MAX NUMBER(WORKLOAD_INSTANCES_MAX)
#define SQL_MARKS_MAX NUMBER(WORKLOAD_MARKS_MAX)
#define SQL_SCHEDULERS_MAX NUMBER(WORKLOAD_SCHEDULERS_MAX)
#define SQL_PROCESSES_MAX NUMBER(WORKLOAD_PROCESSES_MAX)
#define SQL_LEAVERS_SHOWN NUMBER(LEAVERS_SHOWN)
#define SQL_SENSOR_GAP_NS NUMBER(SENSOR_GAP_NS)

struct receipt {
    struct session *session;
    const struct request_figures *requests;
    const struct counters *counters;
    json_t *warnings;
};

PRINTF(3) static int warn(struct receipt *receipt, struct error *error, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        text = NULL;
    if (!text || json_array_append_new(receipt->warnings, json_text_or_null(text)) < 0)
        return error_no_memory(error);
    return 0;
}

static int check_copy(struct receipt *receipt, struct error *error)
{
    if (!receipt->session->is_cut_copy)
        return 0;
    return warn(receipt, error,
                "the session was copied while it was being recorded, without its -wal file, so it "
                "has only the first %.1f s",
                seconds(receipt->session->duration_ns));
}

static int check_window(struct receipt *receipt, struct error *error)
{
    const struct request_figures *requests = receipt->requests;
    long long partial = requests->outcomes[OUTCOME_PARTIAL], unfinished = requests->unfinished;

    if (partial == 0)
        return 0;
    return warn(receipt, error,
                "the window%s cut %lld request%s (%lld unfinished at its end), which TPOT, "
                "end-to-end time and the counts of requests leave out; rates include their work",
                receipt->session->nodes.count ? ", or a missing prefill or decode leg," : "",
                partial, partial == 1 ? "" : "s", unfinished);
}

/* Lists the ranks below `size` that are not among `heard`. Returns how many there are. */
static int64_t list_missing(char *list, size_t list_size, const json_t *heard, int64_t size)
{
    int64_t missing = size - (int64_t)json_object_size(heard);
    int shown = 0;

    for (int64_t rank = 0; rank < size && shown < MISSING_RANKS_SHOWN; rank++) {
        char key[24];

        snprintf(key, sizeof(key), "%lld", (long long)rank);
        if (!json_object_get(heard, key))
            snprintf(list + strlen(list), list_size - strlen(list), "%s%s", shown++ ? ", " : "",
                     key);
    }
    if (missing > shown)
        snprintf(list + strlen(list), list_size - strlen(list), ", ...");
    return missing;
}

/* An instance's processes state the number of its ranks. */
#define WORLD_SIZES                                                                     \
    "(SELECT instance AS id, max(CAST(value AS INTEGER)) AS size FROM process_facts f " \
    "JOIN processes p ON p.id = f.process WHERE key = 'world_size' GROUP BY instance) world"

static int check_ranks_of(struct receipt *receipt, sqlite3_stmt *instance, struct error *error)
{
    json_auto_t *heard = NULL;
    char list[MISSING_RANKS_SHOWN * 16] = "";
    long long size = row_count(instance, 2);
    int r = rows_pairs(receipt->session,
                       "SELECT rank, 1 FROM processes JOIN " WORLD_SIZES " ON world.id = instance "
                       "WHERE instance = ?1 AND rank >= 0 AND rank < size",
                       sqlite3_column_int64(instance, 0), &heard, error);
    if (r < 0)
        return r;

    long long missing = list_missing(list, sizeof(list), heard, size);
    if (missing <= 0)
        return 0;
    return warn(receipt, error,
                "%s: nothing was heard from %lld of %lld ranks (%s); they run on another node or "
                "have no agent",
                row_text(instance, 1) ?: "", missing, size, list);
}

static int check_ranks(struct receipt *receipt, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(receipt->session, &row,
                            "SELECT id, name, size FROM instances JOIN " WORLD_SIZES " USING (id) "
                            "WHERE size > 0 LIMIT " SQL_INSTANCES_MAX,
                            error);

    while (r >= 0 && (r = session_step(receipt->session, row, error)) > 0)
        r = check_ranks_of(receipt, row, error);
    return r;
}

/*
 * What is read at least once a second. A process's samples end with the process, an agent's
 * counters keep no rate, error counts are read every ten seconds, and a link's rate may take
 * longer.
 */
static bool is_sensor(const struct series *series)
{
    return series->pid < 0 && series->tally.count > 0 && !text_after(series->metric, "npu.ecc_") &&
           !strstr(series->metric, "_per_s") &&
           (series->device >= 0 || text_after(series->metric, "host."));
}

static int check_sensors(struct receipt *receipt, struct error *error)
{
    const struct series *worst = NULL;
    char device[32] = "";
    size_t count = 0;

    VECTOR_FOREACH (series, &receipt->counters->series)
        if (is_sensor(series) && series->longest_gap_ns > SENSOR_GAP_NS) {
            count++;
            if (!worst || series->longest_gap_ns > worst->longest_gap_ns)
                worst = series;
        }
    if (!worst)
        return 0;
    if (worst->device >= 0)
        snprintf(device, sizeof(device), " of device %d", worst->device);

    const char *node = session_node(receipt->session, worst->node).name;
    return warn(receipt, error,
                "%zu sensor%s gaps; the longest: %s%s%s%s gave no sample for %.1f s from %.1f s on",
                count, count == 1 ? " has" : "s have", worst->metric, device, node ? " on " : "",
                node ?: "", seconds(worst->longest_gap_ns), seconds(worst->longest_gap_start_ns));
}

/* Nothing unless the session was merged. */
#define ON_NODE(id) "coalesce(' on ' || " NODE_NAME(NODE_OF(id)) ", '')"

/* `who` names a process for a person. */
// clang-format off
#define PROCESSES \
    "(SELECT p.*, name, " NODE_NAME(NODE_OF("p.id")) " AS node, printf('%s (%spid %d%s)', name, " \
    "  coalesce('rank ' || rank || ', ', ''), pid, " ON_NODE("p.id") ") AS who, " \
    "  (SELECT CAST(total(events) AS INTEGER) FROM process_drops WHERE process = p.id) AS dropped " \
    "FROM processes p LEFT JOIN instances i ON i.id = instance) p"
// clang-format on

#define FACT(key) "(SELECT value FROM process_facts WHERE process = p.id AND key = '" key "')"
#define OPERATOR_FACT(name) FACT("operators." name)
// clang-format off
#define OPERATOR_CAPTURES                                                 \
    "(SELECT p.*, " OPERATOR_FACT("state") " AS state, "                  \
    "CAST(" OPERATOR_FACT("steps") " AS INTEGER) AS steps, "              \
    OPERATOR_FACT("pause_ns") " / 1e6 AS pause_ms, "                      \
    OPERATOR_FACT("error") " AS error FROM " PROCESSES " WHERE state IS NOT NULL)"
#define WHEREABOUTS                                                       \
    FACT("container.id") " AS container, " FACT("pod.name") " AS pod, "   \
    FACT("pod.namespace") " AS pod_namespace"
// clang-format on

int receipt_operator_captures(struct session *session, json_t **ret, struct error *error)
{
    return rows_objects(session,
                        "SELECT name AS instance, rank, pid, state, steps, pause_ms, error, node "
                        "FROM " OPERATOR_CAPTURES " ORDER BY instance, rank, id",
                        0, ret, error);
}

// clang-format off
static const char silent_devices_sql[] =
    "SELECT printf('device %d%s gave no sample at all', "
    "devices.id & 0xffffffff, " ON_NODE("devices.id") ") FROM devices, session "
    "WHERE duration_ns > " SQL_SENSOR_GAP_NS " AND devices.id NOT IN "
    "(SELECT " DEVICE_ROW("node", "device") " FROM series WHERE device >= 0)";

/* Power comes from a card's first chip. */
static const char unmetered_cards_sql[] =
    "SELECT printf('device %d%s gave no sample of its power, so the energy of all is unknown', "
    "id & 0xffffffff, " ON_NODE("d.id") ") FROM (SELECT min(d.id) AS id, "
    "  max(metric = '" METRIC_POWER "') AS is_metered FROM series s JOIN devices d "
    "  ON d.id = " DEVICE_ROW("node", "device") " GROUP BY node, coalesce(card, d.id)) d "
    "WHERE NOT is_metered AND (SELECT duration_ns FROM session) > " SQL_SENSOR_GAP_NS
    " AND EXISTS (SELECT 1 FROM series WHERE metric = '" METRIC_POWER "')";
// clang-format on

/* The instances that lost fewest come first: a load test's clients must not hide a dead engine. */
static const char crowd_left_sql[] =
    "SELECT printf('%d processes left before the window closed: %s%s; receipt.processes has each', "
    "everyone, group_concat(words, '; '), "
    "iif(everyone > sum(n), printf('; and %d more', everyone - sum(n)), '')) "
    "FROM (SELECT count(left_ns) AS everyone FROM processes) CROSS JOIN "
    "(SELECT count(*) AS n, iif(count(*) = 1, printf('%s left at %.3f s', who, left_ns / 1e9), "
    "  printf('%d of %s left at %.3f to %.3f s', count(*), name, min(left_ns) / 1e9, "
    "  max(left_ns) / 1e9)) AS words FROM " PROCESSES " WHERE left_ns IS NOT NULL "
    "  GROUP BY instance ORDER BY n, min(left_ns) LIMIT " SQL_LEAVERS_SHOWN ") "
    "WHERE everyone > " SQL_LEAVERS_SHOWN " GROUP BY NULL";

// clang-format off
/* A merged session of format 1 has only its nodes' states, and their warnings of limits. */
#define UNFINISHED_NODES                                                                         \
    "SELECT printf('the session of node %s %s, so its end is missing', name, "                   \
    "iif(state = 'recording', 'was still open', 'was interrupted')) FROM nodes "                 \
    "WHERE state = 'recording' OR state != 'complete' "                                          \
    "AND NOT EXISTS (SELECT 1 FROM warnings WHERE code = 'ended_early')"
// clang-format on

/*
 * Whether the window, or that of any node in a merged session, ended before it was asked to.
 * Returns 1 and the receipt's warning, from malloc(), with the cause and the time covered; or 0
 * and NULL.
 */
static int find_early_end(struct session *session, char **ret, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row,
                            "SELECT message FROM (" RECORDED_WARNINGS ") WHERE code IN "
                            "('ended_early', 'time_limit', 'size_limit', 'disk_full') "
                            "UNION ALL " UNFINISHED_NODES,
                            error);

    *ret = NULL;
    r = r ?: session_step(session, row, error);
    if (r > 0 && !(*ret = strdup(row_text(row, 0) ?: "")))
        return error_no_memory(error);
    return r;
}

/* A check is a query for its messages, or a function. */
static const struct check {
    const char *sql;
    int (*run)(struct receipt *receipt, struct error *error);
} checks[] = {
    { .run = check_copy },
    { "SELECT message FROM (" RECORDED_WARNINGS ") WHERE code = 'ended_early'" },
    { UNFINISHED_NODES },
    { "SELECT printf('%s placed by the wall clock alone, so the error of times between nodes is "
      "unknown; start and stop with --nodes to measure it', iif(count(*) = 1, 'node ' || name || "
      "' is', count(*) || ' nodes are')) FROM nodes WHERE bound_ns IS NULL GROUP BY NULL" },
    { "SELECT printf('the windows of nodes %s and %s do not overlap', a.name, b.name) "
      "FROM (SELECT name, min(end_ns) AS end_ns FROM nodes) a, "
      "(SELECT name, max(start_ns) AS start_ns FROM nodes) b WHERE a.end_ns < b.start_ns" },
    { "SELECT printf('no agent was connected on node %s', name) FROM nodes WHERE EXISTS "
      "(SELECT 1 FROM processes) AND id NOT IN (SELECT " NODE_OF("id") " FROM processes)" },
    { "SELECT message FROM (" RECORDED_WARNINGS ") WHERE code != 'ended_early'" },
    { "SELECT 'no agent was connected, so there are no requests; start the engine with the "
      "npuprof package on its PYTHONPATH' WHERE NOT EXISTS (SELECT 1 FROM processes) "
      "AND NOT EXISTS (SELECT 1 FROM profiles)" },
    { "SELECT 'the agents recorded no events; send requests while the window is open' "
      "WHERE (SELECT count(*) > 0 AND total(produced) + total(stored) = 0 FROM processes)" },
    { "SELECT printf('%s: %s', name, value) FROM process_facts JOIN " PROCESSES
      " ON p.id = process WHERE key GLOB 'warning.*' GROUP BY instance, value ORDER BY min(p.id)" },
    { "SELECT printf('%s ran the agent of npuprof %s under npuprofd %s, so some figures may be "
      "missing; npuprof doctor says what to restart', name, f.value, h.value) FROM process_facts f "
      "JOIN " PROCESSES " ON p.id = process JOIN host_facts h ON h.key = 'npuprof_version' "
      "WHERE f.key = 'agent_version' AND f.value != h.value "
      "GROUP BY instance, f.value ORDER BY min(p.id)" },
    { "SELECT printf('%s dropped %d of %d events (%s); the figures lack them', who, dropped, "
      "produced, (SELECT group_concat(cause || ': ' || events, ', ') FROM process_drops "
      "WHERE process = p.id AND events > 0)) FROM " PROCESSES " WHERE dropped > 0" },
    { "SELECT printf('the counts of %s do not add up: %d events produced, %d stored, %d dropped', "
      "who, produced, stored, dropped) FROM " PROCESSES " WHERE produced != stored + dropped" },
    { "SELECT printf('%s lost %d of %d stack samples (torn: %d, missed: %d, dropped: %d); the hot "
      "spots lack their time', who, lost, lost + s.stored, torn, missed, s.dropped) FROM (SELECT "
      "*, "
      "torn + missed + dropped AS lost FROM stack_receipts) s JOIN " PROCESSES " ON p.id = process "
      "WHERE lost > hz AND lost * 50 > s.stored" }, /* over a second's worth, and over 2 % */
    { "SELECT printf('%s left at %.3f s, before the window closed', who, left_ns / 1e9) "
      "FROM " PROCESSES " WHERE left_ns IS NOT NULL "
      "AND (SELECT count(left_ns) FROM processes) <= " SQL_LEAVERS_SHOWN },
    { crowd_left_sql },
    { "SELECT printf('%s gave no operators: %s', who, error) FROM " OPERATOR_CAPTURES
      " WHERE state = 'failed'" },
    { "SELECT printf('the operators of %d worker%s are still to come; ask again, or use npuprof "
      "stop --wait', n, iif(n = 1, '', 's')) FROM (SELECT count(*) AS n FROM " OPERATOR_CAPTURES
      " WHERE state NOT IN ('imported', 'failed')) WHERE n > 0" },
    { "SELECT printf('starting and stopping the operator profiler paused the model for up to %.0f "
      "ms, and steps are slower while it is on; the latencies include that', longest) "
      "FROM (SELECT max(pause_ms) AS longest FROM " OPERATOR_CAPTURES ") "
      "WHERE longest IS NOT NULL" },
    { .run = check_ranks },
    { stepless_ranks_sql },
    { .run = check_window },
    { "SELECT printf('%d span%s had not ended when recording stopped; the oldest is ''%s'', from "
      "%.3f s', n, CASE n WHEN 1 THEN '' ELSE 's' END, name, first / 1e9) FROM (SELECT count(*) "
      "AS n, min(start_ns) AS first, names.name FROM open_spans o JOIN names ON id = o.name) "
      "WHERE n > 0" },
    { .run = check_sensors },
    { silent_devices_sql },
    { unmetered_cards_sql },
    { "SELECT 'only the first " SQL_MARKS_MAX " marks start phases' "
      "WHERE (SELECT count(*) FROM mark_rows) > " SQL_MARKS_MAX },
    { "SELECT 'only the first " SQL_INSTANCES_MAX " instances are listed' "
      "WHERE (SELECT count(*) FROM instances) > " SQL_INSTANCES_MAX },
    { "SELECT 'findings look at only the first " SQL_SCHEDULERS_MAX
      " schedulers and " SQL_PROCESSES_MAX " processes' "
      "WHERE (SELECT count(*) FROM schedulers) > " SQL_SCHEDULERS_MAX
      " OR (SELECT count(*) FROM processes) > " SQL_PROCESSES_MAX },
};

static int run_query(struct receipt *receipt, const char *sql, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    size_t count = 0;
    int r = session_prepare(receipt->session, &row, sql, error);

    while (r >= 0 && (r = session_step(receipt->session, row, error)) > 0)
        if (count++ < WARNINGS_PER_CHECK)
            r = warn(receipt, error, "%s", row_text(row, 0) ?: "");
    if (r >= 0 && count > WARNINGS_PER_CHECK)
        r = warn(receipt, error, "and %zu more like that", count - WARNINGS_PER_CHECK);
    return r;
}

static int describe_processes(struct session *session, json_t **ret, struct error *error)
{
    json_auto_t *processes = json_array();
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row,
                            "SELECT name AS instance, pid, role, rank, device, " WHEREABOUTS ", "
                            "joined_ns / 1e9 AS joined_s, left_ns / 1e9 AS left_s, produced, "
                            "stored, dropped, node, id FROM " PROCESSES " ORDER BY id",
                            error);

    while (r >= 0 && (r = session_step(session, row, error)) > 0) {
        int last = sqlite3_column_count(row) - 1;
        json_auto_t *process = row_object(row, last);
        json_t *drops = NULL;

        r = rows_pairs(session,
                       "SELECT cause, events FROM process_drops WHERE process = ?1 AND events > 0",
                       sqlite3_column_int64(row, last), &drops, error);
        if (r >= 0 && (json_object_set_new(process, "dropped_by_cause", drops) < 0 ||
                       json_array_append(processes, process) < 0))
            r = error_no_memory(error);
    }
    if (r >= 0)
        *ret = TAKE(processes);
    return r;
}

int receipt_build(struct session *session, const struct request_figures *requests,
                  const struct counters *counters, json_t **ret, struct error *error)
{
    json_auto_t *warnings = json_array(), *events = NULL, *stacks = NULL, *processes = NULL;
    AUTO_FREE char *early_end = NULL;
    struct receipt receipt = { session, requests, counters, warnings };
    int r = rows_objects(session,
                         "SELECT CAST(total(produced) AS INTEGER) AS produced, "
                         "CAST(total(stored) AS INTEGER) AS stored, "
                         "CAST(total(dropped) AS INTEGER) AS dropped FROM " PROCESSES,
                         0, &events, error);

    if (r >= 0)
        r = rows_objects(
            session,
            "SELECT max(hz) AS hz, CAST(total(stored) AS INTEGER) AS stored, "
            "CAST(total(torn) AS INTEGER) AS torn, "
            "CAST(total(missed) AS INTEGER) AS missed, "
            "CAST(total(dropped) AS INTEGER) AS dropped FROM stack_receipts GROUP BY NULL",
            0, &stacks, error);
    if (r >= 0)
        r = describe_processes(session, &processes, error);
    if (r >= 0)
        r = find_early_end(session, &early_end, error);
    for (const struct check *check = checks; r >= 0 && check < checks + LENGTH(checks); check++)
        r = check->sql ? run_query(&receipt, check->sql, error) : check->run(&receipt, error);
    if (r < 0)
        return r;

    *ret = json_pack("{s:O, s:O?, s:O, s:o, s:O}", "events", json_array_get(events, 0), "stacks",
                     json_array_get(stacks, 0), "processes", processes, "ended_early",
                     json_text_or_null(early_end), "warnings", warnings);
    return *ret ? 0 : error_no_memory(error);
}

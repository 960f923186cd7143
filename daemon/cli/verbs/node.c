/* npuprof status, devices and agents: the node as it is now. */
#include "base/container.h"
#include "cli/remote/client.h"
#include "cli/verbs.h"
#include "cli/verbs/fleet_window.h"
#include "cli/verbs/recorder.h"
#include "cli/views/summary.h"
#include "cli/views/terminal.h"
#include "cli/views/view.h"

static void print_status(const json_t *status)
{
    static const struct column columns[] = {
        { "SESSION", "id" },
        { "STATE", "state" },
        { "OPEN FOR", "duration_s", cell_seconds },
        { "NAME", "name", .is_optional = true },
        { "LABELS", "labels", .is_optional = true },
        { 0 },
    };
    bool is_simulated = json_is_true(json_at(status, "driver/simulated"));

    say(stdout, "State    %s", CELL(status, "state", NULL));
    say(stdout, "Daemon   npuprofd %s at %s, up %s", CELL(status, "version", NULL), client_url(),
        CELL(status, "uptime_s", cell_seconds));
    say(stdout, "Agents   %s", CELL(status, "agents", NULL));
    recorder_print_state(json_at(status, "recorder"));
    say(stdout, "Driver   %s, version %s, %s %sdevices", CELL(status, "driver/state", NULL),
        CELL(status, "driver/version", NULL), CELL(status, "driver/devices", NULL),
        is_simulated ? "simulated " : "");
    say(stdout, "Storage  %s, %s free", CELL(status, "storage/path", NULL),
        CELL(status, "storage/free_bytes", cell_bytes));
    terminal_list("Warning  ", json_at(status, "warnings"));
    if (json_array_size(json_at(status, "windows")) > 0) {
        putchar('\n');
        table_print(columns, json_at(status, "windows"));
    }
}

static int run_status(const struct invocation *call, struct error *error)
{
    int r = fleet_check_options(call, error);

    if (r < 0 || fleet_is_wanted(call))
        return r ?: fleet_status(call, error);
    return view_route(call, "/status", print_status, error);
}

const struct verb verb_status = {
    .name = "status",
    .summary = "Say what the daemon is doing",
    .details = "With --nodes, it gives a line for each daemon, as 'npuprof nodes' does.",
    .options = { nodes_options },
    .run = run_status,
};

static void cell_pids(const json_t *processes, char cell[static CELL_SIZE])
{
    json_auto_t *pids = json_array();

    for (size_t i = 0; i < json_array_size(processes); i++)
        json_array_append(pids, json_at(json_array_get(processes, i), "pid"));
    cell_plain(pids, cell);
}

static void print_devices(const json_t *reply)
{
    static const struct column columns[] = {
        DEVICE_COLUMNS,
        { "THROTTLED BY", "throttle_reasons", .is_optional = true },
        { "PIDS", "processes", cell_pids, .is_optional = true },
        { "PROBLEM", "problem", .is_optional = true },
        { 0 },
    };

    view_list(columns, json_at(reply, "devices"), "No devices; 'npuprof status' says why.");
}

static int run_devices(const struct invocation *call, struct error *error)
{
    return view_route(call, "/devices", print_devices, error);
}

const struct verb verb_devices = {
    .name = "devices",
    .summary = "List the NPUs, with their latest readings",
    .run = run_devices,
};

static void cell_container(const json_t *id, char cell[static CELL_SIZE])
{
    const char *text = json_string_value(id) ?: "";

    snprintf(cell, CELL_SIZE, "%.*s", container_short_length(text), text);
}

static void print_agents(const json_t *reply)
{
    static const struct column columns[] = {
        { "PID", "pid" },
        { "UID", "uid" },
        { "INSTANCE", "instance" },
        { "ROLE", "role" },
        { "RANK", "rank" },
        { "NPU", "device" },
        { "RECORDING", "recording" },
        { "CONTAINER", "container", cell_container, .is_optional = true },
        { "NAMESPACE", "pod_namespace", .is_optional = true },
        { "POD", "pod", .is_optional = true },
        { "ENGINE", "facts/engine", .is_optional = true },
        { "VERSION", "facts/engine_version", .is_optional = true },
        { 0 },
    };

    view_list(columns, json_at(reply, "agents"), "No engine is connected.");
}

static int run_agents(const struct invocation *call, struct error *error)
{
    return view_route(call, "/agents", print_agents, error);
}

const struct verb verb_agents = {
    .name = "agents",
    .summary = "List the engines' processes that are connected",
    .run = run_agents,
};

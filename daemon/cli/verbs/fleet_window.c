#include "cli/verbs/fleet_window.h"

#include <signal.h>

#include "analysis/summary/summary.h"
#include "base/text.h"
#include "cli/options.h"
#include "cli/remote/awaiting.h"
#include "cli/verbs.h"
#include "cli/verbs/merge.h"
#include "cli/verbs/window.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"
#include "proto/clock.h"
#include "session/fleet.h"
#include "session/session_id.h"
#include "session/start.h"

// clang-format off
#define NODE_COLUMN { "NODE", "name" }
#define BOUND_COLUMN { "CLOCK ± ms", "clock_bound_ms", .is_optional = true }
#define ERROR_COLUMN { "ERROR", "error/code", .is_optional = true }
// clang-format on

int fleet_check_options(const struct invocation *call, struct error *error)
{
    static const char *const names[] = { "timeout", "capture", "output_path", "force", "no_trace" };

    for (size_t i = 0; i < LENGTH(names) && !fleet_is_wanted(call); i++)
        if (json_object_get(call->options, names[i]))
            return error_usage(error,
                               "--timeout, --capture, -o, -f and --no-trace go with --nodes");
    if (fleet_is_wanted(call) && json_object_get(call->options, "session"))
        return error_usage(error, "each node has a session of its own; give --capture");
    return json_object_get(call->options, "output_path") ? merge_check_output(call, error) : 0;
}

static void print_nodes(const struct fleet *fleet, const struct invocation *call, const char *key,
                        const struct column *columns)
{
    json_auto_t *description = fleet_describe(fleet, key);

    if (call->wants_json)
        terminal_json(description);
    else
        table_print(columns, json_at(description, "nodes"));
}

static void take_answer(struct fleet_node *node, json_t *answer)
{
    json_decref(node->answer);
    node->answer = json_incref(answer);
}

/* The window may have closed by itself meanwhile, and that is no failure. */
static void hand_in_reading(struct fleet_node *node, const char *moment, fleet_step *next)
{
    if (!node->reading) {
        next(node, NULL);
        return;
    }
    json_object_set_new(node->reading, "session", json_string(node->session));
    json_object_set_new(node->reading, "moment", json_string(moment));
    fleet_try(node, "POST", "/clock", node->reading, next);
}

static void after_first_reading(struct fleet_node *node, UNUSED json_t *answer)
{
    hand_in_reading(node, "start", fleet_done);
}

static void after_start(struct fleet_node *node, json_t *answer)
{
    take_answer(node, answer);
    snprintf(node->session, sizeof(node->session), "%.63s", CELL(answer, "session/id", NULL));
    fleet_measure(node, after_first_reading);
}

static void start_node(struct fleet_node *node, UNUSED json_t *answer)
{
    const struct fleet *fleet = node->fleet;
    json_auto_t *params = json_deep_copy(fleet->params);
    json_t *labels = json_object_get(params, "labels");

    json_object_set_new(labels, LABEL_CAPTURE, json_string(fleet->capture));
    json_object_set_new(labels, LABEL_NODE, json_string(node->entry->name));
    json_object_set_new(labels, LABEL_PLACE,
                        json_sprintf("%td/%zu", node - fleet->nodes.items + 1, fleet->nodes.count));
    fleet_ask(node, "POST", "/start_profile", params, after_start);
}

static void name_capture(char id[static FLEET_ID_SIZE])
{
    char plain[SESSION_ID_SIZE];

    session_id_make(plain, clock_ns(CLOCK_REALTIME) / NS_PER_MS, OPENER_OPERATOR);
    snprintf(id, FLEET_ID_SIZE, "%.*s-fleet", (int)(FLEET_ID_SIZE - sizeof("-fleet")), plain);
}

/* What many nodes say is printed once. */
static void print_warnings(const struct fleet *fleet)
{
    json_auto_t *sayers = json_object();
    const char *text;
    json_t *warning, *names;
    size_t i;

    VECTOR_FOREACH (node, &fleet->nodes)
        json_array_foreach (json_at(node->answer, "warnings"), i, warning) {
            text = json_string_value(warning) ?: "";
            if (!json_object_get(sayers, text))
                json_object_set_new(sayers, text, json_array());
            json_array_append_new(json_object_get(sayers, text), json_string(node->entry->name));
        }
    json_object_foreach (sayers, text, names) {
        const char *first = json_string_value(json_array_get(names, 0));

        if (json_array_size(names) > 1)
            say(stderr, "warning: %s and %zu more: %s", first, json_array_size(names) - 1, text);
        else
            say(stderr, "warning: %s: %s", first, text);
    }
}

int fleet_open(struct fleet *fleet, const struct invocation *call, struct error *error)
{
    json_auto_t *params = options_of(call, window_params);

    if (!json_object_get(params, "labels") &&
        json_object_set_new(params, "labels", json_object()) < 0)
        return error_no_memory(error);
    if (!fleet->capture[0])
        name_capture(fleet->capture);
    fleet->params = params;
    terminal_progress("Starting %zu nodes", fleet->nodes.count);

    int r = fleet_run(fleet, start_node, error);
    fleet->params = NULL;
    print_warnings(fleet);
    return r ?: fleet_report(fleet, error);
}

int fleet_start(const struct invocation *call, struct error *error)
{
    static const struct column columns[] = {
        NODE_COLUMN,
        { "SESSION", "session" },
        { "AGENTS", "start/agents" },
        BOUND_COLUMN,
        ERROR_COLUMN,
        { 0 },
    };
    AUTO(fleet) fleet = NULL;
    int r = fleet_new(&fleet, call, error) ?: fleet_open(fleet, call, error);

    if (r < 0)
        return r;
    print_nodes(fleet, call, "start", columns);
    if (!call->wants_json)
        say(stdout, "Capture %s is recording on %zu of %zu nodes. 'npuprof stop --nodes' ends it.",
            fleet->capture, fleet->nodes.count - fleet_count_failures(fleet), fleet->nodes.count);
    return r;
}

static void send_stop(struct fleet_node *node, UNUSED json_t *answer)
{
    json_auto_t *params = json_deep_copy(node->fleet->params);

    if (json_object_set_new(params, "session", json_string(node->session)) < 0)
        fleet_fail(node, "out_of_memory", "out of memory");
    else
        fleet_ask_patiently(node, "POST", "/stop_profile", params, take_answer);
}

static void after_last_reading(struct fleet_node *node, UNUSED json_t *answer)
{
    hand_in_reading(node, "stop", send_stop);
}

static void after_listing(struct fleet_node *node, json_t *listing)
{
    if (fleet_adopt_stored(node, listing))
        send_stop(node, NULL);
}

/* A window that someone opened on this node alone is left alone. */
static void after_status(struct fleet_node *node, json_t *status)
{
    if (fleet_adopt(node, json_at(status, "windows")))
        fleet_measure(node, after_last_reading);
    else
        fleet_ask(node, "GET", "/sessions", NULL, after_listing);
}

static void stop_node(struct fleet_node *node, UNUSED json_t *answer)
{
    fleet_ask(node, "GET", "/status", NULL, after_status);
}

/* All nodes import at once, so waiting for one after another takes no longer. */
static int await_operators(struct fleet *fleet)
{
    struct awaited awaited = { 0 };

    VECTOR_FOREACH (node, &fleet->nodes) {
        struct error error;

        if (node->has_failed)
            continue;
        client_aim(&node->entry->target);
        if (awaiting_wait(&node->answer, fleet->params, &error) < 0)
            fleet_fail(node, error.code, "%s", error.message);
        else
            awaiting_count(&awaited, node->answer);
    }
    client_aim(NULL);
    return awaiting_status(&awaited);
}

static void print_stopped(const struct fleet *fleet, const struct invocation *call)
{
    static const struct column columns[] = {
        NODE_COLUMN,
        { "SESSION", "session" },
        { "WINDOW", "summary/session/duration_s", cell_seconds },
        { "EVENTS", "summary/receipt/events/stored" },
        { "DROPPED", "summary/receipt/events/dropped" },
        BOUND_COLUMN,
        ERROR_COLUMN,
        { 0 },
    };

    print_nodes(fleet, call, "summary", columns);
    if (!call->wants_json)
        say(stdout, "For one timeline: npuprof merge --nodes NODES --capture %s -o FILE.db",
            fleet->capture);
}

int fleet_close(struct fleet *fleet, const struct invocation *call, bool *ended_early,
                struct error *error)
{
    json_auto_t *params = options_of(call, summary_params);
    int status = 0;

    VECTOR_FOREACH (node, &fleet->nodes)
        node->has_failed = false; /* one that was late to start may have started since */
    fleet->params = params;
    terminal_progress("Stopping %zu nodes", fleet->nodes.count);

    int r = fleet_run(fleet, stop_node, error);
    fleet_settle(fleet);
    if (r >= 0 && params_flag(call->options, "wait", false))
        status = await_operators(fleet);
    fleet->params = NULL;
    if (r < 0)
        return r;

    *ended_early = false;
    VECTOR_FOREACH (node, &fleet->nodes)
        *ended_early |= !node->has_failed && window_tell_early_end(node->answer, node->entry->name);

    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL); /* `run` has blocked them, and the windows are closed */

    bool merges = json_object_get(call->options, "output_path");
    r = merges ? merge_fleet(fleet, call, error) : fleet_report(fleet, error);
    if (r >= 0 && !merges)
        print_stopped(fleet, call);
    return r < 0 ? r : status ?: r;
}

int fleet_stop(const struct invocation *call, struct error *error)
{
    AUTO(fleet) fleet = NULL;
    bool ended_early; /* no failure of the stop's */

    return fleet_new(&fleet, call, error) ?: fleet_close(fleet, call, &ended_early, error);
}

/* One call to each node, and a table of the answers. */
static int survey(const struct invocation *call, fleet_step *ask, const json_t *params,
                  const char *key, const struct column *columns, struct error *error)
{
    AUTO(fleet) fleet = NULL;
    int r = fleet_new(&fleet, call, error);

    if (r < 0)
        return r;
    fleet->params = params;
    r = fleet_run(fleet, ask, error) ?: fleet_report(fleet, error);
    if (r >= 0)
        print_nodes(fleet, call, key, columns);
    return r;
}

static void mark_node(struct fleet_node *node, UNUSED json_t *answer)
{
    fleet_ask(node, "POST", "/mark", node->fleet->params, take_answer);
}

int fleet_mark(const struct invocation *call, const json_t *params, struct error *error)
{
    static const struct column columns[] = {
        NODE_COLUMN,
        { "MARKED AT s", "mark/mark/time_s" },
        ERROR_COLUMN,
        { 0 },
    };

    return survey(call, mark_node, params, "mark", columns, error);
}

static void ask_recorder(struct fleet_node *node, UNUSED json_t *answer)
{
    const json_t *change = node->fleet->params;

    fleet_ask(node, change ? "POST" : "GET", "/recorder", change, take_answer);
}

static void cell_on_or_off(const json_t *answer, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%s", !answer ? "-" : json_at(answer, "recorder") ? "on" : "off");
}

int fleet_recorder(const struct invocation *call, const json_t *change, struct error *error)
{
    static const struct column columns[] = {
        NODE_COLUMN,
        { "RECORDER", "answer", cell_on_or_off },
        { "KEEPS", "answer/recorder/seconds", cell_seconds },
        { "HOLDS", "answer/recorder/held_s", cell_seconds },
        { "SIZE", "answer/recorder/max_bytes", cell_bytes },
        ERROR_COLUMN,
        { 0 },
    };

    return survey(call, ask_recorder, change, "answer", columns, error);
}

static void measure_after_status(struct fleet_node *node, json_t *status)
{
    take_answer(node, status);
    fleet_measure(node, fleet_done);
}

static void ask_status(struct fleet_node *node, UNUSED json_t *answer)
{
    fleet_ask(node, "GET", "/status", NULL, measure_after_status);
}

int fleet_status(const struct invocation *call, struct error *error)
{
    static const struct column columns[] = {
        NODE_COLUMN,
        { "STATE", "status/state" },
        { "CAPTURE", "status/session/labels/" LABEL_CAPTURE, .is_optional = true },
        { "AGENTS", "status/agents" },
        { "NPUS", "status/driver/devices" },
        { "VERSION", "status/version" },
        { "FREE", "status/storage/free_bytes", cell_bytes },
        BOUND_COLUMN,
        ERROR_COLUMN,
        { 0 },
    };

    return survey(call, ask_status, NULL, "status", columns, error);
}

static int run_nodes(const struct invocation *call, struct error *error)
{
    int r = call->operands[0]
                ? params_set_text(call->options, nodes_options, "nodes", call->operands[0], error)
                : 0;

    if (r >= 0 && !fleet_is_wanted(call))
        return error_usage(error, "nodes needs HOST[:PORT],..., a file of them, or a DNS name");
    return r ?: fleet_status(call, error);
}

const struct verb verb_nodes = {
    .name = "nodes",
    .operands = "NODES",
    .summary = "Say what many daemons are doing, and how well their clocks can be measured",
    .details = "NODES is as for --nodes. If some do not answer, the exit status is 3.",
    .max_operands = 1,
    .options = { nodes_options },
    .run = run_nodes,
};

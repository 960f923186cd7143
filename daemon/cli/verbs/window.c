/* npuprof start, stop, mark and snapshot. */
#include "cli/verbs/window.h"

#include "analysis/summary/summary.h"
#include "base/text.h"
#include "cli/options.h"
#include "cli/remote/awaiting.h"
#include "cli/remote/client.h"
#include "cli/verbs.h"
#include "cli/verbs/fleet_window.h"
#include "cli/verbs/merge.h"
#include "cli/views/summary.h"
#include "cli/views/terminal.h"
#include "session/start.h"

int window_open(const struct invocation *call, json_t **ret, struct error *error)
{
    json_auto_t *params = options_of(call, window_params);
    int r = client_call("POST", "/start_profile", params, ret, error);

    if (r >= 0)
        terminal_warnings(json_at(*ret, "warnings"));
    return r;
}

bool window_tell_early_end(const json_t *summary, const char *node)
{
    const char *early_end = json_string_value(json_at(summary, "receipt/ended_early"));

    if (early_end)
        say(stderr, "npuprof: %s%s%s", node ?: "", node ? ": " : "", early_end);
    return early_end;
}

int window_close(const struct invocation *call, const char *id, bool *ended_early,
                 struct error *error)
{
    struct awaited awaited = { 0 };
    json_auto_t *params = options_of(call, summary_params);
    json_auto_t *summary = NULL;

    if (id && json_object_set_new(params, "session", json_string(id)) < 0)
        return error_no_memory(error);
    terminal_progress("Stopping");

    int r = client_call("POST", "/stop_profile", params, &summary, error);
    if (r < 0)
        return r;
    if (json_is_true(json_at(summary, "already_stopped")))
        say(stderr, "The window had closed already (reason: %s).",
            CELL(summary, "session/stop_reason", NULL));

    bool waits = params_flag(call->options, "wait", false);
    json_object_del(params, "session");
    r = waits ? awaiting_wait(&summary, params, error) : 0;
    if (r < 0)
        return r;
    (call->wants_json ? terminal_json : summary_print)(summary);
    *ended_early = window_tell_early_end(summary, NULL);
    if (waits)
        awaiting_count(&awaited, summary);
    return awaiting_status(&awaited);
}

static int run_start(const struct invocation *call, struct error *error)
{
    json_auto_t *reply = NULL;
    int r = fleet_check_options(call, error);

    if (r < 0 || fleet_is_wanted(call))
        return r ?: fleet_start(call, error);
    r = window_open(call, &reply, error);
    if (r < 0)
        return r;
    if (call->wants_json)
        terminal_json(reply);
    else
        say(stdout, "Session %s is %s (agents: %s). 'npuprof stop' ends it.",
            CELL(reply, "session/id", NULL), CELL(reply, "session/state", NULL),
            CELL(reply, "agents", NULL));
    return 0;
}

const struct verb verb_start = {
    .name = "start",
    .summary = "Open a capture window",
    .details = "A TIME is in seconds, or like 500ms, 30s, 5m.",
    .options = { window_params, nodes_options, capture_options },
    .run = run_start,
};

static const struct param stop_options[] = {
    { "session", PARAM_TEXT, 1, 128, .help = "Stop this session and no other" },
    { 0 },
};

static int run_stop(const struct invocation *call, struct error *error)
{
    bool ended_early; /* no failure of the stop's */
    int r = fleet_check_options(call, error);

    if (r < 0 || fleet_is_wanted(call))
        return r ?: fleet_stop(call, error);
    return window_close(call, params_text(call->options, "session", NULL), &ended_early, error);
}

const struct verb verb_stop = {
    .name = "stop",
    .summary = "Close the window, and print its summary",
    .details = "With --nodes and -o, the nodes' sessions are fetched and merged.",
    .options = { stop_options, summary_params, wait_options, nodes_options, capture_options,
                 merge_output_options },
    .run = run_stop,
};

static int run_mark(const struct invocation *call, struct error *error)
{
    json_auto_t *params = json_object(), *reply = NULL;
    int r = params_set_text(params, window_params, "name", call->operands[0], error);

    if (r >= 0 && fleet_is_wanted(call))
        return fleet_mark(call, params, error);
    if (r >= 0)
        r = client_call("POST", "/mark", params, &reply, error);
    if (r < 0)
        return r;
    if (call->wants_json)
        terminal_json(reply);
    else
        say(stdout, "Marked: %s", call->operands[0]);
    return 0;
}

const struct verb verb_mark = {
    .name = "mark",
    .operands = "NAME",
    .summary = "Name this moment in the open session",
    .details = "A mark begins a phase, such as a warm-up or one level of concurrency. The summary "
               "has figures for each phase.",
    .min_operands = 1,
    .max_operands = 1,
    .options = { nodes_options },
    .run = run_mark,
};

static int run_snapshot(const struct invocation *call, struct error *error)
{
    json_auto_t *params = options_of(call, snapshot_params);
    json_auto_t *summary = NULL;

    if (json_object_update_new(params, options_of(call, summary_params)) < 0)
        return error_no_memory(error);
    terminal_progress("Saving");

    int r = client_call("POST", "/snapshot", params, &summary, error);
    if (r >= 0)
        (call->wants_json ? terminal_json : summary_print)(summary);
    return r;
}

const struct verb verb_snapshot = {
    .name = "snapshot",
    .summary = "Save the flight recorder's last seconds, and print their summary",
    .options = { snapshot_params, summary_params },
    .run = run_snapshot,
};

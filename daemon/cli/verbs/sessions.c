/* npuprof sessions, show, pin, unpin and rm. */
#include "analysis/summary/summary.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/files/source.h"
#include "cli/options.h"
#include "cli/remote/client.h"
#include "cli/verbs.h"
#include "cli/views/summary.h"
#include "cli/views/terminal.h"
#include "cli/views/view.h"
#include "output/product.h"

static void cell_pin(const json_t *value, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%s", json_is_true(value) ? "yes" : "");
}

static void print_sessions(const json_t *reply)
{
    static const struct column columns[] = {
        { "ID", "id" },
        { "STARTED", "started_at", cell_time },
        { "LENGTH", "duration_s", cell_seconds },
        { "STATE", "state" },
        { "SIZE", "size_bytes", cell_bytes },
        { "PINNED", "pinned", cell_pin, .is_optional = true },
        { "NAME", "name", .is_optional = true },
        { "LABELS", "", cell_labels, .is_optional = true },
        { "PROBLEM", "error", .is_optional = true },
        { 0 },
    };

    view_list(columns, json_at(reply, "sessions"), "No sessions yet; 'npuprof start' opens one.");
}

static int run_sessions(const struct invocation *call, struct error *error)
{
    return view_route(call, "/sessions", print_sessions, error);
}

const struct verb verb_sessions = {
    .name = "sessions",
    .summary = "List the daemon's sessions, newest first",
    .run = run_sessions,
};

static int run_show(const struct invocation *call, struct error *error)
{
    json_auto_t *params = options_of(call, summary_params);
    json_auto_t *summary = NULL;
    int r = source_ask(call->operands[0] ?: "latest", "/summary", product_summary, params, &summary,
                       error);

    if (r >= 0)
        (call->wants_json ? terminal_json : summary_print)(summary);
    return r;
}

const struct verb verb_show = {
    .name = "show",
    .operands = "[SESSION]",
    .summary = "Print a session's summary",
    .details = "SESSION is an id, a name, 'latest' (the default), or the path of a session file.",
    .max_operands = 1,
    .options = { summary_params },
    .run = run_show,
};

struct change {
    const char *method, *suffix, *done;
};

/* Returns the daemon's reply, or the error in its place. */
static json_t *change_one(const struct change *change, const char *id, bool wants_json)
{
    json_auto_t *reply = NULL;
    struct error error;
    int r = strchr(id, '/')
                ? error_set(&error, -EINVAL, "no_such_session",
                            "%s is a path, and this takes the id of one of the "
                            "daemon's sessions; 'npuprof sessions' lists them",
                            id)
                : client_call_session(change->method, id, change->suffix, NULL, &reply, &error);

    if (r < 0) {
        terminal_error(&error);
        return json_pack("{s:o, s:o}", "id", json_text_or_null(id), "error", json_of_error(&error));
    }
    if (!wants_json)
        say(stdout, "%s %s", change->done, json_string_value(json_at(reply, "id")) ?: id);
    return TAKE(reply);
}

/* One that fails does not spare the rest. */
static int change_each(const struct invocation *call, struct change change)
{
    json_auto_t *results = json_pack("{s:[]}", "sessions");
    int status = EXIT_SUCCESS;

    for (char **id = call->operands; *id; id++) {
        json_t *result = change_one(&change, *id, call->wants_json);

        if (!result || json_at(result, "error"))
            status = EXIT_FAILURE;
        json_array_append_new(json_at(results, "sessions"), result);
    }
    if (call->wants_json)
        terminal_json(results);
    return status;
}

static int run_pin(const struct invocation *call, UNUSED struct error *error)
{
    return change_each(call, (struct change){ "POST", "/pin", "Pinned" });
}

static int run_unpin(const struct invocation *call, UNUSED struct error *error)
{
    return change_each(call, (struct change){ "DELETE", "/pin", "Unpinned" });
}

static int run_rm(const struct invocation *call, UNUSED struct error *error)
{
    return change_each(call, (struct change){ "DELETE", "", "Deleted" });
}

#define TAKES_IDS .operands = "ID...", .min_operands = 1, .max_operands = OPERANDS_ANY

const struct verb verb_pin = {
    .name = "pin",
    .summary = "Keep sessions from expiring",
    TAKES_IDS,
    .run = run_pin,
};

const struct verb verb_unpin = {
    .name = "unpin",
    .summary = "Let pinned sessions expire again",
    TAKES_IDS,
    .run = run_unpin,
};

const struct verb verb_rm = {
    .name = "rm",
    .summary = "Delete sessions from the daemon",
    TAKES_IDS,
    .run = run_rm,
};

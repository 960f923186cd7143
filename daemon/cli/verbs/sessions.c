/* npuprof sessions, show, rename, label, pin, unpin and rm. */
#include "analysis/summary/summary.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/files/source.h"
#include "cli/options.h"
#include "cli/remote/client.h"
#include "cli/verbs.h"
#include "cli/views/language.h"
#include "cli/views/summary.h"
#include "cli/views/terminal.h"
#include "cli/views/view.h"
#include "output/product.h"
#include "session/annotation.h"
#include "session/listing.h"
#include "session/start.h"

static void cell_pin(const json_t *value, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%s", json_is_true(value) ? "yes" : "");
}

static void cell_early_end(const json_t *session, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%s",
             json_at(session, "ended_early") ? CELL(session, "stop_reason", NULL) : "");
}

static void print_sessions(const json_t *reply, bool is_filtered)
{
    static const struct column columns[] = {
        { "ID", "id" },
        { "STARTED", "started_at", cell_time },
        { "LENGTH", "duration_s", cell_seconds },
        { "STATE", "state" },
        { "ENDED EARLY", "", cell_early_end, .is_optional = true },
        { "SIZE", "size_bytes", cell_bytes },
        { "PINNED", "pinned", cell_pin, .is_optional = true },
        { "NAME", "name", .is_optional = true },
        { "LABELS", "", cell_labels, .is_optional = true },
        { "PROBLEM", "error", .is_optional = true },
        { 0 },
    };

    view_list(columns, json_at(reply, "sessions"),
              is_filtered ? "No session matches." : "No sessions yet; 'npuprof start' opens one.");
    if (json_at(reply, "next_offset"))
        say(stdout, "There are %s in all; --offset %s lists the next.", CELL(reply, "total", NULL),
            CELL(reply, "next_offset", NULL));
}

static int run_sessions(const struct invocation *call, struct error *error)
{
    json_auto_t *params = options_of(call, listing_params);
    json_auto_t *reply = NULL;
    int r = client_call("GET", "/sessions", params, &reply, error);

    if (r >= 0 && call->wants_json)
        terminal_json(reply);
    else if (r >= 0)
        print_sessions(reply, json_object_size(params) > 0);
    return r;
}

const struct verb verb_sessions = {
    .name = "sessions",
    .summary = "List the daemon's sessions, newest first",
    .options = { listing_params },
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

static int check_not_path(const char *id, struct error *error)
{
    if (strchr(id, '/'))
        return error_set(error, -EINVAL, "no_such_session",
                         "%s is a path, and this takes the id of one of the daemon's sessions; "
                         "'npuprof sessions' lists them",
                         id);
    return 0;
}

static int annotate(const struct invocation *call, const json_t *params, struct error *error)
{
    json_auto_t *session = NULL;
    int r = check_not_path(call->operands[0], error)
                ?: client_call_session("POST", call->operands[0], "", params, &session, error);

    if (r >= 0)
        (call->wants_json ? terminal_json : summary_print_session)(session);
    return r;
}

static int run_rename(const struct invocation *call, struct error *error)
{
    json_auto_t *params = json_object();

    return params_set_text(params, annotation_params, "name", call->operands[1], error)
               ?: annotate(call, params, error);
}

const struct verb verb_rename = {
    .name = "rename",
    .operands = "SESSION NAME",
    .summary = "Give one of the daemon's sessions another name",
    .details = "Its id stays the same. An empty NAME leaves it without one.",
    .min_operands = 2,
    .max_operands = 2,
    .run = run_rename,
};

/* One operand is one label, so its value may hold commas. */
static int add_label(json_t *labels, const char *pair, struct error *error)
{
    const char *equals = strchr(pair, '=');
    AUTO_FREE char *key = equals ? strndup(pair, equals - pair) : NULL;

    if (!key || json_object_set_new(labels, key, json_string(equals + 1)) < 0)
        return error_usage(error, "a label is KEY=VALUE in UTF-8, not '%s'", pair);
    return 0;
}

static int run_label(const struct invocation *call, struct error *error)
{
    json_t *removed = json_at(call->options, "remove");
    json_auto_t *params = json_pack("{s:{}, s:O?}", "labels", "remove_labels", removed);
    int r = removed || call->operands[1] ? 0 : error_usage(error, "give KEY=VALUE or --remove KEY");

    for (char **pair = call->operands + 1; r >= 0 && *pair; pair++)
        r = add_label(json_at(params, "labels"), *pair, error);
    return r ?: annotate(call, params, error);
}

static const struct param label_options[] = {
    { "remove", PARAM_LIST, 1, WINDOW_TEXT_MAX, .help = "Remove the labels with these keys" },
    { 0 },
};

const struct verb verb_label = {
    .name = "label",
    .operands = "SESSION [KEY=VALUE...]",
    .summary = "Set or remove labels of one of the daemon's sessions",
    .details = "Its other labels stay as they are.",
    .min_operands = 1,
    .max_operands = OPERANDS_ANY,
    .options = { label_options },
    .run = run_label,
};

struct change {
    const char *method, *suffix, *done;
};

/* Returns the daemon's reply, or the error in its place. */
static json_t *change_one(const struct change *change, const char *id, bool wants_json)
{
    json_auto_t *reply = NULL;
    struct error error;
    int r = check_not_path(id, &error)
                ?: client_call_session(change->method, id, change->suffix, NULL, &reply, &error);

    if (r < 0) {
        terminal_error(&error);
        return json_pack("{s:o, s:o}", "id", json_text_or_null(id), "error", json_of_error(&error));
    }
    if (!wants_json)
        say(stdout, "%s %s", PHRASE(change->done), json_string_value(json_at(reply, "id")) ?: id);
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

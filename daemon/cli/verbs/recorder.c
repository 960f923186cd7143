/* npuprof recorder: the flight recorder and its triggers, shown and switched. */
#include "cli/verbs/recorder.h"

#include "base/text.h"
#include "cli/options.h"
#include "cli/remote/client.h"
#include "cli/verbs.h"
#include "cli/verbs/fleet_window.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"
#include "session/start.h"

void recorder_print_state(const json_t *recorder)
{
    if (!recorder) {
        say(stdout, "Recorder off");
        return;
    }
    say(stdout, "Recorder on, holding %s of %s, in %s of %s",
        CELL(recorder, "held_s", cell_seconds), CELL(recorder, "seconds", cell_seconds),
        CELL(recorder, "bytes", cell_bytes), CELL(recorder, "max_bytes", cell_bytes));
}

static void print_recorder(const json_t *reply)
{
    static const struct column columns[] = {
        { "TRIGGER", "name" },
        { "ENABLED", "enabled" },
        { "FIRINGS", "firings" },
        { "SAVES", "saves" },
        { 0 },
    };
    json_auto_t *rows = json_array();
    const char *name;
    json_t *trigger;

    recorder_print_state(json_at(reply, "recorder"));
    if (json_at(reply, "webhook"))
        say(stdout, "Webhook  %s sent, %s failed", CELL(reply, "webhook/sent", NULL),
            CELL(reply, "webhook/failed", NULL));
    if (json_at(reply, "webhook/problem"))
        say(stdout, "Warning  %s", json_text_at(reply, "webhook/problem"));
    json_object_foreach (json_at(reply, "triggers"), name, trigger)
        if (json_object_set_new(trigger, "name", json_string(name)) == 0)
            json_array_append(rows, trigger);
    putchar('\n');
    table_print(columns, rows);
}

/* Leaves `*ret` NULL if nothing is to change. */
static int read_change(const struct invocation *call, json_t **ret, struct error *error)
{
    const char *word = call->operands[0];
    json_auto_t *params = options_of(call, recorder_params);

    if (word && !text_equal(word, "on") && !text_equal(word, "off"))
        return error_usage(error, "say 'on' or 'off', as in: npuprof recorder on --seconds 2m");
    if (word && text_equal(word, "off")) {
        if (json_object_size(params))
            return error_usage(error, "--seconds and --size go with 'on'");
        json_object_set_new(params, "seconds", json_integer(0));
    }
    if (word || json_object_size(params))
        *ret = TAKE(params);
    return 0;
}

static int run_recorder(const struct invocation *call, struct error *error)
{
    json_auto_t *change = NULL;
    json_auto_t *reply = NULL;
    int r = fleet_check_options(call, error) ?: read_change(call, &change, error);

    if (r < 0 || fleet_is_wanted(call))
        return r ?: fleet_recorder(call, change, error);
    r = client_call(change ? "POST" : "GET", "/recorder", change, &reply, error);
    if (r >= 0)
        (call->wants_json ? terminal_json : print_recorder)(reply);
    return r;
}

const struct verb verb_recorder = {
    .name = "recorder",
    .operands = "[on|off]",
    .summary = "Show the flight recorder and its triggers, or turn it on or off, or resize it",
    .details = "Giving a size or a time turns it on. A change lasts until the daemon restarts; to "
               "keep it, set recorder and recorder_size in the configuration.",
    .max_operands = 1,
    .options = { recorder_params, nodes_options },
    .run = run_recorder,
};

/* npuprof top: the engines' rates and latencies, and the NPUs, live. */
#include "base/text.h"
#include "cli/remote/client.h"
#include "cli/verbs.h"
#include "cli/views/screen.h"
#include "cli/views/summary.h"
#include "cli/views/terminal.h"
#include "cli/views/view.h"

#define NAME_WIDTH 18

static const struct param top_params[] = {
    { "interval", PARAM_DURATION, 0.1, 3600, .help = "Time between updates; by default, 1s" },
    { "once", PARAM_BOOLEAN, .help = "Print once and exit, as when the output is piped" },
    { 0 },
};

/* At most five characters up to 99,999, so that the columns keep still. */
static void cell_short(const json_t *value, char cell[static CELL_SIZE])
{
    double number = json_number_value(value);

    if (number < 99999.5)
        snprintf(cell, CELL_SIZE, "%.*f", number < 99.95, number);
    else
        snprintf(cell, CELL_SIZE, "%.0fk", number / 1000);
}

static void cell_hundredths(const json_t *value, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%.0f", 100 * json_number_value(value));
}

/* A model's name is often its path, and the end tells it from the others. */
static void cell_name(const json_t *value, char cell[static CELL_SIZE])
{
    AUTO_FREE char *name = terminal_escape(json_string_value(value) ?: "");
    const char *end = name ?: "";
    bool is_cut = terminal_width(end) > NAME_WIDTH;

    while (is_cut && terminal_width(end) > NAME_WIDTH - 2)
        end += text_character_size(end, strlen(end)) ?: 1;
    snprintf(cell, CELL_SIZE, "%s%s", is_cut ? ".." : "", end);
}

/* Copies of a model are told apart by their first process. */
static json_t *label_of(const json_t *engine, const json_t *engines)
{
    const char *name = CELL(engine, "instance", NULL);
    int namesakes = 0;

    for (size_t i = 0; i < json_array_size(engines); i++)
        namesakes += text_equal(name, CELL(json_array_get(engines, i), "instance", NULL));
    if (namesakes == 1)
        return json_string(name);
    return json_sprintf("%s:%s", name, CELL(json_array_get(json_at(engine, "pids"), 0), "", NULL));
}

static void print_paces(const json_t *engines)
{
    static const struct column columns[] = {
        { "INSTANCE", "label", cell_name },
        { "STEP ms", "traffic/mean_step_ms", cell_short },
        { "DEVICE GAPS %", "traffic/device_gap_share", cell_hundredths },
        { "HOST SETS THE PACE %", "traffic/host_paced_share", cell_hundredths },
        { 0 },
    };
    json_auto_t *rows = json_array();

    for (size_t i = 0; i < json_array_size(engines); i++)
        if (json_at(json_array_get(engines, i), "traffic/mean_step_ms"))
            json_array_append(rows, json_array_get(engines, i));
    if (json_array_size(rows) == 0)
        return;
    putchar('\n');
    table_print(columns, rows);
}

static void print_engines(const json_t *engines)
{
    static const struct column columns[] = {
        { "INSTANCE", "label", cell_name },
        { "REQ/S", "traffic/requests_per_s", cell_short },
        { "TOK/S", "traffic/output_tokens_per_s", cell_short },
        { "TTFT", "traffic/ttft_ms/p50", cell_short },
        { "P99", "traffic/ttft_ms/p99", cell_short },
        { "ITL", "traffic/itl_ms/p50", cell_short },
        { "P99", "traffic/itl_ms/p99", cell_short },
        { "BATCH", "traffic/mean_batch_size", cell_short },
        { "WAIT", "traffic/max_waiting" },
        { "KV %", "traffic/max_kv_usage", cell_hundredths },
        { 0 },
    };
    json_auto_t *rows = json_deep_copy(engines);
    size_t i, recording = 0;
    json_t *row;

    json_array_foreach (rows, i, row) {
        json_object_set_new(row, "label", label_of(row, engines));
        recording += json_at(row, "traffic") != NULL;
    }
    view_list(columns, rows, "No engine is connected.");
    if (recording > 0)
        say(stdout, "Over the last 10 s. TTFT and ITL are medians in ms; WAIT and KV are peaks.");
    if (recording < json_array_size(rows))
        say(stdout, "Rates and latencies need a window ('npuprof start') or the flight recorder.");
    print_paces(rows);
}

static void print_devices(const json_t *devices)
{
    static const struct column columns[] = {
        DEVICE_COLUMNS,
        { 0 },
    };
    json_t *device;
    size_t i;

    view_list(columns, devices, "No devices; 'npuprof status' says why.");
    json_array_foreach (devices, i, device) {
        if (json_array_size(json_at(device, "throttle_reasons")) > 0)
            say(stdout, "NPU %s is throttled: %s", CELL(device, "id", NULL),
                CELL(device, "throttle_reasons", NULL));
        if (json_at(device, "problem"))
            say(stdout, "NPU %s: %s", CELL(device, "id", NULL), CELL(device, "problem", NULL));
    }
}

static void print_node(const json_t *node)
{
    const json_t *status = json_at(node, "status");

    say(stdout, "npuprofd at %s: %s, flight recorder %s", client_url(), CELL(status, "state", NULL),
        json_at(status, "recorder") ? "on" : "off");
    if (json_at(status, "session"))
        say(stdout, "Session %s, open for %s", CELL(status, "session/id", NULL),
            CELL(status, "session/duration_s", cell_seconds));
    putchar('\n');
    print_engines(json_at(node, "engines"));
    putchar('\n');
    print_devices(json_at(node, "devices"));
    terminal_list("Warning  ", json_at(status, "warnings"));
}

static void print_outage(const json_t *message)
{
    terminal_wrap(json_string_value(message) ?: "", 0);
    say(stdout, "Trying again; q quits.");
}

/* None of these routes reads a session or the disk. */
static int fetch_node(json_t **ret, struct error *error)
{
    json_auto_t *status = NULL, *engines = NULL, *devices = NULL;
    int r = client_call("GET", "/status", NULL, &status, error);

    r = r < 0 ? r : client_call("GET", "/engines", NULL, &engines, error);
    r = r < 0 ? r : client_call("GET", "/devices", NULL, &devices, error);
    if (r < 0)
        return r;
    *ret = json_pack("{s:O, s:O?, s:O?}", "status", status, "engines", json_at(engines, "engines"),
                     "devices", json_at(devices, "devices"));
    return *ret ? 0 : error_no_memory(error);
}

/* Outlasts a restart of the daemon. */
static void redraw(void)
{
    json_auto_t *node = NULL;
    struct error error;

    if (fetch_node(&node, &error) >= 0) {
        screen_draw(print_node, node);
        return;
    }

    json_auto_t *message = json_string(error.message);
    screen_draw(print_outage, message);
}

static int run_top(const struct invocation *call, struct error *error)
{
    json_auto_t *node = NULL;
    int r = fetch_node(&node, error);

    if (r < 0)
        return r;
    if (call->wants_json || params_flag(call->options, "once", false) || !screen_is_available()) {
        (call->wants_json ? terminal_json : print_node)(node);
        return 0;
    }

    screen_enter();
    screen_draw(print_node, node);
    while (screen_wait((int)(1000 * params_number(call->options, "interval", 1))))
        redraw();
    screen_leave();
    return 0;
}

const struct verb verb_top = {
    .name = "top",
    .summary = "Watch the engines' rates and latencies, and the NPUs",
    .details = "q quits. Rates and latencies cover the last 10 seconds, and exist while a window "
               "is open or the flight recorder is on. It opens no window itself.",
    .options = { top_params },
    .run = run_top,
};

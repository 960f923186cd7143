/* npuprof history: what a node, or each of many, served in some range of the past. */
#include "cli/views/history.h"

#include "base/json.h"
#include "base/moment.h"
#include "cli/options.h"
#include "cli/remote/client.h"
#include "cli/remote/fleet.h"
#include "cli/verbs.h"
#include "cli/verbs/fleet_window.h"
#include "cli/views/terminal.h"
#include "proto/clock.h"

#define ROWS_MAX 30

static const struct param history_options[] = {
    { "from", PARAM_TEXT, 1, MOMENT_TEXT_MAX, .help = "The range's start, in place of START" },
    { "to", PARAM_TEXT, 1, MOMENT_TEXT_MAX, .help = "The range's end, in place of END" },
    { "interval", PARAM_DURATION, 1, 366 * DAY_S, .help = "The time that each row covers" },
    { "instance", PARAM_TEXT, 1, 1024, .help = "Only this served model" },
    { "baseline_from", PARAM_TEXT, 1, MOMENT_TEXT_MAX,
      .help = "Compare with the range that starts then, and not with what is usual" },
    { "baseline_to", PARAM_TEXT, 1, MOMENT_TEXT_MAX,
      .help = "Its end; by default, it is as long as the range" },
    { 0 },
};

static int take_operands(const struct invocation *call, json_t *params, struct error *error)
{
    static const char *const names[] = { "from", "to" };
    int r = 0;

    for (int i = 0; r >= 0 && i < call->operand_count && i < (int)LENGTH(names); i++)
        r = json_object_get(params, names[i])
                ? error_usage(error, "give the range as START and END, or with --from and --to")
                : params_set_text(params, history_options, names[i], call->operands[i], error);
    return r;
}

/* Times are read here, in the user's own zone, which the daemon's may not be. */
static int resolve_times(json_t *params, struct error *error)
{
    int64_t now_s = clock_ns(CLOCK_REALTIME) / NS_PER_S;
    struct wall_range range, baseline;
    int r = wall_ranges_parse(&range, &baseline, params, now_s, error);

    if (r < 0) {
        error->code = "usage";
        return r;
    }
    json_object_set_new(params, "from", json_of_time(range.from_s));
    if (range.to_s == now_s + 1) /* the daemon's now, so that the minute in progress is in it */
        json_object_del(params, "to");
    else
        json_object_set_new(params, "to", json_of_time(range.to_s));
    if (baseline.to_s > baseline.from_s) {
        json_object_set_new(params, "baseline_from", json_of_time(baseline.from_s));
        json_object_set_new(params, "baseline_to", json_of_time(baseline.to_s));
    }
    return 0;
}

static void take_history(struct fleet_node *node, json_t *answer)
{
    node->answer = json_incref(answer);
}

static void ask_history(struct fleet_node *node, UNUSED json_t *answer)
{
    fleet_ask(node, "GET", "/history", node->fleet->params, take_history);
}

static int run_on_nodes(const struct invocation *call, json_t *params, struct error *error)
{
    AUTO(fleet) fleet = NULL;
    int r = fleet_new(&fleet, call, error);

    if (r < 0)
        return r;
    json_object_set_new(params, "bins", json_true());
    fleet->params = params;
    r = fleet_run(fleet, ask_history, error) ?: fleet_report(fleet, error);
    if (r < 0)
        return r;

    json_auto_t *answer = fleet_describe(fleet, "history");
    json_object_set_new(answer, "total", history_sum_nodes(json_at(answer, "nodes")));
    (call->wants_json ? terminal_json : history_print_nodes)(answer);
    return r;
}

static int run_history(const struct invocation *call, struct error *error)
{
    json_auto_t *params = options_of(call, history_options), *answer = NULL;
    int r = fleet_check_options(call, error)
                ?: take_operands(call, params, error) ?: resolve_times(params, error);

    if (r < 0)
        return r;
    if (!call->wants_json && !json_object_get(params, "interval"))
        json_object_set_new(params, "max_intervals", json_integer(ROWS_MAX));
    if (fleet_is_wanted(call))
        return run_on_nodes(call, params, error);
    r = client_call("GET", "/history", params, &answer, error);
    if (r >= 0)
        (call->wants_json ? terminal_json : history_print)(answer);
    return r;
}

const struct verb verb_history = {
    .name = "history",
    .operands = "[START [END]]",
    .summary = "Look back on what was served, and say what was different from usual",
    .details =
        "A time is such as 03:00, yesterday, 'monday 9am', 'last night', '2026-01-31 03:00' or "
        "an age such as 2h. The range is the last hour by default. Without END it lasts until "
        "now, and a day alone is all of that day. The history grows while the flight "
        "recorder is on.",
    .max_operands = 2,
    .options = { history_options, nodes_options },
    .run = run_history,
};

/* npuprof stacks: where the engines' threads are now. */
#include "cli/views/stacks.h"
#include "analysis/stacks/groups.h"
#include "base/json.h"
#include "cli/remote/fleet.h"
#include "cli/verbs.h"
#include "cli/verbs/fleet_window.h"
#include "cli/views/terminal.h"

static const struct param options[] = {
    { "instances", PARAM_LIST, 1, 255, .help = "Only of these served models" },
    { 0 },
};

static void keep_answer(struct fleet_node *node, json_t *answer)
{
    node->answer = json_incref(answer);
}

static void ask_node(struct fleet_node *node, UNUSED json_t *answer)
{
    fleet_ask(node, "GET", "/stacks", node->fleet->params, keep_answer);
}

static void add_node(json_t *threads, json_t *warnings, const struct fleet_node *node)
{
    json_t *item;
    size_t i;

    json_array_foreach (json_object_get(node->answer, "threads"), i, item) {
        json_object_set_new(item, "node", json_text_or_null(node->entry->name));
        json_array_append(threads, item);
    }
    json_array_foreach (json_object_get(node->answer, "warnings"), i, item)
        json_array_append_new(
            warnings, json_sprintf("%s: %s", node->entry->name, json_string_value(item) ?: ""));
}

/* Gives an exit status, as fleet_report() does. */
static int ask_fleet(const struct invocation *call, const json_t *params, json_t **ret,
                     struct error *error)
{
    json_auto_t *threads = json_array(), *warnings = json_array();
    AUTO(fleet) fleet = NULL;
    int r = fleet_new(&fleet, call, error);

    if (r < 0)
        return r;
    fleet->params = params;
    r = fleet_run(fleet, ask_node, error) ?: fleet_report(fleet, error);
    if (r < 0)
        return r;
    VECTOR_FOREACH (node, &fleet->nodes)
        add_node(threads, warnings, node);
    *ret = json_pack("{s:O, s:O, s:o}", "threads", threads, "warnings", warnings, "stacks",
                     stack_groups(threads));
    return *ret ? r : error_no_memory(error);
}

static int run(const struct invocation *call, struct error *error)
{
    json_auto_t *params = json_pack("{s:O*}", "instances", json_at(call->options, "instances"));
    json_auto_t *reply = NULL;
    int r = fleet_check_options(call, error);

    if (r >= 0)
        r = fleet_is_wanted(call) ? ask_fleet(call, params, &reply, error)
                                  : client_call("GET", "/stacks", params, &reply, error);
    if (r < 0)
        return r;
    if (call->wants_json) {
        terminal_json(reply);
        return r;
    }
    if (json_array_size(json_at(reply, "stacks")))
        stacks_print(json_at(reply, "stacks"));
    else if (!json_array_size(json_at(reply, "warnings")))
        say(stdout, "No %sengine is connected.", json_object_size(params) ? "such " : "");
    terminal_warnings(json_at(reply, "warnings"));
    return r;
}

const struct verb verb_stacks = {
    .name = "stacks",
    .summary = "Print the engines' Python stacks now, for a service that hangs",
    .details = "Equal stacks are grouped, and the odd one comes first. It needs no window, leaves "
               "an open one alone and stores nothing.",
    .options = { options, nodes_options },
    .run = run,
};

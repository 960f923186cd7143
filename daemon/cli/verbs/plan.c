#include "analysis/plan/plan.h"
#include "cli/files/source.h"
#include "cli/options.h"
#include "cli/verbs.h"
#include "cli/views/plan.h"
#include "cli/views/terminal.h"

static int run_plan(const struct invocation *call, struct error *error)
{
    json_auto_t *params = options_of(call, plan_params), *plan = NULL;
    int r = source_ask(call->operands[0] ?: "latest", "/plan", plan_build, params, &plan, error);

    terminal_progress_end();
    if (r < 0)
        return r;
    (call->wants_json ? terminal_json : plan_print)(plan);
    return json_is_string(json_object_get(plan, "cannot_tell")) ? EXIT_INCONCLUSIVE : 0;
}

const struct verb verb_plan = {
    .name = "plan",
    .operands = "[SESSION]",
    .summary = "Predict what other settings or another load would do",
    .details = "It replays the session's requests through a model of the engine's scheduler, with "
               "the step times that the session shows. With a limit, it finds the highest rate "
               "within it. The exit status is 3 if the session cannot tell.",
    .max_operands = 1,
    .options = { plan_params },
    .run = run_plan,
};

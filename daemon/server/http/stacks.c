#include "server/http/stacks.h"

#include "analysis/stacks/groups.h"
#include "server/http/server.h"

const struct param stacks_params[] = {
    { "instances", PARAM_LIST, 1, 255 },
    { 0 },
};

static void answer(void *context, json_t *result)
{
    struct exchange *exchange = context;
    int r = json_object_set_new(result, "stacks", stack_groups(json_object_get(result, "threads")));

    call_finish(&exchange->call, r < 0 ? error_no_memory(&exchange->error) : 0, result,
                &exchange->error);
}

void stacks_tell(struct exchange *exchange)
{
    int r = node_poll_stacks(exchange->server->service->node, exchange->call.params, answer,
                             exchange, &exchange->error);

    if (r < 0)
        call_finish(&exchange->call, r, NULL, &exchange->error);
}

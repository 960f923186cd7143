#include "analysis/stacks/waits.h"

#include "base/text.h"

/* vLLM's queue in shared memory, of which SGLang has a copy. It may spin while it waits. */
#define SHARED_QUEUE "/distributed/device_communicators/shm_broadcast.py"

static const char *const polling_functions[] = { "acquire_read", "acquire_write", "recv",
                                                 "spin_until_readable", "_wait_until_readable" };

/* Of vLLM's KVConnectorBase_V1, which anyone may implement: those that a step waits for. */
static const char *const connector_methods[] = { "get_num_new_matched_tokens", "start_load_kv",
                                                 "wait_for_layer_load", "save_kv_layer",
                                                 "wait_for_save" };

/* A module may be a folder. A row without a function is about all of them. */
static const struct {
    const char *module, *function;
    enum wait wait;
} waits[] = {
    { "torch/distributed/", NULL, WAIT_COLLECTIVE },
    { "torch_npu/distributed/", NULL, WAIT_COLLECTIVE },

    { "torch/cuda/", "synchronize", WAIT_DEVICE },
    { "torch/accelerator/", "synchronize", WAIT_DEVICE },
    { "torch_npu/npu/", "synchronize", WAIT_DEVICE },

    /* uvloop has no frames, so its caller is innermost while it waits. */
    { "asyncio/runners.py", "run", WAIT_EVENT_LOOP },
    { "uvloop/", NULL, WAIT_EVENT_LOOP },
    { "selectors.py", "select", WAIT_EVENT_LOOP },
    { "ray/_private/worker.py", "main_loop", WAIT_EVENT_LOOP },

    { "threading.py", "wait", WAIT_PRIMITIVE },
    { "threading.py", "join", WAIT_PRIMITIVE },
    { "threading.py", "_wait_for_tstate_lock", WAIT_PRIMITIVE },
    { "concurrent/futures/thread.py", "_worker", WAIT_PRIMITIVE },
    { "multiprocessing/connection.py", NULL, WAIT_PRIMITIVE },
    { "multiprocessing/queues.py", "get", WAIT_PRIMITIVE },
    { "multiprocessing/synchronize.py", NULL, WAIT_PRIMITIVE },
    { "socket.py", "accept", WAIT_PRIMITIVE },
    { "zmq/", NULL, WAIT_PRIMITIVE },
    { "ray/", NULL, WAIT_PRIMITIVE },
};

enum wait wait_of_function(const struct function *function)
{
    for (size_t i = 0; i < LENGTH(polling_functions); i++)
        if (text_equal(function->name, polling_functions[i]) &&
            strstr(function->file, SHARED_QUEUE))
            return WAIT_POLLING;
    for (size_t i = 0; i < LENGTH(connector_methods); i++)
        if (text_equal(function->name, connector_methods[i]))
            return WAIT_KV_CONNECTOR;
    for (size_t i = 0; function->owner != OWNER_USER && i < LENGTH(waits); i++)
        if (text_after(function->module, waits[i].module) &&
            (!waits[i].function || text_equal(function->name, waits[i].function)))
            return waits[i].wait;
    return WAIT_NONE;
}

bool stack_waits(const struct call_tree *tree, const struct stack_kind *kind, bool has_peers)
{
    const struct call *call = &tree->calls.items[kind->call];
    bool is_users = stack_is_users(tree, kind), is_plugged_in = stack_is_plugged_in(tree, kind);

    if (call->waits & 1 << WAIT_POLLING)
        return true;

    switch (call_function(tree, kind->call)->wait) {
    case WAIT_COLLECTIVE: /* on an NPU, launching one is work */
        return kind->state != STATE_RUNNING;
    case WAIT_DEVICE:
        return !is_plugged_in;
    case WAIT_EVENT_LOOP:
        return stack_may_be_blocked(kind) && !kind->span;
    case WAIT_PRIMITIVE:
        /* Between its spans, an engine waits like this. Code that was added to it holds it up. */
        return kind->state != STATE_RUNNING && !is_plugged_in && !kind->span &&
               (!is_users || has_peers);
    default:
        return false;
    }
}

#include "output/web/flame.h"

#include "analysis/diagnosis/rule.h"
#include "analysis/hotspots/selection.h"
#include "base/json.h"

#define FRAMES_MAX 4000

/* A function with its callers, whatever their lines. Links are indexes, of which 0 is none. */
struct node {
    const struct function *function; /* NULL at the root, which is the process */
    double time_ns;
    uint32_t first_callee, next;
};

struct flame {
    const struct call_tree *tree;
    VECTOR(struct node) nodes; /* of the process at hand */
    json_t *frames;            /* callers before their callees */
    double total_ns, least_ns; /* narrower frames than the latter are left out */
};

static void flame_clear(struct flame *flame)
{
    vector_clear(&flame->nodes);
    json_decref(flame->frames);
}

/* 0 without memory. */
static uint32_t find_callee(struct flame *flame, uint32_t caller, const struct function *function)
{
    uint32_t first = flame->nodes.items[caller].first_callee;

    for (uint32_t callee = first; callee; callee = flame->nodes.items[callee].next)
        if (flame->nodes.items[callee].function == function)
            return callee;
    if (!vector_push(&flame->nodes, (struct node){ function, .next = first }))
        return 0;
    return flame->nodes.items[caller].first_callee = flame->nodes.count - 1;
}

static bool add_stack(struct flame *flame, const struct profile_entry *entry)
{
    const struct function *functions[CALLS_DEPTH_MAX];
    size_t count = 0;

    CALLERS_FOREACH (call, flame->tree, entry->kind->call)
        functions[count++] = call_function(flame->tree, call);
    flame->nodes.items[0].time_ns += entry->time_ns;
    for (uint32_t node = 0; count-- > 0;) {
        node = find_callee(flame, node, functions[count]);
        if (!node)
            return false;
        flame->nodes.items[node].time_ns += entry->time_ns;
    }
    return true;
}

/* A callee is never wider than its caller, so what remains is still a tree. */
static void drop_narrowest(struct flame *flame)
{
    flame->least_ns *= 2;
    for (size_t i = json_array_size(flame->frames); i-- > 0;)
        if (number_at(json_array_get(flame->frames, i), "ms") < ms(flame->least_ns))
            json_array_remove(flame->frames, i);
}

static json_t *describe_node(const struct node *node, const struct selected_process *selected)
{
    if (!node->function)
        return json_pack("{s:o, s:s?}", "name", json_text_or_null(PROCESS_NAME(selected->process)),
                         "instance", selected->instance);

    json_auto_t *function = function_describe(node->function, COUNT_UNKNOWN);
    return json_pack("{s:O, s:O, s:O}", "name", json_at(function, "qualified_name"), "module",
                     json_at(function, "module"), "owner", json_at(function, "owner"));
}

static bool add_frames(struct flame *flame, const struct selected_process *selected,
                       const struct node *node, int depth)
{
    if (node->time_ns < flame->least_ns)
        return true;

    json_auto_t *frame = json_pack("{s:i, s:f}", "depth", depth, "ms", ms(node->time_ns));
    if (json_object_update_new(frame, describe_node(node, selected)) < 0 ||
        json_array_append(flame->frames, frame) < 0)
        return false;
    while (json_array_size(flame->frames) > FRAMES_MAX)
        drop_narrowest(flame);
    for (uint32_t callee = node->first_callee; callee; callee = flame->nodes.items[callee].next)
        if (!add_frames(flame, selected, &flame->nodes.items[callee], depth + 1))
            return false;
    return true;
}

static bool add_process(void *context, const struct selected_process *selected)
{
    struct flame *flame = context;

    flame->nodes.count = 0;
    if (!vector_push(&flame->nodes, (struct node){ 0 }))
        return false;
    VECTOR_FOREACH (entry, &selected->profile->entries)
        if (!add_stack(flame, entry))
            return false;
    flame->total_ns += flame->nodes.items[0].time_ns;
    return add_frames(flame, selected, flame->nodes.items, 0);
}

int flame_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    AUTO(selection) selection = NULL;
    int r = selection_new(&selection, session, params, error);

    if (r < 0)
        return r;

    CLEANUP(flame_clear)
    struct flame flame = { &selection_stacks(selection)->tree, .frames = json_array(),
                           .least_ns = 1000 };
    r = selection_scan(selection, add_process, &flame, error);
    if (r < 0)
        return r;
    *ret = json_pack("{s:f, s:O}", "total_ms", ms(flame.total_ns), "frames", flame.frames);
    return *ret ? 0 : error_no_memory(error);
}

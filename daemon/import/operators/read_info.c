/* The small files that say who was profiled, and how. */
#include <sys/param.h>

#include "base/parse/json_walk.h"
#include "import/operators/collectives.h"
#include "import/operators/readers.h"

struct info {
    struct loader *loader;
    int64_t device; /* that the file is about, if it is about one */
    int64_t member; /* the next, in a list of a group's ranks */
};

static void take_member(struct info *info, struct strview group, int64_t rank)
{
    char id[GROUP_ID_SIZE];

    writer_put(info->loader->writer, "INSERT OR IGNORE INTO group_members VALUES (?, ?, ?)",
               TEXT(collective_group_id(group, id)), INTEGER(info->member++), INTEGER(rank));
}

static void take(void *context, const struct json_place *place, struct strview value)
{
    struct info *info = context;
    struct loader *loader = info->loader;
    struct output_state *now = &loader->now;
    struct strview key = place->keys[MAX(place->depth, 1) - 1];

    if (place->depth == 1 && strview_is(key, "rank_id"))
        *(info->device == UNKNOWN ? &now->rank : &now->device_ranks[info->device]) =
            strview_index(value);
    else if (strview_is(key, "cann_version"))
        strview_copy(value, now->cann_version, sizeof(now->cann_version));
    else if (strview_is(key, "torch_npu_version"))
        strview_copy(value, now->torch_npu_version, sizeof(now->torch_npu_version));
    else if (strview_is(key, "_profiler_level"))
        strview_copy(value, now->level, sizeof(now->level));
    else if (strview_is(key, "world_size"))
        loader->world_size = MAX(loader->world_size, strview_index(value));
    else if (place->depth == 4 && strview_is(place->keys[2], "global_ranks"))
        take_member(info, place->keys[1], strview_index(value));
}

static void end_list(void *context, UNUSED const struct json_place *place)
{
    ((struct info *)context)->member = 0;
}

int read_info(struct loader *loader, const char *path, struct error *error)
{
    static const struct json_visitor visitor = { take, end_list };
    int64_t device = strview_index(strview_after(strview_of(strrchr(path, '/')), "/info.json."));
    struct info info = { loader, device < DEVICES_MAX ? device : UNKNOWN };

    if (info.device != UNKNOWN)
        loader_profile(loader, info.device);
    return json_walk(&loader->observer, path, &visitor, &info, error);
}

/*
 * communication.json and communication_matrix.json. msprof keys them by NAME@GROUP; torch_npu puts
 * the levels "stepN" and "collective" or "p2p" above that.
 */
#include "base/parse/json_walk.h"
#include "import/operators/collectives.h"
#include "import/operators/readers.h"

#define WORD_SIZE 48
#define LINKS_MAX 8

/* Where a value lies: under which collective, and how far below it. */
struct position {
    int64_t step;
    struct strview name, group;
    const struct strview *keys;
    unsigned depth;
};

struct link {
    char name[WORD_SIZE], size[WORD_SIZE], time[WORD_SIZE];
};

struct report {
    struct loader *loader;
    struct collective collective;
    struct link links[LINKS_MAX + 1]; /* those that are whole, and then the one being read */
    size_t link_count;
};

static bool locate(const struct json_place *place, struct position *ret)
{
    unsigned level = 0;

    *ret = (struct position){ UNKNOWN };
    if (level < place->depth && strview_starts(place->keys[level], "step"))
        ret->step = strview_index(strview_after(place->keys[level++], "step"));
    if (level < place->depth &&
        (strview_is(place->keys[level], "p2p") || strview_is(place->keys[level], "collective")))
        level++;
    if (level == place->depth)
        return false;
    ret->group = place->keys[level];
    ret->name = strview_split(&ret->group, '@');
    ret->keys = place->keys + level + 1;
    ret->depth = place->depth - level - 1;
    return !collectives_is_repeat(ret->name);
}

static void take_transfer(struct link *link, struct strview key, struct strview value)
{
    if (strview_is(key, "Transport Type"))
        strview_copy(value, link->name, WORD_SIZE);
    else if (strview_is(key, "Transit Size(MB)"))
        strview_copy(value, link->size, WORD_SIZE);
    else if (strview_is(key, "Transit Time(ms)"))
        strview_copy(value, link->time, WORD_SIZE);
}

static struct transfer transfer_of(const struct link *link)
{
    return (struct transfer){ strview_of(link->name), strview_of(link->size),
                              strview_of(link->time) };
}

static void take_time(struct collective *collective, struct strview key, struct strview value)
{
    if (strview_is(key, "Start Timestamp(us)"))
        collective->start_ns = strview_fixed(value, 3);
    else if (strview_is(key, "Elapse Time(ms)"))
        collective->duration_ns = strview_fixed(value, 6);
    else if (strview_is(key, "Transit Time(ms)"))
        collective->transit_ns = strview_fixed(value, 6);
    else if (strview_is(key, "Wait Time(ms)"))
        collective->wait_ns = strview_fixed(value, 6);
    else if (strview_is(key, "Synchronization Time(ms)"))
        collective->synchronization_ns = strview_fixed(value, 6);
}

static struct report blank_report(struct loader *loader)
{
    return (struct report){
        loader, { .start_ns = UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, .synchronization_ns = UNKNOWN }
    };
}

static void take_of_collective(void *context, const struct json_place *place, struct strview value)
{
    struct report *report = context;
    struct position at;

    if (!locate(place, &at))
        return;
    if (at.depth == 2 && strview_is(at.keys[0], "Communication Time Info"))
        take_time(&report->collective, at.keys[1], value);
    else if (at.depth == 3)
        take_transfer(&report->links[report->link_count], at.keys[2], value);
}

static void close_collective(void *context, const struct json_place *place)
{
    struct report *report = context;
    struct position at;

    if (!locate(place, &at))
        return;
    if (at.depth == 2 && report->link_count < LINKS_MAX)
        strview_copy(at.keys[1], report->links[report->link_count++].name, WORD_SIZE);
    if (at.depth > 0)
        return;
    if (is_duration(report->collective.duration_ns)) {
        report->collective.name = at.name;
        report->collective.group = at.group;
        report->collective.step = at.step;
        report->loader->now.has_collectives = true;

        int64_t id = collectives_add(report->loader, &report->collective);
        for (size_t i = 0; i < report->link_count; i++)
            collectives_add_transfer(report->loader, id, transfer_of(&report->links[i]));
    }
    *report = blank_report(report->loader);
}

int read_collectives(struct loader *loader, const char *path, struct error *error)
{
    static const struct json_visitor visitor = { take_of_collective, close_collective };
    struct report report = blank_report(loader);

    return json_walk(&loader->observer, path, &visitor, &report, error);
}

static void take_of_pair(void *context, const struct json_place *place, struct strview value)
{
    struct position at;

    if (locate(place, &at) && at.depth == 2)
        take_transfer(((struct report *)context)->links, at.keys[1], value);
}

static void close_pair(void *context, const struct json_place *place)
{
    struct report *report = context;
    struct position at;

    if (!locate(place, &at) || at.depth != 1)
        return;

    struct strview to = at.keys[0], from = strview_split(&to, '-');
    collectives_add_pair(report->loader, at.step, at.group, from, to, transfer_of(report->links));
    report->links[0] = (struct link){ 0 };
}

int read_matrix(struct loader *loader, const char *path, struct error *error)
{
    static const struct json_visitor visitor = { take_of_pair, close_pair };
    struct report report = blank_report(loader);

    return json_walk(&loader->observer, path, &visitor, &report, error);
}

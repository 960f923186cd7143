#include "analysis/stacks/groups.h"

#include "analysis/stacks/owners.h"
#include "analysis/stacks/waits.h"
#include "base/json.h"
#include "base/text.h"

#define NAMED_THREADS_MAX 16

/* How likely a stack is to be what the others wait for, the likeliest first. */
enum suspicion {
    SUSPECT_STOPPED,    /* its whole process */
    SUSPECT_BUSY,       /* it waits in no known way */
    SUSPECT_HELD_UP,    /* by the device, or by a lock within a span */
    SUSPECT_COLLECTIVE, /* most often by a rank that is elsewhere */
    SUSPECT_FRONT,      /* an API server at work, which does not stop the steps */
    SUSPECT_IDLE,
    SUSPECT_MAJORITY, /* most of the ranks, while some are elsewhere */
};

struct group {
    json_t *json;
    enum suspicion suspicion;
    size_t index, threads, ranks;
};

static enum wait wait_of_frame(const json_t *frame)
{
    struct function function = { (char *)json_text_at(frame, "name"),
                                 (char *)json_text_at(frame, "file") };

    owners_assign(&(struct owners){ 0 }, &function);
    return wait_of_function(&function);
}

/* The frame that stays while the thread waits: what a polling loop calls comes and goes. */
static size_t steady_frame(const json_t *frames)
{
    for (size_t i = json_array_size(frames); i-- > 0;)
        if (wait_of_frame(json_array_get(frames, i)) == WAIT_POLLING)
            return i;
    return 0;
}

static bool is_on_cpu(const json_t *thread)
{
    return text_after(json_text_at(thread, "state"), "runn"); /* or runnable */
}

static enum suspicion suspicion_of(const json_t *thread)
{
    const json_t *frames = json_at(thread, "frames");
    enum wait wait = wait_of_frame(json_array_get(frames, steady_frame(frames)));

    if (text_equal(json_text_at(thread, "state"), "stopped"))
        return SUSPECT_STOPPED;
    if (wait == WAIT_POLLING || (wait >= WAIT_EVENT_LOOP && !json_at(thread, "span") &&
                                 !json_is_false(json_at(thread, "is_idle"))))
        return SUSPECT_IDLE;
    if (text_equal(json_text_at(thread, "role"), "front"))
        return SUSPECT_FRONT;
    if (wait == WAIT_COLLECTIVE)
        return SUSPECT_COLLECTIVE;
    return wait == WAIT_NONE ? SUSPECT_BUSY : SUSPECT_HELD_UP;
}

/* Equal for threads that are in the same place. One that loops is on any line of its function. */
static char *key_of(const json_t *thread)
{
    const json_t *frames = json_at(thread, "frames");
    size_t first = steady_frame(frames);
    bool is_looping =
        is_on_cpu(thread) || wait_of_frame(json_array_get(frames, first)) == WAIT_POLLING;
    json_auto_t *key = json_pack("[s, i]", json_text_at(thread, "instance"), suspicion_of(thread));

    for (size_t i = first; i < json_array_size(frames); i++) {
        const json_t *frame = json_array_get(frames, i);
        json_t *line = i == first && is_looping ? NULL : json_at(frame, "line");

        if (json_array_append_new(key, json_pack("[s, s, O?]", json_text_at(frame, "name"),
                                                 json_text_at(frame, "file"), line)) < 0)
            return NULL;
    }
    return json_dumps(key, JSON_COMPACT);
}

static bool add_thread(json_t *groups, const json_t *thread)
{
    AUTO_FREE char *key = key_of(thread);
    json_auto_t *member = json_copy((json_t *)thread);

    if (!key || !member)
        return false;
    json_object_del(member, "frames");
    if (!json_object_get(groups, key))
        json_object_set_new(groups, key,
                            json_pack("{s:[], s:O?, s:i}", "threads", "frames",
                                      json_at(thread, "frames"), "suspicion",
                                      suspicion_of(thread)));
    return json_array_append(json_object_get(json_object_get(groups, key), "threads"), member) == 0;
}

static size_t count_ranks(const json_t *threads, const char *instance)
{
    const json_t *thread;
    size_t i, count = 0;

    json_array_foreach (threads, i, thread)
        count += json_at(thread, "rank") && text_equal(json_text_at(thread, "instance"), instance);
    return count;
}

static struct group rate_group(json_t *json, size_t index, const json_t *all_threads)
{
    const json_t *threads = json_at(json, "threads");
    const char *instance = json_text_at(json_array_get(threads, 0), "instance");
    struct group group = { json, (enum suspicion)number_at(json, "suspicion"), index,
                           json_array_size(threads), count_ranks(threads, instance) };
    size_t all_ranks = group.ranks > 1 ? count_ranks(all_threads, instance) : 0;
    bool is_waiting = group.suspicion == SUSPECT_COLLECTIVE || group.suspicion == SUSPECT_IDLE;

    json_object_del(json, "suspicion");
    json_object_set_new(json, "is_waiting", json_boolean(is_waiting));
    if (group.ranks < all_ranks && 2 * group.ranks > all_ranks)
        group.suspicion = SUSPECT_MAJORITY;
    return group;
}

static int compare_groups(const void *a, const void *b)
{
    const struct group *x = a, *y = b;

    return ORDER(x->suspicion, y->suspicion) ?: ORDER(!x->ranks, !y->ranks) ?: ORDER(x->threads, y->threads) ?: ORDER(x->index, y->index);
}

json_t *stack_groups(const json_t *threads)
{
    json_auto_t *by_key = json_object(), *result = json_array();
    AUTO_VECTOR VECTOR(struct group) groups = { 0 };
    const char *key;
    json_t *item;
    size_t i;

    json_array_foreach (threads, i, item)
        if (!add_thread(by_key, item))
            return NULL;
    json_object_foreach (by_key, key, item) {
        struct group group = rate_group(item, groups.count, threads);

        if (!vector_push(&groups, group))
            return NULL;
    }
    vector_sort(&groups, compare_groups);
    VECTOR_FOREACH (group, &groups)
        if (json_array_append(result, group->json) < 0)
            return NULL;
    return TAKE(result);
}

static void append_name(char buffer[static STACK_GROUP_NAME_SIZE], const char *separator,
                        const json_t *thread, const char *rank_word)
{
    const char *role = json_text_at(thread, "role");

    if (json_at(thread, "rank"))
        text_append(buffer, STACK_GROUP_NAME_SIZE, separator, "%s%.0f", rank_word,
                    number_at(thread, "rank"));
    else if (strstr(role, "scheduler") || strstr(role, "front"))
        text_append(buffer, STACK_GROUP_NAME_SIZE, separator, "the %s",
                    strstr(role, "scheduler") ? "scheduler" : "API server");
    else
        text_append(buffer, STACK_GROUP_NAME_SIZE, separator, "process %.0f",
                    number_at(thread, "pid"));
    if (json_at(thread, "node"))
        text_append(buffer, STACK_GROUP_NAME_SIZE, " on ", "%s", json_text_at(thread, "node"));
}

const char *stack_group_name(const json_t *group, char buffer[static STACK_GROUP_NAME_SIZE])
{
    const json_t *threads = json_at(group, "threads");
    size_t count = json_array_size(threads);

    buffer[0] = '\0';
    for (size_t i = 0; i < count && i < NAMED_THREADS_MAX; i++) {
        bool follows_rank = i > 0 && json_at(json_array_get(threads, i - 1), "rank");
        bool precedes_rank = json_at(json_array_get(threads, i + 1), "rank");

        append_name(buffer, i + 1 < count ? ", " : " and ", json_array_get(threads, i),
                    follows_rank    ? ""
                    : precedes_rank ? "ranks "
                                    : "rank ");
    }
    if (count > NAMED_THREADS_MAX)
        text_append(buffer, STACK_GROUP_NAME_SIZE, " and ", "%zu more", count - NAMED_THREADS_MAX);
    return buffer;
}

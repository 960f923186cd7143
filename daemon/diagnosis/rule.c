#include <stdarg.h>

#include "analysis/describe.h"
#include "base/json.h"
#include "base/text.h"
#include "diagnosis/verdicts.h"

/* A cause is worth a warning if it took this share of all requests' time, or this long of one's. */
#define WARNING_SHARE 0.01
#define WARNING_MS 1000

static json_t *describe_clue(const struct clue *clue)
{
    if (clue->json)
        return clue->json;
    return clue->number == round(clue->number) ? describe_count(clue->number)
                                               : describe_number(round(clue->number * 1e4) / 1e4);
}

static json_t *describe_clues(const struct inquiry *inquiry, const struct clue *clues)
{
    json_auto_t *evidence = json_object();
    const char *node = scene_node_name(inquiry->scene, inquiry->replica->node);
    int r = node ? json_object_set_new(evidence, "node", json_string(node)) : 0;

    for (; clues->name; clues++)
        if (clues->json || !text_equal(clues->name, "node"))
            r |= json_object_set_new(evidence, clues->name, describe_clue(clues));
    if (inquiry->replica->dp_rank >= 0)
        r |= json_object_set_new(evidence, "dp_rank", json_integer(inquiry->replica->dp_rank));
    return r < 0 ? NULL : TAKE(evidence);
}

void report(struct inquiry *inquiry, enum severity severity, struct toll toll,
            const struct clue *clues, const char *title, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, title);
    vsnprintf(text, sizeof(text), title, arguments);
    va_end(arguments);
    if (severity == SEVERITY_WARNING && toll.worst_ms < WARNING_MS &&
        toll_ms(&toll) < WARNING_SHARE * inquiry->replica->request_ms)
        severity = SEVERITY_INFO;

    struct verdict verdict = {
        inquiry->rule, inquiry->replica,        severity,
        toll,          json_text_or_null(text), describe_clues(inquiry, clues)
    };
    if (verdict.title && verdict.evidence && vector_push(&inquiry->verdicts->all, verdict))
        return;
    json_decref(verdict.title);
    json_decref(verdict.evidence);
    inquiry->is_out_of_memory = true;
}

struct toll inquiry_toll_of(struct inquiry *inquiry, enum loss loss)
{
    VECTOR_FOREACH (slot, &inquiry->replica->slots)
        inquiry_lose(inquiry, slot, (double)slot_lost_ns(slot, loss));
    return inquiry_toll(inquiry, PAID_BY_ALL);
}

bool inquiry_is_first_of_instance(const struct inquiry *inquiry)
{
    for (const struct replica *other = inquiry->scene->replicas.items; other < inquiry->replica;
         other++)
        if (replica_is_sibling(other, inquiry->replica))
            return false;
    return true;
}

const char *actor_name(const struct actor *actor, char buffer[static ACTOR_NAME_SIZE])
{
    int size;

    if (actor->rank >= 0)
        size = snprintf(buffer, ACTOR_NAME_SIZE, "rank %d", actor->rank);
    else if (actor->is_scheduler || actor->is_front)
        size = snprintf(buffer, ACTOR_NAME_SIZE, "the %s",
                        actor->is_scheduler ? "scheduler" : "API server");
    else
        size = snprintf(buffer, ACTOR_NAME_SIZE, "process %d", actor->pid);
    if (actor->node_name)
        snprintf(buffer + size, ACTOR_NAME_SIZE - size, " on %s", actor->node_name);
    return buffer;
}

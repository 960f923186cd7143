#include "collect/capture/scope.h"

#include "base/params.h"
#include "base/text.h"
#include "collect/agents/peer.h"
#include "session/record/sources.h"

bool scope_equal(const struct engine_scope *a, const struct engine_scope *b)
{
    return a->uid == b->uid && text_equal(a->instance, b->instance) && text_equal(a->copy, b->copy);
}

void scope_text(const struct engine_scope *scope, char text[static SCOPE_TEXT_SIZE])
{
    text[0] = '\0';
    if (scope)
        snprintf(text, SCOPE_TEXT_SIZE, "uid %u: %s (%s)", scope->uid, scope->instance,
                 scope->copy);
}

bool selection_takes(const struct selection *selection, uid_t uid, const json_t *facts)
{
    const struct engine_scope *scope = selection->scope;
    const struct start *start = selection->start;
    const char *name = params_text(facts, "instance", ""),
               *copy_id = params_text(facts, "instance_id", "");

    if (scope)
        return uid == scope->uid && text_equal(name, scope->instance) &&
               text_equal(facts_copy(facts), scope->copy);
    for (size_t i = 0; i < start->instance_count; i++)
        if (text_equal(start->instances[i], name) || text_equal(start->instances[i], copy_id))
            return true;
    return start->instance_count == 0;
}

bool selection_has(const struct selection *selection, const struct peer *peer)
{
    return selection_takes(selection, peer->credentials.uid, peer->facts);
}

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
    const char *name = params_text(facts, "instance", ""),
               *copy_id = params_text(facts, "instance_id", "");

    if (scope)
        return uid == scope->uid && text_equal(name, scope->instance) &&
               text_equal(facts_copy(facts), scope->copy);
    return !json_array_size(json_object_get(selection->params, "instances")) ||
           params_has_item(selection->params, "instances", name) ||
           params_has_item(selection->params, "instances", copy_id);
}

bool selection_has(const struct selection *selection, const struct peer *peer)
{
    return selection_takes(selection, peer->credentials.uid, peer->facts);
}

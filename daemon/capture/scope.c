#include "capture/scope.h"

#include "base/params.h"
#include "base/text.h"
#include "capture/peer.h"

bool scope_equal(const struct scope *a, const struct scope *b)
{
    return a->uid == b->uid && text_equal(a->instance, b->instance) &&
           (!a->instance_id[0] || !b->instance_id[0] || text_equal(a->instance_id, b->instance_id));
}

bool selection_takes(const struct selection *selection, uid_t uid, const json_t *facts)
{
    const struct scope *scope = selection->scope;
    const char *name = params_text(facts, "instance", ""),
               *copy_id = params_text(facts, "instance_id", "");

    if (scope)
        return uid == scope->uid && text_equal(name, scope->instance) &&
               (!copy_id[0] || !scope->instance_id[0] || text_equal(copy_id, scope->instance_id));
    return !json_array_size(json_object_get(selection->params, "instances")) ||
           params_has_item(selection->params, "instances", name) ||
           params_has_item(selection->params, "instances", copy_id);
}

bool selection_has(const struct selection *selection, const struct peer *peer)
{
    return selection_takes(selection, peer->credentials.uid, peer->facts);
}

#include "capture/scope.h"

#include "base/params.h"
#include "base/text.h"
#include "capture/peer.h"

bool scope_equal(const struct scope *a, const struct scope *b)
{
    return a->uid == b->uid && text_equal(a->instance, b->instance) &&
           (!a->instance_id[0] || !b->instance_id[0] || text_equal(a->instance_id, b->instance_id));
}

static bool is_in_scope(const struct scope *scope, const struct peer *peer)
{
    const char *copy_id = peer_fact(peer, "instance_id", NULL);

    return peer->credentials.uid == scope->uid &&
           text_equal(peer_fact(peer, "instance", ""), scope->instance) &&
           (!copy_id || !scope->instance_id[0] || text_equal(copy_id, scope->instance_id));
}

bool selection_has(const struct selection *selection, const struct peer *peer)
{
    if (selection->scope)
        return is_in_scope(selection->scope, peer);
    return !json_array_size(json_object_get(selection->params, "instances")) ||
           params_has_item(selection->params, "instances", peer_fact(peer, "instance", "")) ||
           params_has_item(selection->params, "instances", peer_fact(peer, "instance_id", ""));
}

#include "capture/engines.h"

#include "capture/member.h"
#include "proto/clock.h"

void engines_note_segment(struct peer *peer, const struct segment *segment)
{
    if (!peer->window) /* the last drain of a window that has closed */
        return;
    peer->feed.instance = peer_instance(peer);
    peer->feed.name = peer_fact(peer, "instance", MODEL_UNNAMED);
    peer->feed.clock_offset_ns = member_join_parcel(peer).join.clock_offset_ns;
    feed_segment(&peer->feed, segment, monotonic_ns());
}

static json_t *describe_engine(const struct peer *peer)
{
    return json_pack("{s:s?, s:s?, s:I, s:n, s:[], s:n}", "instance",
                     peer_fact(peer, "instance", NULL), "instance_id",
                     peer_fact(peer, "instance_id", NULL), "uid", (json_int_t)peer->credentials.uid,
                     "engine", "pids", "traffic");
}

static void add_process(json_t *engine, struct peer *peer)
{
    json_array_append_new(json_object_get(engine, "pids"), json_integer(peer->credentials.pid));
    if (peer_fact(peer, "engine", NULL))
        json_object_set_new(engine, "engine", json_string(peer_fact(peer, "engine", NULL)));
    if (peer->window && json_is_null(json_object_get(engine, "traffic")))
        json_object_set_new(engine, "traffic", feed_describe(&peer->feed, monotonic_ns()));
}

json_t *engines_describe(struct peers *peers)
{
    json_auto_t *by_instance = json_object();
    json_t *engines = json_array();
    struct peer *peer;

    TAILQ_FOREACH (peer, peers, link) {
        char key[32];

        if (!peer->tap)
            continue;
        peer->feed.instance = peer_instance(peer);
        snprintf(key, sizeof(key), "%jx", (uintmax_t)peer->feed.instance);
        if (!json_object_get(by_instance, key) &&
            json_object_set_new(by_instance, key, describe_engine(peer)) == 0)
            json_array_append(engines, json_object_get(by_instance, key));
        add_process(json_object_get(by_instance, key), peer);
    }
    return engines;
}

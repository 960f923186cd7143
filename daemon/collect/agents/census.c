#include "collect/agents/census.h"

#include "base/json.h"
#include "proto/clock.h"
#include "session/record/sources.h"

void census_note_segment(struct peer *peer, const struct segment *segment)
{
    if (!peer->window || !segment->events) /* the last drain of a closed window, or only stacks */
        return;
    peer->tracked.instance_key = peer_instance(peer);
    if (peer->sequence)
        peer_label(peer, peer->tracked.label);
    peer->tracked.member.dp_rank = (int)strtol(peer_fact(peer, "dp_rank", "0"), NULL, 10);
    peer->tracked.member.has_pipeline = strtol(peer_fact(peer, PIPELINE_FACT, "1"), NULL, 10) > 1;
    tracker_add_segment(&peer->tracked, peer_fact(peer, "instance", MODEL_UNNAMED), segment,
                        monotonic_ns());
}

unsigned census_count_agents(struct peers *peers)
{
    unsigned count = 0;
    struct peer *peer;

    TAILQ_FOREACH (peer, peers, link)
        count += peer->reader != NULL;
    return count;
}

static json_t *describe_agent(const struct peer *peer, const struct sampler *sampler)
{
    int device = sampler_device_of(sampler, peer->credentials.pid);
    int64_t stated_device = facts_number(peer->facts, "device");

    // clang-format off
    return json_pack("{s:i, s:I, s:s?, s:s?, s:o, s:o, s:s?, s:s?, s:s?, s:b, s:o}",
                     "pid", peer->credentials.pid,
                     "uid", (json_int_t)peer->credentials.uid,
                     "instance", peer_fact(peer, "instance", NULL),
                     "role", peer_fact(peer, "role", NULL),
                     "rank", json_count_or_null(facts_number(peer->facts, "rank")),
                     "device", json_count_or_null(device >= 0 ? device : stated_device),
                     "container", peer_fact(peer, "container.id", NULL),
                     "pod", peer_fact(peer, "pod.name", NULL),
                     "pod_namespace", peer_fact(peer, "pod.namespace", NULL),
                     "recording", peer->window && peer->has_acknowledged,
                     "facts", json_deep_copy(peer->facts));
    // clang-format on
}

json_t *census_describe_agents(struct peers *peers, const struct sampler *sampler)
{
    json_t *agents = json_array();
    struct peer *peer;

    TAILQ_FOREACH (peer, peers, link)
        if (peer->reader)
            json_array_append_new(agents, describe_agent(peer, sampler));
    return agents;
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
        json_object_set_new(engine, "traffic", tracker_describe(&peer->tracked, monotonic_ns()));
}

json_t *census_describe_engines(struct peers *peers)
{
    json_auto_t *by_instance = json_object();
    json_t *engines = json_array();
    struct peer *peer;

    TAILQ_FOREACH (peer, peers, link) {
        char key[32];

        if (!peer->reader)
            continue;
        peer_read_facts(peer);
        peer->tracked.instance_key = peer_instance(peer);
        snprintf(key, sizeof(key), "%jx", (uintmax_t)peer->tracked.instance_key);
        if (!json_object_get(by_instance, key) &&
            json_object_set_new(by_instance, key, describe_engine(peer)) == 0)
            json_array_append(engines, json_object_get(by_instance, key));
        add_process(json_object_get(by_instance, key), peer);
    }
    return engines;
}

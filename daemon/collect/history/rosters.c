#include "collect/history/rosters.h"

#include "base/moment.h"
#include "base/text.h"
#include "proto/clock.h"
#include "proto/hash.h"
#include "session/record/sources.h"

#define SETTINGS_BYTES_MAX 16384
#define REPEAT_NS                                                                  \
    (DAY_S * NS_PER_S) /* so that settings outlast the expiry of their first entry \
                        */

void rosters_clear(struct rosters *rosters)
{
    for (struct roster *roster = rosters->places; roster < rosters->places + MODEL_PLACES;
         roster++) {
        json_decref(roster->pids);
        json_decref(roster->settings);
        *roster = (struct roster){ 0 };
    }
}

/* MODEL_PLACES for a process that has neither a name nor events, such as an engine's helper. */
static size_t place_of(const struct peer *peer, struct models *models, int64_t now_ns)
{
    const char *name = peer->reader ? peer_fact(peer, "instance", NULL) : NULL;

    if (!name && !peer->tracked.instance)
        return MODEL_PLACES;
    return (size_t)(models_find(models, name ?: MODEL_UNNAMED, now_ns) - models->places);
}

static uint64_t npu_bit_of(const struct peer *peer, const struct sampler *sampler,
                           const struct node_reading *reading)
{
    int found = sampler_device_of(sampler, peer->credentials.pid);
    int64_t device = found >= 0 ? found : facts_number(peer->facts, "device");

    for (size_t i = 0; i < MIN(reading->npu_count, 64); i++)
        if (reading->npus[i].device.id == device)
            return UINT64_C(1) << i;
    return 0;
}

/* The first process to state a setting decides, as in a summary. */
static void add_settings(json_t *settings, const struct peer *peer, size_t *bytes)
{
    const char *key;
    json_t *value;

    json_object_foreach (peer->facts, key, value) {
        const char *name = text_after(key, "engine") ? key : text_after(key, "setting.");
        size_t size = strlen(key) + json_string_length(value);

        if (!name || json_object_get(settings, name) || *bytes + size > SETTINGS_BYTES_MAX)
            continue;
        json_object_set(settings, name, value);
        *bytes += size;
    }
}

static void enter_roster(struct roster *roster, struct peers *peers, struct models *models,
                         size_t place, struct entry_queue *queue, struct both_clocks now)
{
    json_auto_t *pids = json_array(), *settings = json_object();
    const struct peer *peer;
    size_t bytes = 0;

    TAILQ_FOREACH (peer, peers, link) {
        if (place_of(peer, models, now.monotonic_ns) != place)
            continue;
        json_array_append_new(pids, json_integer(peer->credentials.pid));
        add_settings(settings, peer, &bytes);
    }

    bool has_settings = !json_equal(settings, roster->settings) ||
                        now.monotonic_ns - roster->entered_ns >= REPEAT_NS;
    if (!has_settings && json_equal(pids, roster->pids))
        return;
    entry_queue_add_json(
        queue, ENTRY_ROSTER, now.unix_ns / NS_PER_MS, models->places[place].name,
        json_pack("{s:O, s:O*}", "pids", pids, "settings", has_settings ? settings : NULL));
    json_decref(roster->pids);
    json_decref(roster->settings);
    roster->pids = TAKE(pids);
    roster->settings = TAKE(settings);
    roster->entered_ns = has_settings ? now.monotonic_ns : roster->entered_ns;
}

void rosters_update(struct rosters *rosters, struct peers *peers, const struct sampler *sampler,
                    struct models *models, struct entry_queue *queue, struct node_reading *reading)
{
    uint64_t signatures[MODEL_PLACES] = { 0 };
    int64_t now_ns = reading->now.monotonic_ns;
    const struct peer *peer;

    TAILQ_FOREACH (peer, peers, link) {
        size_t place = place_of(peer, models, now_ns);
        int64_t identity[] = { peer->connected_ns, peer->catalog_offset };

        if (place == MODEL_PLACES)
            continue;
        signatures[place] = hash_bytes(signatures[place], (const char *)identity, sizeof(identity));
        reading->is_connected[place] = true;
        reading->npus_of[place] |= npu_bit_of(peer, sampler, reading);
    }
    for (size_t place = 0; place < MODEL_PLACES; place++) {
        struct roster *roster = &rosters->places[place];

        if (signatures[place] != roster->signature ||
            (reading->is_connected[place] && now_ns - roster->entered_ns >= REPEAT_NS))
            enter_roster(roster, peers, models, place, queue, reading->now);
        roster->signature = signatures[place];
    }
}

#include "server/history/events.h"

#include <math.h>

#include "base/json.h"
#include "base/text.h"
#include "proto/clock.h"

#define EVENTS_MAX 1000
#define CHANGES_TEXT_SIZE 400

/*
 * Goes through the rosters. An engine's processes connect one by one, and do so again after the
 * daemon's restart. So it takes both a new process and a missing one to make a restart.
 */
struct replay {
    int64_t from_ms;
    json_t *events;
    json_t *pids;     /* by instance: a key for each since its last start */
    json_t *settings; /* by instance: the latest value of each */
    json_t *stopped;  /* a key for each instance that has no process */
};

static json_t *member(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

/* Takes `message` over. Returns the event, or NULL if it is before the range. */
static json_t *add_event(struct replay *replay, const json_t *roster, const char *kind,
                         json_t *message)
{
    json_auto_t *event =
        json_pack("{s:O, s:O?, s:s, s:o}", "time", json_at(roster, "time"), "instance",
                  json_at(roster, "instance"), "kind", kind, "message", message);

    return number_at(roster, "time") >= (double)replay->from_ms &&
                   json_array_append(replay->events, event) == 0
               ? event
               : NULL;
}

static json_t *set_of(const json_t *pids)
{
    json_t *set = json_object();

    for (size_t i = 0; i < json_array_size(pids); i++) {
        char key[32];

        snprintf(key, sizeof(key), "%jd", (intmax_t)json_integer_value(json_array_get(pids, i)));
        json_object_set_new(set, key, json_true());
    }
    return set;
}

static void follow_processes(struct replay *replay, const json_t *roster, const char *name)
{
    json_auto_t *present = set_of(json_at(roster, "pids"));
    json_t *known = member(replay->pids, name);
    size_t known_count = json_object_size(known), count = json_object_size(present);
    bool was_stopped = json_object_del(replay->stopped, name) == 0;

    json_object_update(known, present);

    bool has_new = json_object_size(known) > known_count;
    if (count == 0) {
        json_object_set_new(replay->stopped, name, json_true());
        add_event(replay, roster, "stop", json_sprintf("the last process of %s went away", name));
    } else if (has_new && json_object_size(known) > count) {
        json_object_set(replay->pids, name, present);
        add_event(replay, roster, "restart", json_sprintf("%s was restarted", name));
    } else if (known_count == 0 || was_stopped) {
        add_event(replay, roster, "start", json_sprintf("%s connected", name));
    }
}

/*
 * {NAME: {"from", "to"}}, and the same in words. A setting that only one side has is no change,
 * since a process that has yet to connect may bring it.
 */
static json_t *compare_settings(const json_t *before, json_t *after,
                                char text[static CHANGES_TEXT_SIZE])
{
    json_t *changes = json_object(), *to;
    const char *key;

    text[0] = '\0';
    json_object_foreach (after, key, to) {
        json_t *from = json_object_get(before, key);

        if (!from || json_equal(from, to))
            continue;
        json_object_set_new(changes, key, json_pack("{s:O, s:O}", "from", from, "to", to));
        text_append(text, CHANGES_TEXT_SIZE, ", ", "%s %.60s → %.60s", key, json_text_at(from, ""),
                    json_text_at(to, ""));
    }
    text_repair(text, strlen(text));
    return changes;
}

static void follow_settings(struct replay *replay, const json_t *roster, const char *name)
{
    json_t *known = member(replay->settings, name), *stated = json_at(roster, "settings");
    char text[CHANGES_TEXT_SIZE];
    json_auto_t *changes = compare_settings(known, stated, text);

    json_object_update(known, stated);
    if (json_object_size(changes) > 0)
        json_object_set(add_event(replay, roster, "settings",
                                  json_sprintf("the settings of %s changed: %s", name, text)),
                        "changes", changes);
}

struct ordered_event {
    double time;
    size_t place;
    json_t *event;
};

static int compare_events(const void *a, const void *b)
{
    const struct ordered_event *left = a, *right = b;

    return ORDER(left->time, right->time) ?: ORDER(left->place, right->place);
}

/* The latest, in order, and with their times as text. NULL without memory. */
static json_t *finish_events(const json_t *events)
{
    AUTO_VECTOR VECTOR(struct ordered_event) all = { 0 };
    json_auto_t *latest = json_array();
    json_t *event;
    size_t i;

    json_array_foreach (events, i, event)
        if (!vector_push(&all, (struct ordered_event){ number_at(event, "time"), i, event }))
            return NULL;
    vector_sort(&all, compare_events);
    for (i = all.count > EVENTS_MAX ? all.count - EVENTS_MAX : 0; i < all.count; i++) {
        char time[RFC3339_SIZE];

        text_rfc3339(time, (int64_t)fmin(all.items[i].time, 1000.0 * MOMENT_MAX_S) * NS_PER_MS);
        json_object_set_new(all.items[i].event, "time", json_string(time));
        json_array_append(latest, all.items[i].event);
    }
    return TAKE(latest);
}

int events_add(json_t *answer, sqlite3 *db, struct wall_range range, const char *instance,
               const json_t *served)
{
    json_auto_t *events = NULL, *rosters = NULL;
    json_auto_t *pids = json_object(), *settings = json_object(), *stopped = json_object();
    int status = history_events(db, range, instance, EVENTS_MAX + 1, &events)
                     ?: history_rosters(db, range.to_s, instance, &rosters);
    struct replay replay = { 1000 * range.from_s, events, pids, settings, stopped };
    const char *name;
    json_t *value;
    void *next;
    size_t i;

    json_array_foreach (rosters, i, value) {
        follow_processes(&replay, value, json_text_at(value, "instance"));
        follow_settings(&replay, value, json_text_at(value, "instance"));
    }
    json_object_foreach_safe (settings, next, name, value)
        if (!json_object_get(served, name))
            json_object_del(settings, name);
    if (json_array_size(events) > EVENTS_MAX)
        json_array_append_new(
            json_object_get(answer, "warnings"),
            json_sprintf("only the last %d events are listed; ask for a shorter range",
                         EVENTS_MAX));
    if (status == SQLITE_OK && (json_object_set_new(answer, "events", finish_events(events)) < 0 ||
                                json_object_set(answer, "settings", settings) < 0))
        return SQLITE_NOMEM;
    return status;
}

int events_compare_settings(json_t *answer, sqlite3 *db, int64_t then_s, const char *instance)
{
    json_auto_t *rosters = NULL, *then = json_object(), *all = json_array();
    int status = history_rosters(db, then_s, instance, &rosters);
    const char *name;
    json_t *value;
    size_t i;

    json_array_foreach (rosters, i, value)
        json_object_update(member(then, json_text_at(value, "instance")),
                           json_at(value, "settings"));
    json_object_foreach (json_at(answer, "settings"), name, value) {
        char text[CHANGES_TEXT_SIZE];
        json_auto_t *changes = compare_settings(json_object_get(then, name), value, text);

        if (json_object_size(changes) > 0)
            json_array_append_new(
                all, json_pack("{s:s, s:O, s:o}", "instance", name, "changes", changes, "message",
                               json_sprintf("The settings of %s differ: %s.", name, text)));
    }
    return status
               ?: json_object_set(answer, "changed_settings", all) < 0 ? SQLITE_NOMEM
                                                                       : SQLITE_OK;
}

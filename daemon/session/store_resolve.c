/* Which session a name means. */
#include "base/text.h"
#include "session/store_private.h"

static bool is_named(struct store *store, const char *id, const char *name)
{
    AUTO(session) session = NULL;
    struct error ignored;

    return store_open(store, id, &session, &ignored) >= 0 && session->name &&
           text_equal(session->name, name);
}

/* Refuses a name that several have: a guess could compare, or delete, the wrong one. */
static int resolve_name(struct store *store, const char *name, char id[static SESSION_ID_SIZE],
                        struct error *error)
{
    AUTO_VECTOR session_files all = { 0 };
    const char *found = NULL;
    int r = store_files(store, &all, error);

    if (r < 0)
        return r;
    VECTOR_FOREACH (entry, &all) {
        if (!is_named(store, entry->id, name))
            continue;
        if (found)
            return error_set(
                error, -EBUSY, "ambiguous_name",
                "several sessions are named '%.80s'; give an id. The newest two are %s and %s",
                name, found, entry->id);
        found = entry->id;
    }
    if (!found)
        return store_no_such_session(name, error);
    memcpy(id, found, SESSION_ID_SIZE);
    return 0;
}

static bool overlaps(struct store *store, const char *earlier_id, const char *later_id)
{
    AUTO(session) earlier = NULL;
    AUTO(session) later = NULL;
    struct error ignored;

    if (store_is_held(store, earlier_id))
        return true;
    return store_open(store, earlier_id, &earlier, &ignored) >= 0 &&
           store_open(store, later_id, &later, &ignored) >= 0 &&
           (double)later->origin_ns < (double)earlier->origin_ns + (double)earlier->duration_ns;
}

/* A load test often sets off a trigger, and whoever ran it still means the test's own session. */
static const char *choose_latest(struct store *store, const session_files *all)
{
    const struct session_file *newest = all->items;

    VECTOR_FOREACH (entry, all)
        if (session_id_opener(entry->id) != OPENER_TRIGGER)
            return entry == newest || overlaps(store, entry->id, newest->id) ? entry->id
                                                                             : newest->id;
    return newest->id;
}

int store_resolve(struct store *store, const char *name, char id[static SESSION_ID_SIZE],
                  struct error *error)
{
    AUTO_VECTOR session_files all = { 0 };

    if (text_equal(name, "latest")) {
        int r = store_files(store, &all, error);
        if (r < 0)
            return r;
        if (!all.count)
            return error_set(
                error, -ENOENT, "no_such_session",
                "there is no session yet; 'npuprof start' or POST /start_profile makes one");
        name = choose_latest(store, &all);
    }

    size_t size = session_id_span(name);
    if (name[size] || !store_has(store, name, ".db"))
        return resolve_name(store, name, id, error);
    memcpy(id, name, size + 1);
    return 0;
}

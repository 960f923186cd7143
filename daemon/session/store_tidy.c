/* Recovers interrupted sessions, and holds the folder to its retention. */
#include <dirent.h>
#include <string.h>

#include "base/log.h"
#include "proto/clock.h"
#include "session/store_private.h"
#include "session/writer.h"

void store_recover(struct store *store, const char *id)
{
    char path[PATH_MAX];
    struct error error;

    if (!writer_is_unfinished(store_path(store, id, ".db", path)))
        return;
    pthread_mutex_lock(&store->recovery);
    int r = writer_recover(path, &error);
    pthread_mutex_unlock(&store->recovery);

    if (r < 0)
        log_warning("%s", error.message);
    else if (r > 0)
        log_warning("session %s was interrupted; it keeps what had been written", id);
}

/* Leaves the files that count against the limits, and says which of them are kept. */
static void select_counted(struct store *store, session_files *files)
{
    size_t counted = 0;

    VECTOR_FOREACH (file, files) {
        enum session_opener opener = session_id_opener(file->id);

        if (file->id_ms < 0 || store_is_held(store, file->id) || store_is_pinned(store, file->id))
            continue;
        file->is_kept = opener == OPENER_OPERATOR ||
                        (opener == OPENER_ENGINE && !store_has(store, file->id, ".handed"));
        files->items[counted++] = *file;
    }
    files->count = counted;
}

/* An answer can be saved after its session has been deleted, and a file can be removed by hand. */
static void delete_orphans(const struct store *store)
{
    DIR *folder = opendir(store->folder);

    if (!folder)
        return;
    for (struct dirent *file; (file = readdir(folder));) {
        char id[SESSION_ID_SIZE] = "";
        size_t size = session_id_span(file->d_name);

        memcpy(id, file->d_name, size);
        if (size && !store_has(store, id, ".db"))
            store_delete_cached(store, id);
    }
    closedir(folder);
}

struct kept_sessions store_tidy(struct store *store, const struct retention *retention)
{
    AUTO_VECTOR session_files all = { 0 };
    struct error error;

    if (store_files(store, &all, &error) < 0)
        log_warning("%s", error.message);
    VECTOR_FOREACH (entry, &all)
        if (!store_is_held(store, entry->id))
            store_recover(store, entry->id);
    delete_orphans(store);

    select_counted(store, &all);
    retention_judge(retention, &all, clock_ns(CLOCK_REALTIME));
    VECTOR_FOREACH (entry, &all)
        if (entry->exceeded && store_delete(store, entry->id, &error) == 0)
            log_info("session %s expired under %s", entry->id, entry->exceeded);
    return retention_sum_kept(&all);
}

int store_check_room(struct store *store, const struct retention *retention, const char *id,
                     struct error *error)
{
    AUTO_VECTOR session_files all = { 0 };
    int r = retention_max_kept_bytes(retention) ? store_files(store, &all, error) : 0;

    if (r < 0)
        return r;
    select_counted(store, &all);

    struct kept_sessions kept = retention_sum_kept(&all);
    return retention_room(retention, &kept, session_id_opener(id), error) == ROOM_NONE ? -ENOSPC
                                                                                       : 0;
}

#include "server/service/harvest.h"

#include <dirent.h>
#include <ftw.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "import/operators/operators.h"
#include "session/format.h"
#include "session/writer.h"

#define OPEN_FOLDERS_MAX 4

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *place)
{
    (void)remove(path);
    return 0;
}

static void remove_tree(const char *path)
{
    if (path)
        nftw(path, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS);
}

static int cannot_write(const char *path, int cause, struct error *error)
{
    return error_set(error, -EIO, "storage", "cannot write %s: %s", path, strerror(cause));
}

static int make_folder(const char *path, struct error *error)
{
    int r = path ? files_make_folders(path, 0700) : -ENOMEM;

    return r < 0 ? cannot_write(path ?: "a folder", -r, error) : 0;
}

int harvest_begin(const struct harvest *harvest, struct error *error)
{
    AUTO_FREE char *path = text_format("%s/%s", harvest->folder, harvest->id);

    return make_folder(path, error);
}

void harvest_end(const struct harvest *harvest)
{
    AUTO_FREE char *path = text_format("%s/%s", harvest->folder, harvest->id);

    remove_tree(path);
}

/* No more than `size`, since its owner could go on writing. */
static int copy_file(int in, off_t size, const char *path, struct error *error)
{
    int r = files_copy(in, size, path, 0644);

    return r < 0 ? cannot_write(path, -r, error) : 0;
}

static int check_room(const struct harvest *harvest, int64_t bytes, struct error *error)
{
    int64_t free_bytes = shelf_free_bytes(harvest->shelf);

    if (free_bytes >= 0 && free_bytes - bytes < harvest->limits.min_free_bytes)
        return error_set(error, -ENOSPC, "disk_full",
                         "its files would leave the disk of %s under min_free_space",
                         harvest->folder);
    return 0;
}

/* `room` is how many bytes the files may have in all. */
static int copy_delivered(const struct harvest *harvest, const struct delivery *delivery,
                          const char *folder, int64_t room, struct error *error)
{
    int r = make_folder(folder, error);

    for (size_t i = 0; r >= 0 && i < delivery->file_count; i++) {
        const struct delivered_file *file = &delivery->files[i];
        AUTO_FREE char *path = text_format("%s/%s", folder, file->name);
        struct stat status;

        if (!path)
            return error_no_memory(error);
        if (fstat(file->fd, &status) < 0 || !S_ISREG(status.st_mode))
            return error_set(error, -EINVAL, "bad_agent", "%s is not a plain file", file->name);
        if (status.st_size > room)
            return error_set(error, -EFBIG, "size_limit",
                             "its files and the session together are over max_session_size, %jd "
                             "MiB; record fewer steps or ranks",
                             (intmax_t)harvest->limits.max_bytes >> 20);
        room -= status.st_size;
        r = check_room(harvest, status.st_size, error)
                ?: copy_file(file->fd, status.st_size, path, error);
    }
    return r;
}

static bool may_go_on(void *context, UNUSED double done)
{
    return !*((const struct harvest *)context)->must_stop;
}

static int import_delivery(struct harvest *harvest, const struct delivery *delivery,
                           const char *draft, struct error *error)
{
    const struct operator_order *order = &delivery->order;
    AUTO_FREE char *folder =
        text_format("%s/%s/pid-%d", harvest->folder, harvest->id, order->credentials.pid);
    struct operator_import import = {
        .path = folder,
        .session = draft,
        .has_rank = order->rank >= 0,
        .rank = (int)order->rank,
        .pid = order->credentials.pid,
        .progress = may_go_on,
        .context = harvest,
    };
    struct stat status = { 0 };

    stat(draft, &status);
    int r =
        copy_delivered(harvest, delivery, folder, harvest->limits.max_bytes - status.st_size, error)
            ?: operators_import(&import, error);
    remove_tree(folder);
    return r;
}

static void put_delivery(struct writer *writer, const struct delivery *delivery)
{
    json_auto_t *facts = delivery_facts(delivery);
    const char *key;
    json_t *value;

    if (!facts)
        writer_fail_for_memory(writer);
    json_object_foreach (facts, key, value)
        writer_put(writer, "REPLACE INTO process_facts VALUES (?, ?, ?)",
                   INTEGER(delivery->order.process), TEXT(key), TEXT(json_string_value(value)));
}

/* A harvest that knows of no deliveries is one that an earlier daemon left. */
static int write_states(const struct harvest *harvest, const char *draft, struct error *error)
{
    static const char abandon[] =
        "CREATE TEMP TABLE awaited AS SELECT process FROM process_facts "
        "WHERE key = '" FACT_OPERATORS_STATE "' AND value NOT IN ('imported', 'failed');"
        "REPLACE INTO process_facts SELECT process, '" FACT_OPERATORS_STATE "', 'failed' "
        "FROM awaited UNION ALL SELECT process, 'operators.error', "
        "'npuprofd stopped before they were imported' FROM awaited";
    AUTO(writer) writer = NULL;
    int r = writer_amend(&writer, draft, error);

    if (r < 0)
        return r;
    VECTOR_FOREACH (delivery, &harvest->deliveries)
        put_delivery(writer, delivery);
    if (!harvest->deliveries.count)
        writer_execute(writer, abandon);
    writer_execute(writer, "COMMIT");
    return writer_check(writer, error);
}

static int copy_session(const struct harvest *harvest, const char *draft, struct error *error)
{
    AUTO_CLOSE int fd = shelf_open_file(harvest->shelf, harvest->id, error);

    return fd < 0 ? fd : copy_file(fd, lseek(fd, 0, SEEK_END), draft, error);
}

static int import_all(struct harvest *harvest, const char *draft, struct error *error)
{
    VECTOR_FOREACH (delivery, &harvest->deliveries) {
        if (delivery->state != DELIVERY_IMPORTING)
            continue;

        int r = import_delivery(harvest, delivery, draft, &delivery->failure);
        if (r == -ECANCELED)
            return error_set(error, r, "shutting_down", "npuprofd is shutting down");
        delivery->state = r < 0 ? DELIVERY_FAILED : DELIVERY_IMPORTED;
    }
    return 0;
}

int harvest_store(struct harvest *harvest, bool imports, struct error *error)
{
    AUTO_FREE char *draft =
        text_format("%s/%s.db" SESSION_DRAFT_SUFFIX, shelf_folder(harvest->shelf), harvest->id);

    if (!draft)
        return error_no_memory(error);

    int r = copy_session(harvest, draft, error);
    if (r >= 0 && imports)
        r = import_all(harvest, draft, error);
    r = r ?: write_states(harvest, draft, error);
    r = r ?: shelf_replace(harvest->shelf, harvest->id, draft, error);
    if (r < 0)
        unlink(draft);
    return r;
}

void harvest_abandon_all(struct shelf *shelf, const char *folder)
{
    DIR *listing = opendir(folder);

    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));) {
        struct harvest harvest = { shelf, folder };
        struct error error;

        if (entry->d_name[0] == '.' || strlen(entry->d_name) >= sizeof(harvest.id))
            continue;
        memcpy(harvest.id, entry->d_name, strlen(entry->d_name));

        int r = harvest_store(&harvest, false, &error);
        if (r < 0 && r != -ENOENT)
            log_warning("%s", error.message);
        else
            harvest_end(&harvest);
    }
    closedir(listing);
}

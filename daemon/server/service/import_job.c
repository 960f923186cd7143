#include "server/service/import_job.h"

#include <dirent.h>
#include <ftw.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "import/operators/operators.h"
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

static int make_folder(const char *path, struct error *error)
{
    int r = path ? files_make_folders(path, 0700) : -ENOMEM;

    return r < 0 ? error_cannot_write(error, r, path ?: "a folder") : 0;
}

int import_job_begin(const struct import_job *work, struct error *error)
{
    AUTO_FREE char *path = text_format("%s/%s", work->folder, work->id);

    return make_folder(path, error);
}

void import_job_end(const struct import_job *work)
{
    AUTO_FREE char *path = text_format("%s/%s", work->folder, work->id);

    remove_tree(path);
}

/* No more than `size`, since its owner could go on writing. */
static int copy_file(int in, off_t size, const char *path, struct error *error)
{
    int r = files_copy(in, size, path, 0644);

    return r < 0 ? error_cannot_write(error, r, path) : 0;
}

static int check_room(const struct import_job *work, int64_t bytes, struct error *error)
{
    int64_t free_bytes = store_free_bytes(work->store);

    if (free_bytes >= 0 && free_bytes - bytes < work->limits.min_free_bytes)
        return error_set(error, -ENOSPC, "disk_full",
                         "its files would leave the disk of %s under min_free_space", work->folder);
    return 0;
}

/* `room` is how many bytes the files may have in all. */
static int copy_delivered(const struct import_job *work, const struct delivery *delivery,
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
                             (intmax_t)work->limits.max_bytes >> 20);
        room -= status.st_size;
        r = check_room(work, status.st_size, error)
                ?: copy_file(file->fd, status.st_size, path, error);
    }
    return r;
}

static bool may_go_on(void *context, UNUSED double done)
{
    return !*((const struct import_job *)context)->must_stop;
}

static int import_delivery(struct import_job *work, const struct delivery *delivery,
                           const char *draft, struct error *error)
{
    const struct operator_order *order = &delivery->order;
    AUTO_FREE char *folder =
        text_format("%s/%s/pid-%d", work->folder, work->id, order->credentials.pid);
    struct operator_import import = {
        .path = folder,
        .session = draft,
        .has_rank = order->rank >= 0,
        .rank = (int)order->rank,
        .pid = order->credentials.pid,
        .progress = may_go_on,
        .context = work,
    };
    struct stat status = { 0 };

    stat(draft, &status);
    int r = copy_delivered(work, delivery, folder, work->limits.max_bytes - status.st_size, error)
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

/* An import job that knows of no deliveries is one that an earlier daemon left. */
static int write_states(const struct import_job *work, const char *draft, struct error *error)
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
    VECTOR_FOREACH (delivery, &work->deliveries)
        put_delivery(writer, delivery);
    if (!work->deliveries.count)
        writer_execute(writer, abandon);
    writer_execute(writer, "COMMIT");
    return writer_check(writer, error);
}

static int import_all(struct import_job *work, const char *draft, struct error *error)
{
    VECTOR_FOREACH (delivery, &work->deliveries) {
        if (delivery->state != DELIVERY_IMPORTING)
            continue;

        int r = import_delivery(work, delivery, draft, &delivery->failure);
        if (r == -ECANCELED)
            return error_set(error, r, "shutting_down", "npuprofd is shutting down");
        delivery->state = r < 0 ? DELIVERY_FAILED : DELIVERY_IMPORTED;
    }
    return 0;
}

static int amend_states(void *work, const char *draft, struct error *error)
{
    return write_states(work, draft, error);
}

static int amend_with_imports(void *work, const char *draft, struct error *error)
{
    return import_all(work, draft, error) ?: write_states(work, draft, error);
}

int import_job_store(struct import_job *work, bool imports, struct error *error)
{
    return store_amend(work->store, work->id, imports ? amend_with_imports : amend_states, work,
                       error);
}

void import_job_abandon_all(struct store *store, const char *folder)
{
    DIR *listing = opendir(folder);

    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));) {
        struct import_job work = { store, folder };
        struct error error;

        if (entry->d_name[0] == '.' || strlen(entry->d_name) >= sizeof(work.id))
            continue;
        memcpy(work.id, entry->d_name, strlen(entry->d_name));

        int r = import_job_store(&work, false, &error);
        if (r < 0 && r != -ENOENT)
            log_warning("%s", error.message);
        else
            import_job_end(&work);
    }
    closedir(listing);
}

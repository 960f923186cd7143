#include "cli/temporary_files.h"

#include <libgen.h>
#include <stdalign.h>
#include <sys/param.h>
#include <sys/statvfs.h>

/* The system's file system, but that it counts what temporary files hold. */
static sqlite3_vfs counting_vfs, *system_vfs;
static int64_t held, limit = INT64_MAX;

/* Follows the system's own structure for a file. */
struct tally {
    sqlite3_io_methods methods;
    const sqlite3_io_methods *system_methods;
    int64_t size;
};

static struct tally *tally_of(sqlite3_file *file)
{
    return (struct tally *)((char *)file + counting_vfs.szOsFile) - 1;
}

static int write_file(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset)
{
    struct tally *tally = tally_of(file);
    int64_t growth = MAX(offset + size - tally->size, 0);

    if (growth > limit - held)
        return SQLITE_FULL;
    held += growth;
    tally->size += growth;
    return tally->system_methods->xWrite(file, bytes, size, offset);
}

static int close_file(sqlite3_file *file)
{
    held -= tally_of(file)->size;
    return tally_of(file)->system_methods->xClose(file);
}

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *ret)
{
    int status = system_vfs->xOpen(vfs, name, file, flags, ret);
    struct tally *tally = tally_of(file);

    if (status != SQLITE_OK || !(flags & SQLITE_OPEN_DELETEONCLOSE))
        return status;
    *tally = (struct tally){ *file->pMethods, file->pMethods };
    tally->methods.iVersion = 1; /* with later ones, the sorter grows its files without writing */
    tally->methods.xWrite = write_file;
    tally->methods.xClose = close_file;
    file->pMethods = &tally->methods;
    return SQLITE_OK;
}

void temporary_files_count(void)
{
    system_vfs = sqlite3_vfs_find(NULL);
    counting_vfs = *system_vfs;
    counting_vfs.zName = "counting";
    counting_vfs.szOsFile =
        (int)(roundup(system_vfs->szOsFile, alignof(struct tally)) + sizeof(struct tally));
    counting_vfs.xOpen = open_file;
    sqlite3_vfs_register(&counting_vfs, 1);
}

int64_t temporary_files_limit(sqlite3 *db, int64_t size)
{
    struct statvfs disk;
    char *path = NULL;

    limit = size;
    sqlite3_file_control(db, "main", SQLITE_FCNTL_TEMPFILENAME, &path);
    if (path && statvfs(dirname(path), &disk) == 0)
        limit = MIN(size, (int64_t)(disk.f_bavail * disk.f_frsize / 2));
    sqlite3_free(path);
    return limit;
}

#include "cli/files/find.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/files/source.h"
#include "cli/views/terminal.h"
#include "session/format.h"

#define SQLITE_MAGIC "SQLite format 3"
#define APPLICATION_ID_OFFSET 68

static void warn_unreadable(const char *path, int number)
{
    say(stderr, "warning: cannot read %s: %s", path, strerror(number));
}

static bool has_session_header(int fd)
{
    char header[APPLICATION_ID_OFFSET + sizeof(uint32_t)];
    uint32_t id = htonl(SESSION_APPLICATION_ID);

    return pread(fd, header, sizeof(header), 0) == sizeof(header) &&
           memcmp(header, SQLITE_MAGIC, sizeof(SQLITE_MAGIC)) == 0 &&
           memcmp(header + APPLICATION_ID_OFFSET, &id, sizeof(id)) == 0;
}

bool file_is_session(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    return fd >= 0 && has_session_header(fd);
}

static bool is_session(const FTSENT *entry)
{
    /* If one of these is damaged beyond recognition, that must be said. */
    if (entry->fts_level == FTS_ROOTLEVEL || text_equal(entry->fts_name, SESSION_FILE_NAME))
        return true;

    AUTO_CLOSE int fd = open(entry->fts_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        warn_unreadable(entry->fts_path, errno);
    return fd >= 0 && has_session_header(fd);
}

/* A link to a file counts. A link to a folder could lead anywhere, and is not followed. */
static bool is_file(const FTSENT *entry)
{
    struct stat status;

    return entry->fts_info == FTS_F ||
           (entry->fts_info == FTS_SL && stat(entry->fts_path, &status) == 0 &&
            S_ISREG(status.st_mode));
}

static int visit(paths *found, FTS *walk, FTSENT *entry, struct error *error)
{
    bool is_root = entry->fts_level == FTS_ROOTLEVEL;
    bool is_unreadable =
        entry->fts_info == FTS_DNR || entry->fts_info == FTS_NS || entry->fts_info == FTS_ERR;

    if (is_unreadable && is_root)
        return error_set(error, -entry->fts_errno, "no_such_session", "cannot read %s: %s",
                         entry->fts_path, strerror(entry->fts_errno));
    if (is_unreadable)
        warn_unreadable(entry->fts_path, entry->fts_errno);
    if (!is_root && entry->fts_name[0] == '.') { /* a copy that is still being made, for one */
        fts_set(walk, entry, FTS_SKIP);
        return 0;
    }
    if (!is_file(entry) || !is_session(entry))
        return 0;

    return paths_add(found, entry->fts_path) ? 0 : error_no_memory(error);
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

int find_sessions(paths *found, const char *root, struct error *error)
{
    char *roots[] = { (char *)root, NULL };
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, compare_names);
    int r = 0;

    if (!walk)
        return error_set(error, -errno, "no_such_session", "cannot read %s: %m", root);
    for (FTSENT *entry; r >= 0 && (entry = fts_read(walk));)
        r = visit(found, walk, entry, error);
    fts_close(walk);
    if (r >= 0 && found->count == 0)
        return error_set(
            error, -ENOENT, "no_such_session",
            "there is no session in or below %s. An engine leaves one in "
            "VLLM_SERVICE_PROFILER_DIR at each /stop_profile; for one of the "
            "daemon's, run 'npuprof export latest'; for a vendor's capture, 'npuprof import' first",
            root);
    return r;
}

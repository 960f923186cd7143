#include "cli/files/source.h"

#include <sys/stat.h>

#include "base/text.h"
#include "cli/files/find.h"
#include "cli/files/staging.h"
#include "cli/remote/client.h"
#include "cli/views/terminal.h"
#include "import/operators/vendor.h"
#include "proto/clock.h"

#define CACHED_SESSIONS 251

static bool is_folder(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* For a folder with no session of its own. 0 if nothing in it is known. */
static int explain_folder(const char *folder, struct error *error)
{
    CLEANUP(paths_clear) paths found = { 0 };
    CLEANUP(outputs_clear) struct outputs outputs = { 0 };
    AUTO_FREE char *quoted = shell_quote(folder);
    struct error ignored;

    if (find_sessions(&found, folder, &ignored) >= 0)
        return error_set(error, -ENOENT, "no_such_session",
                         "the folder %s holds %zu sessions; name one, such as %s", folder,
                         found.count, found.items[found.count - 1]);
    if (outputs_find(&outputs, folder, &ignored) >= 0 && outputs.all.count > 0 &&
        !outputs.all.items[0].failure)
        return error_set(error, -ENOENT, "no_such_session",
                         "the folder %s is a vendor's capture; make a session of it with: "
                         "npuprof import %s -o FILE.db",
                         folder, quoted ?: folder);
    return 0;
}

static int refuse_folder(const char *folder, struct error *error)
{
    return error_set(error, -ENOENT, "no_such_session",
                     "there is no session in or below the folder %s; 'npuprof sessions' lists the "
                     "daemon's, and 'npuprof import' makes one of a vendor's capture",
                     folder);
}

/* Whether `path` is a session's file, or the folder of one. */
static bool is_session(const char *path)
{
    AUTO_FREE char *inside = path_join(path, SESSION_FILE_NAME);

    return is_folder(path) ? inside && access(inside, F_OK) == 0 : file_is_session(path);
}

/* Logs, results and exports are often named after their session, and must not hide it. */
bool source_is_path(const char *source)
{
    json_auto_t *reply = NULL;
    struct error error;

    if (text_equal(source, "latest"))
        return false;
    if (strchr(source, '/') || text_equal(strrchr(source, '.') ?: "", ".db") || is_session(source))
        return true;
    if (access(source, F_OK) < 0 ||
        client_call_session("GET", source, "", NULL, &reply, &error) >= 0 ||
        text_equal(error.code, "ambiguous_name"))
        return false;

    /* If the daemon did not answer, that is the error to report, unless the path explains more. */
    return text_equal(error.code, "no_such_session") || !is_folder(source) ||
           explain_folder(source, &error) < 0;
}

static int download(struct session **ret, const char *id, struct error *error)
{
    AUTO(staging) staging = NULL;
    FILE *out;
    int r = staging_new(&staging, path_of_scratch(), error);

    if (r >= 0)
        r = staging_begin(staging, SESSION_FILE_NAME, &out, error);
    if (r >= 0)
        r = staging_end(staging, client_download_session(id, out, error), error);
    return r < 0 ? r : session_open(ret, staging_hidden_path(staging), error);
}

/*
 * The command keeps answers in the user's cache, since a session's folder may be read-only, and
 * what came with the file is not to be trusted. Files share a few names, so the cache never fills.
 */
static char *cache_path_of(const struct session *session)
{
    const char *cache = getenv("XDG_CACHE_HOME");
    bool has_cache = cache && cache[0] == '/';
    const char *base = has_cache ? cache : getenv("HOME");
    struct stat status;

    if (!base || stat(base, &status) < 0 || status.st_uid != geteuid()) /* as under sudo -E */
        return NULL;
    return text_format("%s%s/npuprof/%u", base, has_cache ? "" : "/.cache",
                       (unsigned)(session->file.st_ino % CACHED_SESSIONS));
}

#define LACKS_LOG "%s was copied while it was being recorded, without its -wal file"
#define COPY_AGAIN "copy both files, or stop the window and use 'npuprof export'"

/* SQLite moves rows from the log to the file only every few megabytes. */
static int open_file(struct session **ret, const char *path, struct error *error)
{
    AUTO(session) session = NULL;
    int r = session_open(&session, path, error);

    if (r < 0)
        return r;
    session->is_cut_copy = session_lacks_log(session);
    if (session->is_cut_copy) {
        if (session->duration_ns == 0)
            return error_set(error, -EBADMSG, "missing_wal",
                             LACKS_LOG ", which has all of its data; " COPY_AGAIN, path);
        say(stderr, "warning: " LACKS_LOG ", so it has only the first %.1f s; " COPY_AGAIN, path,
            (double)session->duration_ns / NS_PER_S);
    }
    session->cache_path = cache_path_of(session);
    *ret = TAKE(session);
    return 0;
}

/* An engine's profile folder has each capture in a folder of its own. */
static int open_below(struct session **ret, const char *folder, struct error *error)
{
    CLEANUP(paths_clear) paths found = { 0 };
    struct error ignored;

    if (find_sessions(&found, folder, &ignored) >= 0 && found.count == 1)
        return open_file(ret, found.items[0], error);
    return explain_folder(folder, error) ?: refuse_folder(folder, error);
}

static int open_path(struct session **ret, const char *source, struct error *error)
{
    if (!is_folder(source))
        return open_file(ret, source, error);

    AUTO_FREE char *path = path_join(source, SESSION_FILE_NAME);
    if (!path)
        return error_no_memory(error);
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return open_below(ret, source, error);
    return open_file(ret, path, error);
}

int source_open(struct session **ret, const char *source, struct error *error)
{
    return (source_is_path(source) ? open_path : download)(ret, source, error);
}

int source_ask(const char *source, const char *route, session_question *build, const json_t *params,
               json_t **ret, struct error *error)
{
    AUTO(session) session = NULL;

    terminal_progress("Reading %s", source);
    if (!source_is_path(source))
        return client_call_session("GET", source, route, params, ret, error);
    return open_path(&session, source, error) ?: build(session, params, ret, error);
}

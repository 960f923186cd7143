#include "cli/files/source.h"

#include <sys/stat.h>

#include "base/text.h"
#include "cli/files/staging.h"
#include "cli/remote/client.h"
#include "cli/views/terminal.h"

static bool is_folder(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* A folder that is named after a session, as `export` makes one, does not hide the session. */
bool source_is_path(const char *source)
{
    AUTO_FREE char *inside = path_join(source, SESSION_FILE_NAME);

    if (text_equal(source, "latest"))
        return false;
    if (strchr(source, '/') || text_equal(strrchr(source, '.') ?: "", ".db"))
        return true;
    return access(inside && is_folder(source) ? inside : source, F_OK) == 0;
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

int source_open(struct session **ret, const char *source, struct error *error)
{
    if (!source_is_path(source))
        return download(ret, source, error);
    if (!is_folder(source))
        return session_open(ret, source, error);

    AUTO_FREE char *path = path_join(source, SESSION_FILE_NAME);
    if (!path)
        return error_no_memory(error);
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return error_set(error, -ENOENT, "no_such_session",
                         "the folder %s has no " SESSION_FILE_NAME "; name a session's file or own "
                         "folder. 'npuprof import' makes one of a vendor's capture",
                         source);
    return session_open(ret, path, error);
}

int source_ask(const char *source, const char *route, session_question *build, const json_t *params,
               json_t **ret, struct error *error)
{
    AUTO(session) session = NULL;

    terminal_progress("Reading %s", source);
    if (!source_is_path(source))
        return client_call_session("GET", source, route, params, ret, error);
    return source_open(&session, source, error) ?: build(session, params, ret, error);
}

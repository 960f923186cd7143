#include "import/import.h"

#include "base/text.h"
#include "proto/clock.h"
#include "session/session.h"
#include "session/session_id.h"

#define DESCRIPTION_MAX 1024 /* bytes of a name or a label */

extern const struct importer importer_service_profiler, importer_operator_profiler;

static const struct importer *const importers[] = {
    &importer_service_profiler,
    &importer_operator_profiler,
    NULL,
};

const struct param import_params[] = {
    { "name", PARAM_TEXT, 0, DESCRIPTION_MAX, .help = "A name for the session" },
    { "labels", PARAM_PAIRS, 0, DESCRIPTION_MAX, .help = "Pairs to keep with it: key=value,..." },
    { 0 },
};

static int found_nothing(const char *path, struct error *error)
{
    char wanted[sizeof(error->message)] = "";

    for (const struct importer *const *importer = importers; *importer; importer++)
        text_append(wanted, sizeof(wanted), ", or ", "%s (%s)", (*importer)->looks_for,
                    (*importer)->name);
    return error_set(error, -ENOENT, "nothing_to_import", "%s holds no capture; looked for %s",
                     path, wanted);
}

int import_run(const struct import *import, struct error *error)
{
    if (access(import->path, R_OK) < 0)
        return error_set(error, -errno, "cannot_read", "cannot read %s: %m", import->path);
    for (const struct importer *const *importer = importers; *importer; importer++)
        if ((*importer)->probe(import->path))
            return (*importer)->run(import, error);
    return found_nothing(import->path, error);
}

int import_begin(struct recording **ret, const struct import *import, const char *format,
                 int64_t origin_unix_ns, struct error *error)
{
    char id[SESSION_ID_SIZE];
    struct start start;

    session_id_make(id, origin_unix_ns / NS_PER_MS, OPENER_OPERATOR);

    int r = start_parse(&start, import->params, error)
                ?: recording_new(ret, import->output, id, &start, error);
    if (r < 0)
        return r;
    recording_open(*ret, origin_unix_ns, origin_unix_ns);
    recording_set_host_fact(*ret, "imported_from", format);
    return 0;
}

int import_rename(const struct import *import, struct error *error)
{
    AUTO(session) session = NULL;
    AUTO(writer) writer = NULL;
    char id[SESSION_ID_SIZE];
    int r = session_open(&session, import->output, error);

    if (r < 0)
        return r;
    session_id_make(id, session->origin_ns / NS_PER_MS, OPENER_OPERATOR);
    session_free(TAKE(session));

    r = writer_amend(&writer, import->output, error);
    if (r < 0)
        return r;
    writer_put(writer, "UPDATE session SET id = ?", TEXT(id));
    return writer_finish(writer, error);
}

int import_finish(struct recording *recording, int64_t duration_ns, struct error *error)
{
    return recording_finish(recording, duration_ns, "import", error);
}

#include "server/service/stopped.h"

#include "base/params.h"
#include "base/text.h"
#include "session/rows.h"

#define STOPPED_MAX 64
#define RECALLED_FILES_MAX 256

struct stopped stopped_from(const struct capture *capture)
{
    struct stopped stopped = { .failure = capture->progress.failure,
                               .error = capture->progress.error };

    memcpy(stopped.id, capture->id, sizeof(stopped.id));
    memcpy(stopped.opener, capture->plan.opener, sizeof(stopped.opener));
    return stopped;
}

void stopped_remember(stopped_windows *windows, const struct capture *capture)
{
    struct stopped *items = windows->items;

    if ((!capture->progress.is_created && !capture->has_outlasted_waiters) || capture->is_snapshot)
        return;
    if (windows->count == STOPPED_MAX)
        memmove(items, items + 1, --windows->count * sizeof(*items));
    (void)vector_push(windows, stopped_from(capture));
}

/* False unless the file is the session of a window. */
static bool read_window(struct store *store, const struct session_file *file, struct stopped *ret,
                        bool *ret_is_owed)
{
    AUTO(session) session = NULL;
    json_auto_t *facts = NULL;
    struct error ignored;

    if (file->id_ms < 0 || session_id_opener(file->id) == OPENER_TRIGGER ||
        store_open(store, file->id, &session, &ignored) < 0 ||
        rows_pairs(session, "SELECT key, value FROM host_facts", 0, &facts, &ignored) < 0)
        return false;

    const char *reason = session->stop_reason ?: "";
    *ret = (struct stopped){ 0 };
    memcpy(ret->id, file->id, sizeof(ret->id));
    snprintf(ret->opener, sizeof(ret->opener), "%s", params_text(facts, HOST_FACT_OPENER, ""));
    *ret_is_owed = !text_equal(reason, "request");
    return !text_equal(reason, "snapshot") && !text_equal(reason, "merge") &&
           !text_equal(reason, "import");
}

/* Each engine's last window, back to the operator's last, which none was open beside. */
void stopped_recall(stopped_windows *windows, struct store *store)
{
    AUTO_VECTOR session_files files = { 0 };
    json_auto_t *openers = json_object();
    struct error ignored; /* the chores report a folder that cannot be listed */

    (void)store_files(store, &files, &ignored);
    for (size_t i = 0; i < files.count && i < RECALLED_FILES_MAX && windows->count < STOPPED_MAX;
         i++) {
        bool is_operators = session_id_opener(files.items[i].id) == OPENER_OPERATOR, is_owed;
        struct stopped window;

        if (!read_window(store, &files.items[i], &window, &is_owed))
            continue;
        if (is_operators ? json_object_size(openers) : !!json_object_get(openers, window.opener))
            is_owed = false; /* a later window has taken its place */
        if (is_owed && vector_push(windows, window)) {
            memmove(windows->items + 1, windows->items, (windows->count - 1) * sizeof(window));
            windows->items[0] = window;
        }
        if (is_operators)
            return;
        json_object_set_new(openers, window.opener, json_true());
    }
}

const struct stopped *stopped_find(const stopped_windows *windows, const struct engine_scope *scope,
                                   const char *id)
{
    char opener[SCOPE_TEXT_SIZE];

    scope_text(scope, opener);
    for (size_t i = windows->count; i-- > 0;) {
        const struct stopped *stopped = &windows->items[i];

        if ((!id || text_equal(stopped->id, id)) && (!scope || text_equal(stopped->opener, opener)))
            return stopped;
    }
    return NULL;
}

/*
 * Any agent's user can open windows and set triggers off, and must not be able to push the
 * operator's sessions out. So past half of a limit, such sessions get only the room that is left.
 */
#include "store/retention.h"

struct usage {
    int64_t bytes, count;
};

/* Adds a session. Returns the setting that all so far exceed, were it divided by `parts`. */
static const char *use(struct usage *usage, const struct session_file *file,
                       const struct retention *retention, int parts)
{
    usage->bytes += file->size;
    if (++usage->count == 1) /* the newest stays, however large: its owner has yet to read it */
        return NULL;
    if (retention->max_sessions && usage->count > retention->max_sessions / parts)
        return "keep_sessions";
    if (retention->max_total_bytes && usage->bytes > retention->max_total_bytes / parts)
        return "keep_size";
    return NULL;
}

/* The first pass judges all but those past their half, and the second those. */
static void judge(const struct retention *retention, session_files *files, int64_t now_ns,
                  struct usage *everyones, bool is_for_surplus)
{
    struct usage unasked = { 0 };

    VECTOR_FOREACH (file, files) {
        if (retention->max_age_ns && now_ns - file->modified_ns > retention->max_age_ns) {
            file->exceeded = "keep_for";
            continue;
        }

        bool is_surplus =
            session_id_opener(file->id) != OPENER_OPERATOR && use(&unasked, file, retention, 2);
        if (is_surplus == is_for_surplus)
            file->exceeded = use(everyones, file, retention, 1);
    }
}

void retention_judge(const struct retention *retention, session_files *files, int64_t now_ns)
{
    struct usage everyones = { 0 };

    judge(retention, files, now_ns, &everyones, false);
    judge(retention, files, now_ns, &everyones, true);
}

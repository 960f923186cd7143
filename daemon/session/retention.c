/*
 * Any agent's user can open windows and set triggers off, and must not be able to push the
 * operator's sessions out, nor to use up their room. So past half of a limit, such sessions get
 * only the room that is left, and engines' windows that are kept get no more.
 */
#include "session/retention.h"

#define GIB 0x1p30
#define LOW_ROOM_FROM 0.75 /* the rest is what one session can take, by the defaults */

struct usage {
    int64_t bytes, count;
};

static bool is_over(struct retention_limit limit, int parts, int64_t amount, bool is_kept)
{
    return limit.value && (limit.is_for_all || !is_kept) && amount > limit.value / parts;
}

/* Adds a session. Returns the setting that all so far exceed, were it divided by `parts`. */
static const char *use(struct usage *usage, const struct session_file *file,
                       const struct retention *retention, int parts)
{
    usage->bytes += file->size;
    if (++usage->count == 1) /* the newest stays, however large: its owner has yet to read it */
        return NULL;
    if (is_over(retention->sessions, parts, usage->count, file->is_kept))
        return "keep_sessions";
    if (is_over(retention->bytes, parts, usage->bytes, file->is_kept))
        return "keep_size";
    return NULL;
}

/* The first pass judges all but those past their half, and the second those. */
static void judge(const struct retention *retention, session_files *files, int64_t now_ns,
                  struct usage *everyones, bool is_for_surplus)
{
    struct usage unasked = { 0 };

    VECTOR_FOREACH (file, files) {
        if (is_over(retention->age_ns, 1, now_ns - file->modified_ns, file->is_kept)) {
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

static void add_to_share(struct kept_share *share, const struct session_file *file)
{
    share->bytes += file->size;
    if (file->size >= share->largest.size)
        share->largest = *file;
}

struct kept_sessions retention_sum_kept(const session_files *files)
{
    struct kept_sessions kept = { 0 };

    VECTOR_FOREACH (file, files) {
        if (!file->is_kept || file->exceeded)
            continue;
        add_to_share(&kept.all, file);
        if (session_id_opener(file->id) == OPENER_ENGINE)
            add_to_share(&kept.engines, file);
    }
    return kept;
}

int64_t retention_max_kept_bytes(const struct retention *retention)
{
    return retention->bytes.is_for_all ? 0 : retention->bytes.value;
}

enum retention_room retention_room(const struct retention *retention,
                                   const struct kept_sessions *kept, enum session_opener opener,
                                   struct error *problem)
{
    bool is_engine_quota = opener == OPENER_ENGINE && 2 * kept->engines.bytes > kept->all.bytes;
    const struct kept_share *share = is_engine_quota ? &kept->engines : &kept->all;
    int64_t most = retention_max_kept_bytes(retention) / (is_engine_quota ? 2 : 1);
    bool is_full = share->bytes >= most;

    if (!most || opener == OPENER_TRIGGER || (double)share->bytes < LOW_ROOM_FROM * (double)most)
        return ROOM_AMPLE;
    error_write(
        problem, "sessions_full",
        "%s take %.1f GiB, and %s %s %s, %.3g GiB. Delete some: 'npuprof sessions' lists "
        "them, and 'npuprof rm %s' frees the most. Or set keep_size in npuprofd.conf: 0 "
        "is no limit, and past any other size that you set, the oldest sessions are deleted",
        is_engine_quota ? "sessions that engines opened and were not handed"
                        : "sessions that people started",
        (double)share->bytes / GIB, is_engine_quota ? "an engine's start" : "a start",
        is_full ? "is refused from" : "will be refused from",
        is_engine_quota ? "half of keep_size" : "keep_size", (double)most / GIB, share->largest.id);
    return is_full ? ROOM_NONE : ROOM_LOW;
}

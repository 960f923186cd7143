#include "output/tracer.h"

#include <stdarg.h>

#define TRACK_NAME_SIZE 512
#define FIRST_INVENTED_ID 10000000 /* Linux has no pid above 2^22 */

/* Beyond this many, a thread's tracks are flat: those are found in logarithmic time. */
#define NESTED_TRACKS 4

struct nested_track {
    struct nest nest;
    struct track track;
};

int tracer_prepare(struct tracer *tracer, sqlite3_stmt **ret, const char *sql, struct error *error)
{
    int r = session_prepare(tracer->session, ret, sql, error);

    if (r >= 0 && tracer->has_instance)
        sqlite3_bind_int64(*ret, 1, tracer->instance);
    return r;
}

bool tracer_has_layer(const struct tracer *tracer, const char *name)
{
    return !json_object_get(tracer->params, "layers") ||
           params_has_item(tracer->params, "layers", name);
}

static inline void begin_event(struct tracer *tracer, const char *head, const char *name,
                               struct track track)
{
    struct stream *stream = tracer->stream;

    if (tracer->has_events)
        stream_put(stream, ",");
    tracer->has_events = true;
    stream_put(stream, head);
    stream_escaped(stream, name);
    stream_put(stream, "\",\"pid\":");
    stream_integer(stream, track.pid);
    stream_put(stream, ",\"tid\":");
    stream_integer(stream, track.tid);
}

#define EVENT_HEAD(phase) "\n{\"ph\":\"" phase "\",\"name\":\""

/*
 * Perfetto multiplies microseconds by 1000 as a double and truncates, so 1.001 becomes 1000 ns, and
 * a slice then juts out of its parent. A tenth of a nanosecond more keeps such values whole.
 */
static void write_microseconds(struct stream *stream, int64_t ns)
{
    if (ns < INT64_MAX / 10 && (int64_t)((double)ns / 1000 * 1000) < ns)
        stream_fixed(stream, ns * 10 + 1, 4);
    else
        stream_fixed(stream, ns, 3);
}

static inline void write_time(struct tracer *tracer, int64_t time_ns)
{
    stream_put(tracer->stream, ",\"ts\":");
    write_microseconds(tracer->stream, tracer->offset_ns + time_ns);
}

static inline void write_category(struct tracer *tracer, const char *category)
{
    stream_put(tracer->stream, ",\"cat\":\"");
    stream_put(tracer->stream, category);
    stream_put(tracer->stream, "\"");
}

void tracer_slice(struct tracer *tracer, struct track track, const char *category, const char *name,
                  struct range slice)
{
    begin_event(tracer, EVENT_HEAD("X"), name, track);
    write_category(tracer, category);
    write_time(tracer, slice.from_ns);
    stream_put(tracer->stream, ",\"dur\":");
    write_microseconds(tracer->stream, slice.to_ns - slice.from_ns);
}

void tracer_instant(struct tracer *tracer, struct track track, const char *category,
                    const char *name, int64_t time_ns)
{
    begin_event(tracer, EVENT_HEAD("I"), name, track); /* MindStudio Insight skips "i" */
    write_category(tracer, category);
    write_time(tracer, time_ns);
    stream_put(tracer->stream, track.pid ? ",\"s\":\"t\"" : ",\"s\":\"g\"");
}

void tracer_flow(struct tracer *tracer, struct track track, const char *name, int64_t id,
                 int64_t time_ns, bool is_start)
{
    begin_event(tracer, is_start ? EVENT_HEAD("s") : EVENT_HEAD("f"), name, track);
    write_category(tracer, name);
    write_time(tracer, time_ns);
    stream_put(tracer->stream, ",\"id\":");
    stream_integer(tracer->stream, id);
    stream_put(tracer->stream, is_start ? "}" : ",\"bp\":\"e\"}");
}

void tracer_counter(struct tracer *tracer, int pid, const char *name, int64_t time_ns, double value)
{
    if (isnan(value) || !tracer_holds(tracer, time_ns))
        return;
    begin_event(tracer, EVENT_HEAD("C"), name, (struct track){ pid, pid });
    write_time(tracer, time_ns);
    stream_put(tracer->stream, ",\"args\":{\"value\":");
    stream_real(tracer->stream, value);
    stream_put(tracer->stream, "}}");
}

void tracer_argument(struct tracer *tracer, const char *name)
{
    stream_put(tracer->stream, tracer->has_arguments ? ",\"" : ",\"args\":{\"");
    stream_put(tracer->stream, name);
    stream_put(tracer->stream, "\":");
    tracer->has_arguments = true;
}

void tracer_text(struct tracer *tracer, const char *name, const char *text)
{
    if (!text)
        return;
    tracer_argument(tracer, name);
    stream_string(tracer->stream, text);
}

void tracer_number(struct tracer *tracer, const char *name, double value)
{
    if (isnan(value))
        return;
    tracer_argument(tracer, name);
    stream_real(tracer->stream, value);
}

void tracer_end(struct tracer *tracer)
{
    if (tracer->has_arguments)
        stream_put(tracer->stream, "}");
    stream_put(tracer->stream, "}");
    tracer->has_arguments = false;
}

/* Real ids recur: containers number their own threads, and two sessions may share a process. */
static int claim_id(struct tracer *tracer, const char *kind, int64_t real_id)
{
    char key[32];

    snprintf(key, sizeof(key), "%s%lld", kind, (long long)real_id);
    if (real_id > 0 && real_id < FIRST_INVENTED_ID && !json_object_get(tracer->taken_ids, key) &&
        json_object_set_new(tracer->taken_ids, key, json_true()) == 0)
        return (int)real_id;
    return FIRST_INVENTED_ID + tracer->next_id++;
}

static void name_track(struct tracer *tracer, const char *kind, struct track track,
                       const char *name)
{
    begin_event(tracer, EVENT_HEAD("M"), kind, track);
    tracer_text(tracer, "name", name);
    tracer_end(tracer);
}

int tracer_add_process(struct tracer *tracer, int node, int64_t real_id, const char *format, ...)
{
    int pid = claim_id(tracer, "pid", real_id);
    const char *node_name = session_node(tracer->session, node).name;
    char name[TRACK_NAME_SIZE] = "";
    va_list arguments;

    if (node_name)
        snprintf(name, sizeof(name), "[%s] ", node_name);
    va_start(arguments, format);
    vsnprintf(name + strlen(name), sizeof(name) - strlen(name), format, arguments);
    va_end(arguments);
    if (tracer->has_several_sessions)
        snprintf(name + strlen(name), sizeof(name) - strlen(name), " [%s]", tracer->session->id);
    name_track(tracer, "process_name", (struct track){ pid, pid }, name);
    return pid;
}

struct track tracer_add_thread(struct tracer *tracer, int pid, int64_t real_id, const char *format,
                               ...)
{
    struct track track = { pid, claim_id(tracer, "tid", real_id) };
    char name[TRACK_NAME_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(name, sizeof(name), format, arguments);
    va_end(arguments);
    name_track(tracer, "thread_name", track, name);
    return track;
}

bool tracer_place(struct tracer *tracer, struct lane_tracks *lanes, int pid, const char *name,
                  struct range slice, struct track *ret)
{
    ptrdiff_t lane = lanes_place(&lanes->lanes, slice.from_ns, slice.to_ns);

    if (lane < 0)
        return false;
    if ((size_t)lane == lanes->tracks.count &&
        !vector_push(&lanes->tracks, tracer_add_thread(tracer, pid, 0, "%s %td", name, lane + 1)))
        return false;
    *ret = lanes->tracks.items[lane];
    return true;
}

void lane_tracks_clear(struct lane_tracks *lanes)
{
    lanes_clear(&lanes->lanes);
    vector_clear(&lanes->tracks);
}

bool tracer_nest(struct tracer *tracer, struct thread_tracks *tracks, int pid, int64_t tid,
                 const char *name, struct range slice, struct track *ret)
{
    if (!tracks->nested)
        tracks->nested = calloc(NESTED_TRACKS, sizeof(*tracks->nested));
    if (!tracks->nested)
        return false;
    for (size_t i = 0; i < NESTED_TRACKS; i++) {
        struct nested_track *nested = &tracks->nested[i];

        if (!nest_place(&nested->nest, slice.from_ns, slice.to_ns))
            continue;
        if (!nested->track.pid)
            nested->track =
                tracer_add_thread(tracer, pid, tid, "%s%s", name, i > 0 ? " (overlapping)" : "");
        *ret = nested->track;
        return true;
    }

    struct range mirrored = { -slice.to_ns, -slice.from_ns };
    return tracer_place(tracer, &tracks->flat, pid, name, mirrored, ret);
}

void thread_tracks_clear(struct thread_tracks *tracks)
{
    free(TAKE(tracks->nested));
    lane_tracks_clear(&tracks->flat);
}

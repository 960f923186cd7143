/* What the layers of a trace share: the cut, the tracks, and the writing of events. */
#pragma once

#include "analysis/filter.h"
#include "base/vector.h"
#include "output/lanes.h"
#include "output/stream.h"

/* An agent's process that is in the cut. */
struct traced_process {
    int64_t id;
    int64_t host_pid;
    int64_t end_ns; /* when it left, or the window closed */
    int pid;        /* in the trace */
    int16_t node;
};

struct tracer {
    struct stream *stream;
    const json_t *params;
    bool has_several_sessions;
    bool has_events, has_arguments; /* so far: in the trace, and in its last event */
    json_t *taken_ids;              /* a set of the real pids and tids that are in use */
    int next_id;

    /* The session being written. Times are given to these functions on its own clock. */
    struct session *session;
    int64_t offset_ns, window_end_ns;
    struct range range;
    bool has_instance;
    int64_t instance;
    VECTOR(struct traced_process) processes; /* by id */
};

struct track {
    int pid, tid;
};

/* For a query's WHERE clause; tracer_prepare() binds it. */
#define TRACER_HAS_INSTANCE "(?1 IS NULL OR instance = ?1)"

int tracer_prepare(struct tracer *tracer, sqlite3_stmt **ret, const char *sql, struct error *error);

/* As session_step(), but ends early once the output has failed. */
static inline int tracer_step(struct tracer *tracer, sqlite3_stmt *row, struct error *error)
{
    return stream_is_good(tracer->stream) ? session_step(tracer->session, row, error) : 0;
}

bool tracer_has_layer(const struct tracer *tracer, const char *name);

/* These name a new track. It keeps `real_id` unless that is 0 or taken, and otherwise gets one. */
int tracer_add_process(struct tracer *tracer, int node, int64_t real_id, const char *format, ...)
    PRINTF(4);
struct track tracer_add_thread(struct tracer *tracer, int pid, int64_t real_id, const char *format,
                               ...) PRINTF(4);

/* Tracks of one process for slices that lie apart, named "NAME 1", "NAME 2" as they are needed. */
struct lane_tracks {
    struct lanes lanes;
    VECTOR(struct track) tracks;
};

/* False without memory. */
bool tracer_place(struct tracer *tracer, struct lane_tracks *lanes, int pid, const char *name,
                  struct range slice, struct track *ret);
void lane_tracks_clear(struct lane_tracks *lanes);

/* A thread's tracks. A slice that overlaps another without nesting moves to a further one. */
struct thread_tracks {
    struct nested_track *nested; /* allocated at the first slice */
    struct lane_tracks flat;
};

/* In the order that nest_place() wants. False without memory. */
bool tracer_nest(struct tracer *tracer, struct thread_tracks *tracks, int pid, int64_t tid,
                 const char *name, struct range slice, struct track *ret);
void thread_tracks_clear(struct thread_tracks *tracks);

static inline bool tracer_holds(const struct tracer *tracer, int64_t time_ns)
{
    return time_ns >= tracer->range.from_ns && time_ns < tracer->range.to_ns;
}

/* Cuts a slice to the range. False if nothing of it is inside. */
static inline bool tracer_cut(const struct tracer *tracer, struct range *slice)
{
    struct range range = tracer->range;
    bool is_inside = tracer_holds(tracer, slice->from_ns) ||
                     (slice->from_ns < range.from_ns && slice->to_ns > range.from_ns);

    slice->from_ns = clamp(slice->from_ns, range.from_ns, range.to_ns);
    slice->to_ns = clamp(slice->to_ns, slice->from_ns, range.to_ns);
    return is_inside;
}

/* Each of these two begins an event. Its arguments may follow, and then tracer_end(). */
void tracer_slice(struct tracer *tracer, struct track track, const char *category, const char *name,
                  struct range slice);
/* An instant with no track is drawn across the whole trace. */
void tracer_instant(struct tracer *tracer, struct track track, const char *category,
                    const char *name, int64_t time_ns);

/* A whole event: one end of an arrow, on the slice that holds this time. */
void tracer_flow(struct tracer *tracer, struct track track, const char *name, int64_t id,
                 int64_t time_ns, bool is_start);

/* Begins an argument, whose value the caller writes. */
void tracer_argument(struct tracer *tracer, const char *name);
void tracer_text(struct tracer *tracer, const char *name, const char *text); /* unless NULL */
void tracer_number(struct tracer *tracer, const char *name, double value);   /* unless NAN */
void tracer_end(struct tracer *tracer);

/* A whole event, unless the value is NAN or the time is outside the range. */
void tracer_counter(struct tracer *tracer, int pid, const char *name, int64_t time_ns,
                    double value);

/* The layers, each in its own file. */
int trace_requests(struct tracer *tracer, struct error *error);
int trace_batches(struct tracer *tracer, struct error *error);
int trace_spans(struct tracer *tracer, struct error *error);
int trace_steps(struct tracer *tracer, struct error *error);
int trace_stacks(struct tracer *tracer, struct error *error);
int trace_samples(struct tracer *tracer, struct error *error);
int trace_operators(struct tracer *tracer, struct error *error);
/* Of one of trace_operators()' profiles, under a process that it has made. */
int trace_overlap(struct tracer *tracer, int64_t profile, int pid, struct error *error);

/*
 * npuprof.h: record what a served model does, for npuprofd.
 *
 * Every function may be called from any thread at any time, before npuprof_open() and after
 * npuprof_close() too, but not from a signal handler. Recording never fails and never waits: an
 * event that cannot be kept is counted in the session's receipt. Strings are copied during the
 * call.
 *
 * A forked child gets its own connection at its first event.
 */
#ifndef NPUPROF_H
#define NPUPROF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* A count that the engine does not know. It is stored as NULL, never as 0. */
#define NPUPROF_UNKNOWN UINT32_MAX

/* Set-up. Structures start with their size, so that they can grow: use their _INIT macros. */

struct npuprof_options {
    size_t size;
    const char *instance;    /* the served model. $NPUPROF_INSTANCE wins; default: the program */
    const char *role;        /* "front", "scheduler", "worker", or several joined by "+" */
    int32_t rank;            /* negative: none */
    uint32_t ring_size;      /* bytes for each recording thread: 64 KiB to 64 MiB, default 4 MiB */
    const char *socket_path; /* default: $NPUPROF_SOCKET, then /run/npuprof/agent.sock */
    const char *instance_id; /* which copy of the model; default: worked out by the daemon */
};

#define NPUPROF_OPTIONS_INIT                                          \
    {                                                                 \
        sizeof(struct npuprof_options), NULL, NULL, -1, 0, NULL, NULL \
    }

/*
 * Connects, and keeps reconnecting in the background. NULL means defaults. Returns 0 even with no
 * daemon, or a negative errno if the agent itself cannot be set up. A daemon that is listening gets
 * 100 ms to say whether a window is open, so that a short program loses nothing at its start.
 * A second call updates the instance, role and rank.
 */
int npuprof_open(const struct npuprof_options *options);

/* Disconnects. What was recorded stays with the daemon, as it does if the process just exits. */
void npuprof_close(void);

/*
 * States a fact about this process, for every session that it joins. The daemon understands
 * "engine", "engine_version", "device" (the host's physical id), "world_size", "dp_rank" and
 * "pp_rank". "setting.NAME" is an engine setting; "warning.NAME" goes into the receipt. URLs
 * lose their credentials and queries, and a value that is named as a secret becomes "***".
 */
void npuprof_describe(const char *key, const char *value);

/* What the open window asks for, beyond the default. */
enum npuprof_detail {
    NPUPROF_DETAIL_WORKER_SPANS = 1, /* also spans that slow the engine down when they are taken */
};
uint32_t npuprof_detail(void);

/* CLOCK_MONOTONIC in nanoseconds: the clock of every time below. */
uint64_t npuprof_now(void);

/* Spans and counters. */

/* Numbers a name. Takes a lock: call it once and keep the result. 0 when the table is full. */
uint32_t npuprof_intern(const char *name);

/* These nest, per thread, 64 deep. */
void npuprof_span_begin(uint32_t name);
void npuprof_span_end(void);

enum npuprof_type {
    NPUPROF_INTEGER,
    NPUPROF_NUMBER,
    NPUPROF_TEXT
};

struct npuprof_attribute {
    uint32_t name; /* from npuprof_intern() */
    uint32_t type; /* enum npuprof_type */
    union {
        int64_t integer;
        double number;
        const char *text; /* cut at 1024 bytes */
    } value;
};

/* A finished span. It need not nest, and may have begun on another thread. */
void npuprof_span_record(uint32_t name, uint64_t start_ns, uint64_t end_ns,
                         const struct npuprof_attribute *attributes, size_t count);

void npuprof_counter(uint32_t name, double value);

/*
 * Requests. Their events may come from any thread or process of the instance, in any order.
 * An id may be used again once its request has finished. One longer than 256 bytes is shortened,
 * and ends with a hash of the whole.
 */

void npuprof_request_arrived(const char *id, uint32_t input_tokens);
void npuprof_request_scheduled(const char *id);
void npuprof_request_preempted(const char *id);
void npuprof_request_tokens(const char *id, uint32_t count);
/* "abort" counts as aborted, "error" as failed, and any other reason, or NULL, as finished. */
void npuprof_request_finished(const char *id, const char *reason);

enum npuprof_request_kind {
    NPUPROF_REQUEST_ARRIVED, /* of several arrivals, the earliest counts */
    NPUPROF_REQUEST_SCHEDULED,
    NPUPROF_REQUEST_PREEMPTED,
    NPUPROF_REQUEST_FINISHED,
    NPUPROF_REQUEST_UPDATED, /* carries counts alone */
    /* These two are optional. They divide the time from the arrival to the scheduling. */
    NPUPROF_REQUEST_SUBMITTED, /* the front end handed it to the scheduler's process */
    NPUPROF_REQUEST_QUEUED,    /* the scheduler took it into its queue */
};

struct npuprof_request_event {
    size_t size;
    uint32_t kind; /* enum npuprof_request_kind */
    uint32_t input_tokens;
    /*
     * What the client got in all. It overrides the sum of the token events, and a finish that
     * states it overrides the reason of one that does not: an engine may run past a stop string.
     */
    uint32_t output_tokens;
    uint32_t cached_tokens; /* input tokens found in the prefix cache */
    const char *id;
    uint64_t time_ns;      /* 0: now */
    const char *reason;    /* of a finish */
    const char *caller_id; /* what the client calls this request, if that differs */
    uint64_t remote_kv_ns; /* time spent waiting for another node's KV cache */
};

#define NPUPROF_REQUEST_EVENT_INIT                                                      \
    {                                                                                   \
        sizeof(struct npuprof_request_event), NPUPROF_REQUEST_UPDATED, NPUPROF_UNKNOWN, \
            NPUPROF_UNKNOWN, NPUPROF_UNKNOWN, NULL, 0, NULL, NULL, 0                    \
    }

void npuprof_request_record(const struct npuprof_request_event *event);

struct npuprof_output {
    const char *id; /* need not be terminated */
    uint32_t id_size;
    uint32_t tokens;
};

/* The tokens that one step gave to many requests, as one event. A time of 0 is now. */
void npuprof_tokens_record(uint64_t time_ns, const struct npuprof_output *outputs, size_t count);

/* Batches. Being in one counts as being scheduled. Several may be in flight. */

/* One with an empty id is the engine's own work: it counts in the batch, and is no request. */
struct npuprof_member {
    const char *id; /* need not be terminated */
    uint32_t id_size;
    uint32_t tokens;          /* computed for this request in this step */
    uint32_t sequence_length; /* with those; or NPUPROF_UNKNOWN */
    bool is_prefill;
};

enum npuprof_graph_mode {
    NPUPROF_GRAPH_UNKNOWN,
    NPUPROF_GRAPH_EAGER,
    NPUPROF_GRAPH_REPLAYED
};

/* What kept the first waiting request out of a batch. */
enum npuprof_hold {
    NPUPROF_HOLD_UNKNOWN, /* or none was waiting */
    NPUPROF_HOLD_SEQUENCES,
    NPUPROF_HOLD_TOKENS,
    NPUPROF_HOLD_KV_BLOCKS,
    NPUPROF_HOLD_REMOTE_KV,
    NPUPROF_HOLD_ADAPTER,
    NPUPROF_HOLD_GRAMMAR,
    NPUPROF_HOLD_POLICY
};

struct npuprof_batch {
    size_t size;
    uint64_t start_ns;    /* 0: now */
    uint64_t engine_step; /* counted from 1 at the engine's start; 0 if unknown */
    double kv_usage;      /* 0 to 1; negative if unknown */
    uint32_t scheduler;   /* tells apart the schedulers of one process */
    uint32_t running, waiting;
    uint32_t kv_blocks; /* the cache's capacity */
    uint32_t draft_tokens;
    uint32_t graph_mode; /* enum npuprof_graph_mode */
    uint32_t held_by;    /* enum npuprof_hold */
    uint32_t reserved;
};

#define NPUPROF_BATCH_INIT                                                                   \
    {                                                                                        \
        sizeof(struct npuprof_batch), 0, 0, -1.0, 0, NPUPROF_UNKNOWN, NPUPROF_UNKNOWN,       \
            NPUPROF_UNKNOWN, NPUPROF_UNKNOWN, NPUPROF_GRAPH_UNKNOWN, NPUPROF_HOLD_UNKNOWN, 0 \
    }

/* `batch` may be NULL. Returns a handle for npuprof_batch_end(), which ignores 0. */
uint64_t npuprof_batch_begin(const struct npuprof_batch *batch,
                             const struct npuprof_member *members, size_t count);
/* A time of 0 is now. `accepted_tokens` counts drafts, or is NPUPROF_UNKNOWN. */
void npuprof_batch_end(uint64_t handle, uint64_t time_ns, uint32_t accepted_tokens);

/*
 * A rank's steps: its part in a batch, as its host launched it and as its device ran it. A process
 * that reports none has its spans "forward" and "dummy_forward" taken for them.
 */

/* A time of 0 is unknown. The device's times are on the clock of npuprof_now() too. */
struct npuprof_step {
    size_t size;
    uint64_t engine_step; /* its batch's; with 0, the batch is found by time */
    /*
     * The times in the middle tell who set the pace: when the host had launched the model and had
     * not begun to wait for it, and when the device came to that point.
     */
    uint64_t host_start_ns, host_launched_ns, host_end_ns;
    uint64_t device_start_ns, device_launched_ns, device_end_ns;
    uint64_t host_prepared_ns; /* when the inputs were ready, and the model's launch began */
    uint32_t graph_mode;       /* enum npuprof_graph_mode */
    uint32_t padded_tokens;    /* the size that ran */
    uint32_t is_dummy;         /* it has no batch, and only keeps in step with other ranks */
    uint32_t reserved;
};

#define NPUPROF_STEP_INIT                                                           \
    {                                                                               \
        sizeof(struct npuprof_step), 0, 0, 0, 0, 0, 0, 0, 0, NPUPROF_GRAPH_UNKNOWN, \
            NPUPROF_UNKNOWN, 0, 0                                                   \
    }

/* Clears the times, sets the host's start, and records the step, so that a hang in it shows. */
void npuprof_step_begin(struct npuprof_step *step);
/* Each sets its time. Only the first call in a step counts. */
void npuprof_step_prepared(struct npuprof_step *step);
void npuprof_step_launched(struct npuprof_step *step);
/* Sets the host's end, and records the step. */
void npuprof_step_end(struct npuprof_step *step);
/* Adds what is known by now to the step with that host_start_ns. One of 0 is ignored. */
void npuprof_step_record(const struct npuprof_step *step);

/*
 * With a device open, a step's beginning, launch and end each record one of its events. The agent
 * reads them once they have happened, puts them on the host's clock, and adds them to their steps.
 */

#define NPUPROF_DEVICE_EVENTS 97    /* numbered from 0; a device that keeps up needs about ten */
#define NPUPROF_DEVICE_IDLE_EVENT 0 /* compares the clocks: record it on a stream with no work */

/* Neither function may wait. Each returns 0, or an error's code, which ends the use of events. */
struct npuprof_device {
    size_t size;
    void *context;
    /* Records an event behind the work that the calling thread has launched. */
    int (*record)(void *context, uint32_t event);
    /* If the event has happened, stores when, on the device's clock. Any thread may call it. */
    int (*read)(void *context, uint32_t event, uint64_t *stamp_ns);
};

#define NPUPROF_DEVICE_INIT                             \
    {                                                   \
        sizeof(struct npuprof_device), NULL, NULL, NULL \
    }

/* A process has one device. Call these four from the thread that runs the steps. */
void npuprof_device_open(const struct npuprof_device *device);
/* Reads the events that have happened by now. After it, the agent calls the device no more. */
void npuprof_device_close(void);
/* Between these two it does not either, as a graph's capture requires. They nest. */
void npuprof_device_pause(void);
void npuprof_device_resume(void);

/*
 * A window on this process's own instance, as an engine's /start_profile opens it. These two wait
 * for the daemon, up to 30 s: keep them off the model's thread. They return 0 once it has answered,
 * whatever it said, or a negative errno if it could not be reached.
 */

struct npuprof_reply {
    int http_status;
    char *json;     /* as the daemon's route would answer; the caller frees it */
    int session_fd; /* after a close, the session file, to read and close; otherwise -1 */
};

/* `parameters` is NULL or a JSON object, as for POST /start_profile. */
int npuprof_window_open(const char *parameters, struct npuprof_reply *reply);
int npuprof_window_close(struct npuprof_reply *reply);

/* What follows makes an event cost one load while no window is open. Do not use it directly. */

extern uint32_t npuprof_gate;
bool npuprof_gate_resolve(void);

#pragma GCC visibility pop

#define NPUPROF_GATE_IS_SET() __builtin_expect(__atomic_load_n(&npuprof_gate, __ATOMIC_RELAXED), 0)

/* Whether a window is open: for skipping the work of gathering an event. */
static inline bool npuprof_enabled(void)
{
    return NPUPROF_GATE_IS_SET() && npuprof_gate_resolve();
}

static inline void npuprof_span_begin_inline(uint32_t name)
{
    if (NPUPROF_GATE_IS_SET())
        npuprof_span_begin(name);
}

static inline void npuprof_span_end_inline(void)
{
    if (NPUPROF_GATE_IS_SET())
        npuprof_span_end();
}

#define npuprof_span_begin(name) npuprof_span_begin_inline(name)
#define npuprof_span_end() npuprof_span_end_inline()

#ifdef __cplusplus
}
#endif

#endif

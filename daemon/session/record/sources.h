/* The processes that feed a session: who each is, and its receipt. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/vector.h"
#include "session/record/segment.h"
#include "session/writer.h"

#define SOURCE_FACTS_MAX 512
#define FACT_COPY "copy"
#define UNNAMED "(unnamed)" /* an agent's name 0 */

struct receipt {
    int64_t produced, stored, dropped[DROP_CAUSE_COUNT];
};

extern const char *const drop_cause_names[DROP_CAUSE_COUNT];

static inline void receipt_add(struct receipt *sum, const struct receipt *receipt)
{
    sum->produced += receipt->produced;
    sum->stored += receipt->stored;
    for (int cause = 0; cause < DROP_CAUSE_COUNT; cause++)
        sum->dropped[cause] += receipt->dropped[cause];
}

struct source_name {
    char *text;
    int64_t row, series; /* 0 until it is used as a name, or as a counter */
};

struct source_thread {
    uint32_t tid;
    char name[17];
    int64_t row; /* 0 until it has a span */
};

struct source {
    int64_t row; /* in `processes` */
    pid_t pid;
    int device;                 /* from the driver's process list, or -1 */
    int64_t joined_ns, left_ns; /* on the daemon's monotonic clock */
    int64_t clock_offset_ns;
    bool has_counter_ticks;
    json_t *facts;
    int64_t instance;  /* 0 until it is worked out */
    bool is_misplaced; /* its facts may name another instance by now */
    VECTOR(struct source_name) names;
    VECTOR(char *) frame_names;                    /* from number 1 */
    VECTOR(struct source_thread) threads;          /* by ring */
    VECTOR(struct source_thread) ringless_threads; /* in the order of their ids */
    VECTOR(struct source_thread) inner_threads;    /* stored under a container's ids, so far */
    bool has_steps, reports_steps; /* in `rank_step_rows`; and by more than its spans */
    int64_t tied_ns;               /* the steps that began up to then have their batches */
    struct receipt receipt, committed;
    bool is_dirty;
};

struct served_copy {
    char *name, *copy;
    char *label; /* in `instances`: a second copy that is served under a name is called NAME#2 */
    size_t processes;
    bool has_requests;
};

struct sources {
    struct writer *writer;
    VECTOR(struct source *) all;
    VECTOR(struct served_copy) instances;
};

/* NULL without memory. */
struct source *sources_add(struct sources *sources, pid_t pid, int64_t joined_ns);
void sources_clear(struct sources *sources);

/* Writes what changed. Once that is committed, say so. */
void sources_flush(struct sources *sources, int64_t origin_ns);
void sources_note_commit(struct sources *sources);
/* After a failed commit: what was stored since the last good one was dropped after all. */
void sources_retreat(struct sources *sources);

/* An empty value removes the fact. */
void source_set_fact(struct sources *sources, struct source *source, const char *key,
                     const char *value);
void source_add_name(struct sources *sources, struct source *source, const char *text);
void source_add_frame_name(struct sources *sources, struct source *source, const char *text);
const char *source_frame_name(const struct source *source, uint32_t number);
/* The instance whose requests it reports. */
int64_t source_instance(struct sources *sources, struct source *source);

/*
 * What the processes of one copy of a model share, and those of another copy lack: the stated
 * instance_id, or else the daemon's FACT_COPY, which a container's first copy goes without.
 */
const char *facts_copy(const json_t *facts);

/* A fact such as a rank or a device, or UNKNOWN. */
int64_t facts_number(const json_t *facts, const char *key);
/* Each data-parallel replica counts its ranks from 0, but HCCL and its profiles count through. */
int64_t facts_job_rank(const json_t *facts);

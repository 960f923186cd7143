/*
 * Where the readers put what they find, whatever its format. It works through one output at a time:
 * first its timeline, which tells who launched what, then its operators, then what is derived.
 *
 * Failures to write are sticky, as the writer's are, and come up in loader_advance(). What must be
 * joined goes through spools or temporary tables, so memory does not grow with the input.
 *
 * Times are the files' own, since the Unix epoch, until the import's last step rebases its rows.
 * Operators are too many to write twice, so they count from `origin_ns` at once. The view
 * `unix_operators` shows them in the files' times.
 */
#pragma once

#include "base/parse/input.h"
#include "base/spool.h"
#include "import/operators/operators.h"
#include "import/operators/outputs.h"
#include "session/operators/kinds.h"

#define DEVICES_MAX 64

/* Numbers that a reader does not know are UNKNOWN. */
struct profile {
    int64_t id, device;
    int64_t launched_ns;              /* the latest operator's, of those that tell */
    int64_t span_from_ns, span_to_ns; /* of the vendor's own overlap analysis */
};

/* A step or a batch, on the host. */
struct period {
    int64_t id, start_ns, end_ns;
};
typedef VECTOR(struct period) periods;

/* What is known of the output that is being read. */
struct output_state {
    const struct output *output;
    int64_t rank, process;
    int64_t device_ranks[DEVICES_MAX];
    char level[32], cann_version[64], torch_npu_version[64];
    bool is_pytorch, has_collectives, has_matrix;
    bool has_device_sightings, tells_cores_apart;
    bool has_communication, is_out_of_order; /* of its operators */
    int64_t latest_start_ns;
    int64_t first_operator, first_collective; /* the ids at which its rows begin */
    int64_t first_ns, last_ns;                /* of all that it added */
    int64_t first_host_ns;
    struct profile profiles[DEVICES_MAX];
    size_t profile_count;
    periods steps, batches; /* by start */

    int64_t late_base_ns; /* add it to the times of sightings and arrows */
    SPOOL(struct sighting) sightings;
    SPOOL(struct arrow_end) arrow_ends;
    SPOOL(struct origin) origins;
    VECTOR(int64_t) origin_pages; /* the first start in each */
    struct spool_cursor origin_cursor;
};

struct row_ids {
    int64_t profile, kind, operator_row, collective, track, label;
};

struct loader {
    struct input_observer observer; /* first, so that its functions find the loader */
    const struct operator_import *import;
    struct writer *writer;
    int64_t bytes_read, bytes_in_all;
    int64_t world_size;
    int64_t origin_ns;      /* the session's; UNKNOWN until a whole one has an operator */
    uint64_t read_failures; /* of spools, before it began */
    struct row_ids last_ids;
    struct dictionary labels, tracks, kinds, metrics;
    struct output_state now;
};

/* Of a time or a duration from a file. Nothing later then overflows. */
static inline bool is_time(int64_t time_ns)
{
    return time_ns >= 0 && time_ns < INT64_C(1) << 62;
}

static inline bool is_duration(int64_t duration_ns)
{
    return duration_ns >= 0 && duration_ns < INT64_C(1) << 46;
}

/* Takes the writer. NULL without memory. */
struct loader *loader_new(const struct operator_import *import, struct writer *writer);
void loader_free(struct loader *loader);
DEFINE_AUTO(loader)

void loader_begin(struct loader *loader, const struct output *output);

/* Tells of progress. Fails if the import is cancelled, or a write has failed. */
int loader_advance(struct loader *loader, int64_t bytes, struct error *error);

/* An unknown device is the output's first. */
struct profile *loader_profile(struct loader *loader, int64_t device);
int64_t loader_rank(const struct loader *loader, const struct profile *profile);

/* Widens the time that the session must cover. */
void loader_cover(struct loader *loader, int64_t from_ns, int64_t to_ns);

/* A time as operator_rows has it, or UNKNOWN. */
int64_t loader_since_origin(struct loader *loader, int64_t time_ns);

/* Gives NULL. */
void *loader_fail_for_memory(struct loader *loader);

/* The timeline. */

/* The track of this name, which is made if need be. */
int64_t loader_track(struct loader *loader, const struct profile *profile, const char *layer,
                     const char *format, ...) PRINTF(4);
/* For a track that is used before its name is known. Its id is ++last_ids.track. */
void loader_name_track(struct loader *loader, int64_t id, const struct profile *profile,
                       const char *layer, const char *name);

int64_t loader_label(struct loader *loader, struct strview name, struct strview detail);
void loader_add_slice(struct loader *loader, int64_t track, int64_t label, int64_t start_ns,
                      int64_t duration_ns);
void loader_add_value(struct loader *loader, const struct profile *profile, const char *layer,
                      const char *name, int64_t time_ns, double value);
/* `owner` is "APP" or "Device", in any case, or a component of the framework or of CANN. */
void loader_add_memory(struct loader *loader, const struct profile *profile, struct strview owner,
                       const char *what, int64_t time_ns, double mib);
void loader_add_step(struct loader *loader, struct period step);

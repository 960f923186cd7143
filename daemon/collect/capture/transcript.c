#include "collect/capture/transcript.h"

#include <sys/param.h>
#include <sys/statvfs.h>

#include "base/params.h"
#include "collect/agents/catalog.h"
#include "collect/agents/host_tids.h"
#include "collect/agents/peer.h"
#include "collect/sampling/metrics.h"
#include "proto/clock.h"

/* A crash loses at most about this much. The count keeps the write-ahead log small. */
#define COMMIT_INTERVAL_NS (400 * NS_PER_MS)
#define COMMIT_BYTES (8 << 20)
/* A look at a container's threads reads a file for each. */
#define RENUMBER_INTERVAL_NS (100 * NS_PER_MS)
#define UNENDED_SPANS_MAX 65536

struct held_span {
    struct source *source;
    struct unended_span span;
};

struct transcript {
    const struct transcript_plan *plan;
    struct recording *recording;
    struct replay replay;
    VECTOR(struct held_span) unended; /* until the spans before them have been replayed */
    int64_t committed_ns, renumbered_ns;
    size_t uncommitted_bytes;
    int failure;
    struct error cause;
};

void transcript_free(struct transcript *transcript)
{
    if (!transcript)
        return;
    replay_clear(&transcript->replay);
    recording_free(transcript->recording);
    vector_clear(&transcript->unended);
    free(transcript);
}

static int check_free_space(const struct transcript_plan *plan, struct error *error)
{
    struct statvfs status;

    if (statvfs(plan->path, &status) < 0)
        return 0;

    int64_t free_bytes = (int64_t)(status.f_bavail * status.f_frsize);
    if (free_bytes >= plan->min_free_bytes)
        return 0;
    return error_set(error, -ENOSPC, "disk_full",
                     "the disk of %s has %jd MiB free, and min_free_space is %jd MiB; free some "
                     "space, or lower that setting",
                     plan->path, (intmax_t)free_bytes >> 20, (intmax_t)plan->min_free_bytes >> 20);
}

static int create(struct transcript *transcript, struct error *error)
{
    const struct transcript_plan *plan = transcript->plan;
    int r = shelf_check_room(plan->shelf, &plan->retention, plan->id, error)
                ?: recording_new(&transcript->recording, plan->path, plan->id, plan->params, error);

    if (r < 0)
        return r;
    if (plan->opener[0])
        recording_set_host_fact(transcript->recording, HOST_FACT_OPENER, plan->opener);
    replay_init(&transcript->replay, transcript->recording,
                params_integer(plan->params, "start_step", 0),
                params_integer(plan->params, "num_steps", 0));
    transcript->replay.decoder.is_midstream = plan->is_midstream;
    tick_map_add(&transcript->replay.decoder.ticks, plan->calibration);
    return check_free_space(plan, error) ?: recording_commit(transcript->recording, 0, error);
}

struct transcript *transcript_new(const struct transcript_plan *plan, struct progress *progress)
{
    struct transcript *transcript = calloc(1, sizeof(*transcript));

    if (transcript)
        transcript->plan = plan;
    progress->failure =
        transcript ? create(transcript, &progress->error) : error_no_memory(&progress->error);
    progress->is_created = progress->failure == 0;
    if (progress->is_created)
        return transcript;

    transcript_free(transcript);
    unlink(plan->path);
    progress->stop_wish = progress->error.code;
    return NULL;
}

static int64_t elapsed(const struct transcript *transcript, int64_t now_ns)
{
    int64_t closed_ns = transcript->replay.decoder.steps.closed_ns;

    if (!transcript->recording->is_open)
        return 0;
    return closed_ns != UNKNOWN ? closed_ns : now_ns - transcript->recording->origin_ns;
}

/* Returns why the capture should stop, or NULL. */
static const char *commit(struct transcript *transcript, int64_t now_ns)
{
    struct writer *writer = transcript->recording->writer;
    struct error shortage;

    transcript->committed_ns = now_ns;
    transcript->uncommitted_bytes = 0;
    transcript->failure =
        recording_commit(transcript->recording, elapsed(transcript, now_ns), &transcript->cause);
    if (transcript->failure)
        return transcript->cause.code;
    if (writer_size(writer) >= transcript->plan->max_bytes) {
        writer_warn(writer, "size_limit",
                    "the capture ended early: it reached max_session_size, %jd MiB",
                    (intmax_t)transcript->plan->max_bytes >> 20);
        return "size_limit";
    }
    if (check_free_space(transcript->plan, &shortage) < 0) {
        writer_warn(writer, shortage.code, "the capture ended early: %s", shortage.message);
        return "free_space";
    }
    return NULL;
}

static struct receipt sum_receipts(const struct transcript *transcript)
{
    struct receipt sum = { 0 };

    VECTOR_FOREACH (source, &transcript->recording->sources.all)
        receipt_add(&sum, &(*source)->receipt);
    return sum;
}

static void end_round(struct transcript *transcript, const struct parcel *parcel,
                      struct progress *progress)
{
    replay_end_round(&transcript->replay, parcel->time_ns, parcel->ended);
    if (parcel->time_ns - transcript->renumbered_ns >= RENUMBER_INTERVAL_NS) {
        host_tids_apply(&transcript->recording->sources);
        transcript->renumbered_ns = parcel->time_ns;
    }
    if (progress->stop_wish) /* the close is on its way, and commits */
        return;
    if (transcript->replay.decoder.steps.is_done)
        progress->stop_wish = "steps";
    else if (parcel->time_ns - transcript->committed_ns >= COMMIT_INTERVAL_NS ||
             transcript->uncommitted_bytes >= COMMIT_BYTES)
        progress->stop_wish = commit(transcript, parcel->time_ns);
    if (transcript->committed_ns == parcel->time_ns && !transcript->failure)
        progress->receipt = sum_receipts(transcript);
}

static int finish(struct transcript *transcript, const struct parcel *parcel, struct error *error)
{
    struct recording *recording = transcript->recording;

    replay_flush(&transcript->replay);
    VECTOR_FOREACH (held, &transcript->unended)
        decode_open_span(&transcript->replay.decoder, held->source, held->span.ring, held->span.tid,
                         held->span.name, held->span.start_ticks);
    host_tids_apply(&recording->sources);
    if (!recording->is_open)
        writer_warn(recording->writer, "never_opened",
                    "the window was stopped before its delay or start_step came, so it is empty");
    if (!transcript->failure)
        transcript->failure = recording_finish(recording, elapsed(transcript, parcel->time_ns),
                                               parcel->text, &transcript->cause);
    if (!transcript->failure || recording_salvage(recording, &transcript->cause, error) == 0)
        return 0;
    *error = transcript->cause;
    return transcript->failure;
}

/* How many of a metric's samples the window keeps a second, or UNKNOWN for all. */
static int64_t rate_limit(const json_t *params, const char *metric)
{
    if (metric == metrics[METRIC_HOST_CPU].name || metric == metrics[METRIC_HOST_MEMORY_USED].name)
        return params_integer(params, "host_usage_hz", UNKNOWN);
    if (metric == metrics[METRIC_HBM_USED].name || metric == metrics[METRIC_DDR_USED].name)
        return params_integer(params, "npu_memory_hz", UNKNOWN);
    return UNKNOWN;
}

static void add_samples(struct transcript *transcript, const struct sample *sample, size_t count)
{
    struct recording *recording = transcript->recording;

    for (; count--; sample++) {
        int64_t time_ns = sample->time_ns - recording->origin_ns;
        int64_t hz = rate_limit(transcript->plan->params, sample->metric);
        struct series_key key = { sample->metric, sample->device, sample->pid,
                                  .period_ns = hz > 0 ? NS_PER_S / hz : 0 };

        if (hz != 0 && recording->is_open && time_ns >= 0 &&
            time_ns <= elapsed(transcript, sample->time_ns))
            samples_add(&recording->samples, key, time_ns, sample->value);
    }
}

static void add_device(struct writer *writer, const struct device *device)
{
    writer_put(writer,
               "REPLACE INTO devices VALUES (?, nullif(?, -1), nullif(?, -1), nullif(?, ''), ?, "
               "nullif(?, 0))",
               INTEGER(device->id), INTEGER(device->card), INTEGER(device->chip),
               TEXT(device->model), INTEGER(device->is_simulated), INTEGER(device->rated_mhz));
}

static void join(struct recording *recording, const struct parcel *parcel)
{
    struct source *source = sources_add(&recording->sources, parcel->join.pid, parcel->time_ns);

    if (!source)
        return;
    source->has_counter_ticks = parcel->join.has_counter_ticks;
    source->clock_offset_ns = parcel->join.clock_offset_ns;
}

struct catalog_owner {
    struct sources *sources;
    struct source *source;
};

static void take_entry(void *context, enum catalog_kind kind, const char *key, const char *value)
{
    const struct catalog_owner *owner = context;

    if (kind == CATALOG_NAME && owner->source->names.count <= CATALOG_NAMES_MAX)
        source_add_name(owner->sources, owner->source, key);
    else if (kind == CATALOG_FACT && !is_daemons_fact(key))
        source_set_fact(owner->sources, owner->source, key, value);
}

static void add_segment(struct transcript *transcript, struct parcel *parcel, struct source *source)
{
    size_t size = sizeof(struct segment) + parcel->segment->size;
    struct segment *segment = parcel->loan ? malloc(size) : TAKE(parcel->segment);

    if (!segment) {
        writer_fail_for_memory(transcript->recording->writer);
        return;
    }
    if (parcel->loan) /* a replay writes in it */
        memcpy(segment, parcel->segment, size);
    transcript->uncommitted_bytes += parcel->size;
    segment->source = source;
    replay_add(&transcript->replay, segment);
}

static void take_about_source(struct transcript *transcript, struct parcel *parcel,
                              struct source *source)
{
    switch (parcel->type) {
    case PARCEL_LEAVE:
        source->left_ns = parcel->time_ns;
        source->is_dirty = true;
        break;
    case PARCEL_CATALOG:
        catalog_visit(parcel->data, parcel->size, take_entry,
                      &(struct catalog_owner){ &transcript->recording->sources, source });
        break;
    case PARCEL_FACT:
        source_set_fact(&transcript->recording->sources, source, parcel->text, parcel->detail);
        break;
    case PARCEL_PLACEMENT:
        source->device = parcel->device;
        source->is_dirty = true;
        break;
    case PARCEL_SEGMENT:
        add_segment(transcript, parcel, source);
        break;
    case PARCEL_DROPS:
        source->receipt.produced += parcel->drops.events;
        source->receipt.dropped[parcel->drops.cause] += parcel->drops.events;
        break;
    default:
        if (transcript->unended.count < UNENDED_SPANS_MAX)
            (void)vector_push(&transcript->unended, (struct held_span){ source, parcel->span });
    }
}

void transcript_take(struct transcript *transcript, struct parcel *parcel,
                     struct progress *progress)
{
    struct recording *recording = transcript->recording;

    switch (parcel->type) {
    case PARCEL_OPEN:
        recording_open(recording, parcel->time_ns, parcel->unix_ns);
        break;
    case PARCEL_CLOSE:
        progress->failure = finish(transcript, parcel, &progress->error);
        progress->receipt = sum_receipts(transcript);
        break;
    case PARCEL_ROUND:
        end_round(transcript, parcel, progress);
        break;
    case PARCEL_MARK:
        writer_put(recording->writer, "INSERT INTO mark_rows VALUES (?, ?)",
                   INTEGER(elapsed(transcript, parcel->time_ns)), TEXT(parcel->text));
        break;
    case PARCEL_WARNING:
        writer_warn(recording->writer, parcel->text, "%s", parcel->detail);
        break;
    case PARCEL_HOST_FACT:
        recording_set_host_fact(recording, parcel->text, parcel->detail);
        break;
    case PARCEL_DEVICE:
        add_device(recording->writer, parcel->data);
        break;
    case PARCEL_SAMPLES:
        add_samples(transcript, parcel->data, parcel->size / sizeof(struct sample));
        break;
    case PARCEL_JOIN:
        join(recording, parcel);
        break;
    default:
        if (parcel->source < recording->sources.all.count)
            take_about_source(transcript, parcel, recording->sources.all.items[parcel->source]);
    }
    progress->opened_ns = recording->is_open ? recording->origin_ns : 0;
}

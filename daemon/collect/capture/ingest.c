#include "collect/capture/ingest.h"

#include <sys/param.h>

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

struct ingest {
    const struct ingest_plan *plan;
    struct recording *recording;
    struct replay replay;
    VECTOR(struct held_span) unended; /* until the spans before them have been replayed */
    int64_t committed_ns, renumbered_ns;
    size_t uncommitted_bytes;
    int failure;
    struct error cause;
};

void ingest_free(struct ingest *ingest)
{
    if (!ingest)
        return;
    replay_clear(&ingest->replay);
    recording_free(ingest->recording);
    vector_clear(&ingest->unended);
    free(ingest);
}

static int check_free_space(const struct ingest_plan *plan, struct error *error)
{
    int64_t free_bytes = store_free_bytes(plan->store);

    if (free_bytes < 0 || free_bytes >= plan->min_free_bytes)
        return 0;
    return error_set(error, -ENOSPC, "disk_full",
                     "the disk of %s has %jd MiB free, and min_free_space is %jd MiB; free some "
                     "space, or lower that setting",
                     plan->path, (intmax_t)free_bytes >> 20, (intmax_t)plan->min_free_bytes >> 20);
}

static int create(struct ingest *ingest, struct error *error)
{
    const struct ingest_plan *plan = ingest->plan;
    int r = store_check_room(plan->store, &plan->retention, plan->id, error)
                ?: recording_new(&ingest->recording, plan->path, plan->id, plan->start, error);

    if (r < 0)
        return r;
    if (plan->opener[0])
        recording_set_host_fact(ingest->recording, HOST_FACT_OPENER, plan->opener);
    replay_init(&ingest->replay, ingest->recording, plan->start->start_step,
                plan->start->num_steps);
    tick_map_add(&ingest->replay.decoder.ticks, plan->calibration);
    return check_free_space(plan, error) ?: recording_commit(ingest->recording, 0, error);
}

struct ingest *ingest_new(const struct ingest_plan *plan, struct progress *progress)
{
    struct ingest *ingest = calloc(1, sizeof(*ingest));

    if (ingest)
        ingest->plan = plan;
    progress->failure =
        ingest ? create(ingest, &progress->error) : error_no_memory(&progress->error);
    progress->is_created = progress->failure == 0;
    if (progress->is_created)
        return ingest;

    ingest_free(ingest);
    unlink(plan->path);
    progress->stop_wish = progress->error.code;
    return NULL;
}

static int64_t elapsed(const struct ingest *ingest, int64_t now_ns)
{
    int64_t closed_ns = ingest->replay.decoder.steps.closed_ns;

    if (!ingest->recording->is_open)
        return 0;
    return closed_ns != UNKNOWN ? closed_ns : now_ns - ingest->recording->origin_ns;
}

/* Returns why the capture should stop, or NULL. */
static const char *commit(struct ingest *ingest, int64_t now_ns)
{
    struct writer *writer = ingest->recording->writer;
    struct error shortage;

    ingest->committed_ns = now_ns;
    ingest->uncommitted_bytes = 0;
    ingest->failure = recording_commit(ingest->recording, elapsed(ingest, now_ns), &ingest->cause);
    if (ingest->failure)
        return ingest->cause.code;
    if (writer_size(writer) >= ingest->plan->max_bytes) {
        writer_warn(writer, "size_limit",
                    "the capture ended early: it reached max_session_size, %jd MiB",
                    (intmax_t)ingest->plan->max_bytes >> 20);
        return "size_limit";
    }
    if (check_free_space(ingest->plan, &shortage) < 0) {
        writer_warn(writer, shortage.code, "the capture ended early: %s", shortage.message);
        return "free_space";
    }
    return NULL;
}

static struct receipt sum_receipts(const struct ingest *ingest)
{
    struct receipt sum = { 0 };

    VECTOR_FOREACH (source, &ingest->recording->sources.all)
        receipt_add(&sum, &(*source)->receipt);
    return sum;
}

static void end_round(struct ingest *ingest, const struct packet *packet, struct progress *progress)
{
    replay_end_round(&ingest->replay, packet->time_ns, packet->ended);
    if (packet->time_ns - ingest->renumbered_ns >= RENUMBER_INTERVAL_NS) {
        host_tids_apply(&ingest->recording->sources);
        ingest->renumbered_ns = packet->time_ns;
    }
    if (progress->stop_wish) /* the close is on its way, and commits */
        return;
    if (ingest->replay.decoder.steps.is_done)
        progress->stop_wish = "steps";
    else if (packet->time_ns - ingest->committed_ns >= COMMIT_INTERVAL_NS ||
             ingest->uncommitted_bytes >= COMMIT_BYTES)
        progress->stop_wish = commit(ingest, packet->time_ns);
    if (ingest->committed_ns == packet->time_ns && !ingest->failure)
        progress->receipt = sum_receipts(ingest);
}

static int finish(struct ingest *ingest, const struct packet *packet, struct error *error)
{
    struct recording *recording = ingest->recording;

    replay_flush(&ingest->replay);
    VECTOR_FOREACH (held, &ingest->unended)
        decode_open_span(&ingest->replay.decoder, held->source, held->span.ring, held->span.tid,
                         held->span.name, held->span.start_ticks);
    host_tids_apply(&recording->sources);
    if (!recording->is_open)
        writer_warn(recording->writer, "never_opened",
                    "the window was stopped before its delay or start_step came, so it is empty");
    if (!ingest->failure)
        ingest->failure = recording_finish(recording, elapsed(ingest, packet->time_ns),
                                           packet->text, &ingest->cause);
    if (!ingest->failure || recording_salvage(recording, &ingest->cause, error) == 0)
        return 0;
    *error = ingest->cause;
    return ingest->failure;
}

/* How many of a metric's samples the window keeps a second, or START_ALL_SAMPLES. */
static int64_t rate_limit(const struct start *start, const char *metric)
{
    if (metric == metrics[METRIC_HOST_CPU].name || metric == metrics[METRIC_HOST_MEMORY_USED].name)
        return start->host_usage_hz;
    if (metric == metrics[METRIC_HBM_USED].name || metric == metrics[METRIC_DDR_USED].name)
        return start->npu_memory_hz;
    return START_ALL_SAMPLES;
}

static void add_samples(struct ingest *ingest, const struct sample *sample, size_t count)
{
    struct recording *recording = ingest->recording;

    for (; count--; sample++) {
        int64_t time_ns = sample->time_ns - recording->origin_ns;
        int64_t hz = rate_limit(ingest->plan->start, sample->metric);
        struct series_key key = { sample->metric, sample->device, sample->pid,
                                  .period_ns = hz > 0 ? NS_PER_S / hz : 0 };

        if (hz != 0 && recording->is_open && time_ns >= 0 &&
            time_ns <= elapsed(ingest, sample->time_ns))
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

static void join(struct recording *recording, const struct packet *packet)
{
    struct source *source = sources_add(&recording->sources, packet->join.pid, packet->time_ns);

    if (!source)
        return;
    source->has_counter_ticks = packet->join.has_counter_ticks;
    source->clock_offset_ns = packet->join.clock_offset_ns;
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
    else if (kind == CATALOG_FRAME_NAME && owner->source->frame_names.count < CATALOG_NAMES_MAX)
        source_add_frame_name(owner->sources, owner->source, key);
    else if (kind == CATALOG_FACT && !is_daemons_fact(key))
        source_set_fact(owner->sources, owner->source, key, value);
}

static void add_segment(struct ingest *ingest, struct packet *packet, struct source *source)
{
    size_t size = sizeof(struct segment) + packet->segment->size;
    struct segment *segment = packet->refcount ? malloc(size) : TAKE(packet->segment);

    if (!segment) {
        writer_fail_for_memory(ingest->recording->writer);
        return;
    }
    if (packet->refcount) /* a replay writes in it */
        memcpy(segment, packet->segment, size);
    ingest->uncommitted_bytes += packet->size;
    segment->source = source;
    replay_add(&ingest->replay, segment);
}

static void take_about_source(struct ingest *ingest, struct packet *packet, struct source *source)
{
    switch (packet->type) {
    case PACKET_LEAVE:
        source->left_ns = packet->time_ns;
        source->is_dirty = true;
        break;
    case PACKET_CATALOG:
        catalog_visit(packet->data, packet->size, take_entry,
                      &(struct catalog_owner){ &ingest->recording->sources, source });
        break;
    case PACKET_FACT:
        source_set_fact(&ingest->recording->sources, source, packet->text, packet->detail);
        break;
    case PACKET_PLACEMENT:
        source->device = packet->device;
        source->is_dirty = true;
        break;
    case PACKET_SEGMENT:
        add_segment(ingest, packet, source);
        break;
    case PACKET_DROPS:
        source->receipt.produced += packet->drops.events;
        source->receipt.dropped[packet->drops.cause] += packet->drops.events;
        break;
    default:
        if (ingest->unended.count < UNENDED_SPANS_MAX)
            (void)vector_push(&ingest->unended, (struct held_span){ source, packet->span });
    }
}

void ingest_take(struct ingest *ingest, struct packet *packet, struct progress *progress)
{
    struct recording *recording = ingest->recording;

    switch (packet->type) {
    case PACKET_OPEN:
        recording_open(recording, packet->time_ns, packet->unix_ns);
        break;
    case PACKET_MIDSTREAM:
        ingest->replay.decoder.is_midstream = true;
        break;
    case PACKET_CLOSE:
        progress->failure = finish(ingest, packet, &progress->error);
        progress->receipt = sum_receipts(ingest);
        break;
    case PACKET_ROUND:
        end_round(ingest, packet, progress);
        break;
    case PACKET_MARK:
        writer_put(recording->writer, "INSERT INTO mark_rows VALUES (?, ?)",
                   INTEGER(elapsed(ingest, packet->time_ns)), TEXT(packet->text));
        break;
    case PACKET_WARNING:
        writer_warn(recording->writer, packet->text, "%s", packet->detail);
        break;
    case PACKET_HOST_FACT:
        recording_set_host_fact(recording, packet->text, packet->detail);
        break;
    case PACKET_DEVICE:
        add_device(recording->writer, packet->data);
        break;
    case PACKET_SAMPLES:
        add_samples(ingest, packet->data, packet->size / sizeof(struct sample));
        break;
    case PACKET_JOIN:
        join(recording, packet);
        break;
    default:
        if (packet->source < recording->sources.all.count)
            take_about_source(ingest, packet, recording->sources.all.items[packet->source]);
    }
    progress->opened_ns = recording->is_open ? recording->origin_ns : 0;
}

#include "session/record/requests.h"

#include <sys/param.h>
#include <sys/random.h>

#include "base/params.h"
#include "base/text.h"
#include "proto/hash.h"
#include "session/record/request.h"
#include "session/record/sources.h"
#include "session/token_log.h"

#define BUCKETS (1u << 16)
#define UNFINISHED_MAX 100000
#define FINISHED_MAX 16384     /* kept for their late events */
#define RECENT_STEPS_FLUSHES 3 /* how long a finished request keeps its last steps */
#define RECENT_STEPS_REQUESTS 4096
#define TOKEN_BLOB_SIZE (32 << 10)

struct request_queue {
    TAILQ_HEAD(, pending_request) oldest_first;
    size_t count;
};

struct token_blob {
    struct token_entry previous;
    int64_t min_ns, max_ns;
    size_t size;
    uint8_t bytes[TOKEN_BLOB_SIZE];
};

struct requests {
    const struct sources *sources;
    struct writer *writer;
    uint64_t seed; /* ids are clients' text */
    int64_t rows, run_rows;
    uint32_t flushes;
    struct request_queue unfinished, just_finished, finished;
    STAILQ_HEAD(, pending_request) dirty;
    struct token_blob tokens;
    LIST_HEAD(, pending_request) buckets[BUCKETS]; /* newest first */
};

static void enqueue(struct request_queue *queue, struct pending_request *request)
{
    TAILQ_INSERT_TAIL(&queue->oldest_first, request, by_age);
    queue->count++;
}

static struct pending_request *dequeue(struct request_queue *queue, struct pending_request *request)
{
    TAILQ_REMOVE(&queue->oldest_first, request, by_age);
    queue->count--;
    return request;
}

static struct pending_request *oldest(struct request_queue *queue)
{
    return TAILQ_FIRST(&queue->oldest_first);
}

/* None of them may be dirty. */
static void forget_beyond(struct request_queue *queue, size_t count)
{
    while (queue->count > count) {
        struct pending_request *request = dequeue(queue, oldest(queue));

        LIST_REMOVE(request, bucket);
        request_free(request);
    }
}

struct requests *requests_new(const struct sources *sources)
{
    struct requests *requests = calloc(1, sizeof(*requests));

    if (!requests)
        return NULL;
    requests->sources = sources;
    requests->writer = sources->writer;
    (void)!getrandom(&requests->seed, sizeof(requests->seed), GRND_NONBLOCK);
    STAILQ_INIT(&requests->dirty);
    TAILQ_INIT(&requests->unfinished.oldest_first);
    TAILQ_INIT(&requests->just_finished.oldest_first);
    TAILQ_INIT(&requests->finished.oldest_first);
    return requests;
}

static void forget_all(struct requests *requests)
{
    forget_beyond(&requests->unfinished, 0);
    forget_beyond(&requests->just_finished, 0);
    forget_beyond(&requests->finished, 0);
}

void requests_free(struct requests *requests)
{
    if (!requests)
        return;
    forget_all(requests);
    free(requests);
}

static void flush_tokens(struct requests *requests)
{
    struct token_blob *blob = &requests->tokens;

    if (blob->size)
        writer_put(requests->writer, "INSERT INTO token_log VALUES (?, ?, ?)",
                   INTEGER(blob->min_ns), INTEGER(blob->max_ns),
                   BLOB(blob->bytes, (int)blob->size));
    blob->size = 0;
    blob->previous = (struct token_entry){ 0 };
}

static void log_tokens(struct requests *requests, struct token_entry entry)
{
    struct token_blob *blob = &requests->tokens;

    if (blob->size + TOKEN_ENTRY_SIZE_MAX > TOKEN_BLOB_SIZE)
        flush_tokens(requests);
    blob->min_ns = blob->size ? MIN(blob->min_ns, entry.time_ns) : entry.time_ns;
    blob->max_ns = blob->size ? MAX(blob->max_ns, entry.time_ns) : entry.time_ns;
    blob->size = token_entry_put(blob->bytes + blob->size, &entry, &blob->previous) - blob->bytes;
    blob->previous = entry;
}

/* In the order in which they were first touched, which fills SQLite's pages best. */
static void write_dirty(struct requests *requests)
{
    struct pending_request *request;

    STAILQ_FOREACH (request, &requests->dirty, dirty) {
        request_write(request, requests->writer);
        request_write_run(request, requests->writer);
        request->is_dirty = false;
    }
    STAILQ_INIT(&requests->dirty);
}

static void age_finished(struct requests *requests)
{
    struct request_queue *queue = &requests->just_finished;

    while (
        queue->count > RECENT_STEPS_REQUESTS ||
        (queue->count && requests->flushes - oldest(queue)->finish_flush >= RECENT_STEPS_FLUSHES)) {
        struct pending_request *request = dequeue(queue, oldest(queue));

        free(TAKE(request->recent));
        enqueue(&requests->finished, request);
    }
}

/* With some slack, so that the writing happens once for many. */
static void make_room(struct requests *requests)
{
    bool is_swamped = requests->unfinished.count >= UNFINISHED_MAX;

    if (!is_swamped && requests->finished.count < FINISHED_MAX + FINISHED_MAX / 4)
        return;
    write_dirty(requests);
    forget_beyond(&requests->finished, FINISHED_MAX);
    if (!is_swamped)
        return;
    forget_beyond(&requests->unfinished, UNFINISHED_MAX - UNFINISHED_MAX / 10);
    writer_warn(requests->writer, "too_many_requests",
                "more than %d requests were in flight, so the oldest stay partial; does the engine "
                "report finishes?",
                UNFINISHED_MAX);
}

void requests_retire_all(struct requests *requests)
{
    write_dirty(requests);
    forget_all(requests);
}

void requests_flush(struct requests *requests)
{
    write_dirty(requests);
    flush_tokens(requests);
    requests->flushes++;
    age_finished(requests);
}

static uint64_t hash_of(const struct requests *requests, const struct request_ref *ref)
{
    return hash_bytes(requests->seed + ref->instance, ref->id, ref->id_size);
}

/* Of the requests that have had this id, the one whose turn it was at the time. */
static struct pending_request *find(struct requests *requests, const struct request_ref *ref,
                                    uint64_t hash)
{
    struct pending_request *request;

    LIST_FOREACH (request, &requests->buckets[hash % BUCKETS], bucket)
        if (request->hash == hash && request->instance == ref->instance &&
            request->id_size == ref->id_size && request->life.since_ns <= ref->time_ns &&
            memcmp(request->id, ref->id, ref->id_size) == 0)
            return request;
    return NULL;
}

static struct pending_request *add(struct requests *requests, const struct request_ref *ref,
                                   uint64_t hash, int64_t since_ns)
{
    struct pending_request *request = request_new(requests->rows + 1, ref, since_ns);

    if (!request) {
        writer_fail_for_memory(requests->writer);
        return NULL;
    }
    make_room(requests);
    requests->rows++;
    request->hash = hash;
    request->first_source = ref->source;
    LIST_INSERT_HEAD(&requests->buckets[hash % BUCKETS], request, bucket);
    enqueue(&requests->unfinished, request);
    return request;
}

static const char *role_of(const struct source *source)
{
    return params_text(source->facts, "role", "");
}

/*
 * Whether the reporter has taken the place of the process that first told of the request. It may
 * have been started before that one ended: then it shows itself by an arrival, in the same role.
 */
static bool is_from_successor(const struct requests *requests,
                              const struct pending_request *request, const struct request_ref *ref,
                              enum life_stage stage)
{
    const struct source *earlier = requests->sources->all.items[request->first_source - 1];
    const struct source *reporter = requests->sources->all.items[ref->source - 1];

    if (earlier->left_ns == UNKNOWN || reporter->row <= earlier->row)
        return false;

    int64_t time_ns = reporter->joined_ns + (ref->time_ns - ref->source_joined_ns);
    return reporter->joined_ns >= earlier->left_ns ||
           (stage == LIFE_ARRIVAL && time_ns >= earlier->left_ns &&
            text_equal(role_of(reporter), role_of(earlier)));
}

/*
 * If the event begins another request with this one's id, the time from which the id is the new
 * one's; otherwise UNKNOWN. That is after a finish, or after a restart that left this unfinished.
 */
static int64_t reused_since(const struct requests *requests, const struct pending_request *request,
                            const struct request_ref *ref, enum life_stage stage)
{
    const struct lifecycle *life = &request->life;

    if (lifecycle_restarts(life, stage, ref->time_ns))
        return life->finished_ns;
    if (!lifecycle_may_restart(life, stage, ref->time_ns) || lifecycle_is_finished(life))
        return UNKNOWN;

    bool is_repeated =
        stage == LIFE_ARRIVAL || life->scheduled_ns != UNKNOWN || life->first_token_ns != UNKNOWN;
    if (!is_repeated || !is_from_successor(requests, request, ref, stage))
        return UNKNOWN;
    return MIN(MAX(life->first_seen_ns, life->last_token_ns) + 1, ref->time_ns);
}

static struct pending_request *touch(struct requests *requests, const struct request_ref *ref,
                                     enum life_stage stage)
{
    uint64_t hash = hash_of(requests, ref);
    struct pending_request *request = find(requests, ref, hash);
    int64_t since_ns = request ? reused_since(requests, request, ref, stage) : UNKNOWN;

    if (!request || since_ns != UNKNOWN)
        request = add(requests, ref, hash, since_ns);
    if (request && !request->is_dirty) {
        request->is_dirty = true;
        STAILQ_INSERT_TAIL(&requests->dirty, request, dirty);
    }
    return request;
}

void requests_update(struct requests *requests, const struct request_ref *ref,
                     const struct request_update *update)
{
    struct pending_request *request = touch(requests, ref, life_stage_of(update->event));

    if (!request)
        return;
    if (update->event == REQUEST_PREEMPTED)
        writer_put(requests->writer, "INSERT INTO preemption_rows VALUES (?, ?)",
                   INTEGER(request->row), INTEGER(ref->time_ns));
    if (update->event == REQUEST_FINISHED && !lifecycle_is_finished(&request->life)) {
        age_finished(requests);
        request->finish_flush = requests->flushes;
        enqueue(&requests->just_finished, dequeue(&requests->unfinished, request));
    }
    request_update(request, ref, update);
}

void requests_add_tokens(struct requests *requests, const struct request_ref *ref, uint32_t count)
{
    struct pending_request *request = touch(requests, ref, LIFE_LATER);
    int64_t time_ns = request ? request_add_tokens(request, ref, count) : UNKNOWN;

    if (time_ns != UNKNOWN)
        log_tokens(requests, (struct token_entry){ request->row, time_ns, count });
}

void requests_join_batch(struct requests *requests, const struct request_ref *ref,
                         const struct batch_share *share)
{
    struct pending_request *request =
        touch(requests, ref, share->is_prefill ? LIFE_PREFILL : LIFE_LATER);

    if (!request || request_join_batch(request, ref, share))
        return;
    request_write_run(request, requests->writer);
    request->run = (struct batch_run){
        .row = ++requests->run_rows, .stride = 1, .steps = 1, .first = *share, .is_dirty = true
    };
}

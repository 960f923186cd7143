/* Finds the request that an event is about, and bounds how many are remembered. */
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
    SLIST_HEAD(, pending_request) dirty;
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
    struct pending_request *reversed = NULL;

    while (!SLIST_EMPTY(&requests->dirty)) {
        struct pending_request *request = SLIST_FIRST(&requests->dirty);

        SLIST_REMOVE_HEAD(&requests->dirty, dirty);
        SLIST_NEXT(request, dirty) = reversed;
        reversed = request;
    }
    for (struct pending_request *request = reversed; request;
         request = SLIST_NEXT(request, dirty)) {
        request_write(request, requests->writer);
        request_write_run(request, requests->writer);
        request->is_dirty = false;
    }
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

static uint64_t hash_of(const struct requests *requests, const struct mention *mention)
{
    return hash_bytes(requests->seed + mention->instance, mention->id, mention->id_size);
}

/* Of the requests that have had this id, the one whose turn it was at the time. */
static struct pending_request *find(struct requests *requests, const struct mention *mention,
                                    uint64_t hash)
{
    struct pending_request *request;

    LIST_FOREACH (request, &requests->buckets[hash % BUCKETS], bucket)
        if (request->hash == hash && request->instance == mention->instance &&
            request->id_size == mention->id_size && request->since_ns <= mention->time_ns &&
            memcmp(request->id, mention->id, mention->id_size) == 0)
            return request;
    return NULL;
}

static struct pending_request *add(struct requests *requests, const struct mention *mention,
                                   uint64_t hash, int64_t since_ns)
{
    struct pending_request *request = request_new(requests->rows + 1, mention);

    if (!request) {
        writer_fail_for_memory(requests->writer);
        return NULL;
    }
    make_room(requests);
    requests->rows++;
    request->hash = hash;
    request->first_source = mention->source;
    request->since_ns = since_ns;
    LIST_INSERT_HEAD(&requests->buckets[hash % BUCKETS], request, bucket);
    enqueue(&requests->unfinished, request);
    return request;
}

/* How early in a request's life an event is. */
enum stage {
    STAGE_ARRIVAL,
    STAGE_SCHEDULING,
    STAGE_LATER
};

static enum stage stage_of(enum request_event event)
{
    if (event == REQUEST_ARRIVED)
        return STAGE_ARRIVAL;
    return event == REQUEST_SCHEDULED ? STAGE_SCHEDULING : STAGE_LATER;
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
                              const struct pending_request *request, const struct mention *mention,
                              enum stage stage)
{
    const struct source *earlier = requests->sources->all.items[request->first_source - 1];
    const struct source *reporter = requests->sources->all.items[mention->source - 1];

    if (earlier->left_ns == UNKNOWN || reporter->row <= earlier->row)
        return false;

    int64_t time_ns = reporter->joined_ns + (mention->time_ns - mention->source_joined_ns);
    return reporter->joined_ns >= earlier->left_ns ||
           (stage == STAGE_ARRIVAL && time_ns >= earlier->left_ns &&
            text_equal(role_of(reporter), role_of(earlier)));
}

/*
 * If the event begins another request with this one's id, the time from which the id is the new
 * one's; otherwise UNKNOWN. That is after a finish, or after a restart that left this unfinished.
 */
static int64_t reused_since(const struct requests *requests, const struct pending_request *request,
                            const struct mention *mention, enum stage stage)
{
    if (stage == STAGE_LATER || mention->time_ns <= request->first_seen_ns)
        return UNKNOWN;
    if (request_is_finished(request))
        return mention->time_ns >= request->finished_ns ? request->finished_ns : UNKNOWN;

    bool is_repeated = stage == STAGE_ARRIVAL || request->scheduled_ns != UNKNOWN ||
                       request->first_token_ns != UNKNOWN;
    if (!is_repeated || !is_from_successor(requests, request, mention, stage))
        return UNKNOWN;
    return MIN(MAX(request->first_seen_ns, request->last_token_ns) + 1, mention->time_ns);
}

static struct pending_request *touch(struct requests *requests, const struct mention *mention,
                                     enum stage stage)
{
    uint64_t hash = hash_of(requests, mention);
    struct pending_request *request = find(requests, mention, hash);
    int64_t since_ns = request ? reused_since(requests, request, mention, stage) : UNKNOWN;

    if (!request || since_ns != UNKNOWN)
        request = add(requests, mention, hash, since_ns);
    if (request && !request->is_dirty) {
        request->is_dirty = true;
        SLIST_INSERT_HEAD(&requests->dirty, request, dirty);
    }
    return request;
}

void requests_note(struct requests *requests, const struct mention *mention,
                   const struct request_news *news)
{
    struct pending_request *request = touch(requests, mention, stage_of(news->event));

    if (!request)
        return;
    if (news->event == REQUEST_PREEMPTED)
        writer_put(requests->writer, "INSERT INTO preemption_rows VALUES (?, ?)",
                   INTEGER(request->row), INTEGER(mention->time_ns));
    if (news->event == REQUEST_FINISHED && !request_is_finished(request)) {
        age_finished(requests);
        request->finish_flush = requests->flushes;
        enqueue(&requests->just_finished, dequeue(&requests->unfinished, request));
    }
    request_apply(request, mention, news);
}

void requests_note_tokens(struct requests *requests, const struct mention *mention, uint32_t count)
{
    struct pending_request *request = touch(requests, mention, STAGE_LATER);
    int64_t time_ns = request ? request_add_tokens(request, mention, count) : UNKNOWN;

    if (time_ns != UNKNOWN)
        log_tokens(requests, (struct token_entry){ request->row, time_ns, count });
}

/* Then a prefill after its finish is the core, which resumes it before hearing of a stop string. */
static bool announces_scheduling(struct requests *requests, const struct mention *mention)
{
    struct pending_request *request = find(requests, mention, hash_of(requests, mention));

    return request && request->has_scheduled_event;
}

void requests_note_turn(struct requests *requests, const struct mention *mention,
                        const struct turn *turn)
{
    bool is_first = turn->is_prefill && !announces_scheduling(requests, mention);
    struct pending_request *request =
        touch(requests, mention, is_first ? STAGE_SCHEDULING : STAGE_LATER);

    if (!request || request_add_turn(request, mention, turn))
        return;
    request_write_run(request, requests->writer);
    request->run = (struct batch_run){
        .row = ++requests->run_rows, .stride = 1, .steps = 1, .first = *turn, .is_dirty = true
    };
}

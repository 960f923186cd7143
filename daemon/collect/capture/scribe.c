#include "collect/capture/scribe.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/param.h>

#include "proto/clock.h"

/* Bytes that may wait to be written. */
#define EVENTS_MAX (48u << 20)
#define EVENTS_AT_LAST_MAX (80u << 20)
#define SOURCE_EVENTS_MAX (32u << 20)
#define SOURCE_EVENTS_ASSURED (128u << 10) /* whatever the others send */
#define NOTES_MAX (32u << 20)
#define SOURCE_SLOTS 1024 /* two sources that share a slot share a quota, which does no harm */

/* Waking the thread costs more than a model's step gives it to do, so work gathers first. */
#define GATHER_NS (50 * NS_PER_MS)
#define GATHER_BYTES (256u << 10)

STAILQ_HEAD(parcels, parcel);

struct scribe {
    const struct transcript_plan *plan;
    struct bell *bell;
    pthread_t thread;
    bool has_thread;
    _Atomic size_t notes, events, source_events[SOURCE_SLOTS]; /* bytes that wait */
    int64_t woken_ns;
    struct parcel last_resort; /* closes the capture when there is no memory for a parcel */
    struct parcels this_round, last_round; /* the thread's own: segments taken, but not written */

    pthread_mutex_t lock; /* of what follows */
    pthread_cond_t has_mail;
    struct parcels mail;
    struct progress progress;
};

static void account(struct scribe *scribe, const struct parcel *parcel, int sign)
{
    size_t size = sign * (sizeof(*parcel) + parcel->size);

    if (parcel->type != PARCEL_SEGMENT) {
        scribe->notes += size;
        return;
    }
    scribe->events += size;
    scribe->source_events[parcel->source % SOURCE_SLOTS] += size;
}

static void publish(struct scribe *scribe, const struct progress *progress)
{
    pthread_mutex_lock(&scribe->lock);
    scribe->progress = *progress;
    pthread_mutex_unlock(&scribe->lock);
    bell_ring(scribe->bell);
}

static struct parcel *wait_for_parcel(struct scribe *scribe)
{
    pthread_mutex_lock(&scribe->lock);
    while (STAILQ_EMPTY(&scribe->mail))
        pthread_cond_wait(&scribe->has_mail, &scribe->lock);

    struct parcel *parcel = STAILQ_FIRST(&scribe->mail);
    STAILQ_REMOVE_HEAD(&scribe->mail, link);
    pthread_mutex_unlock(&scribe->lock);
    return parcel;
}

static void release_segment(const struct parcel *parcel)
{
    if (parcel->loan)
        loan_return(parcel->loan);
    else if (parcel->type == PARCEL_SEGMENT)
        free(parcel->segment);
}

static void discard(struct scribe *scribe, struct parcel *parcel)
{
    account(scribe, parcel, -1);
    release_segment(parcel);
    if (parcel != &scribe->last_resort)
        free(parcel);
}

static void discard_all(struct scribe *scribe, struct parcels *parcels)
{
    for (struct parcel *parcel; (parcel = STAILQ_FIRST(parcels));) {
        STAILQ_REMOVE_HEAD(parcels, link);
        discard(scribe, parcel);
    }
}

/* The replay holds a segment until the end of the round after its own, so it waits until then. */
static void retire(struct scribe *scribe, struct parcel *parcel)
{
    if (parcel->type == PARCEL_SEGMENT) {
        STAILQ_INSERT_TAIL(&scribe->this_round, parcel, link);
        return;
    }
    if (parcel->type == PARCEL_ROUND) {
        discard_all(scribe, &scribe->last_round);
        STAILQ_CONCAT(&scribe->last_round, &scribe->this_round);
    }
    discard(scribe, parcel);
}

static void *transcribe(void *context)
{
    struct scribe *scribe = context;
    struct progress progress = { 0 };

    pthread_setname_np(pthread_self(), "scribe");
    /* So that it does not push the model, or the draining of rings, off a core when it wakes. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){ 0 });

    struct transcript *transcript = transcript_new(scribe->plan, &progress);
    publish(scribe, &progress);
    for (bool is_closed = false; !is_closed;) {
        struct parcel *parcel = wait_for_parcel(scribe);
        const char *earlier_wish = progress.stop_wish;
        int64_t earlier_opened_ns = progress.opened_ns;
        int64_t earlier_events = progress.receipt.produced;

        if (transcript)
            transcript_take(transcript, parcel, &progress);
        if (progress.stop_wish != earlier_wish || progress.opened_ns != earlier_opened_ns ||
            progress.receipt.produced != earlier_events)
            publish(scribe, &progress);
        is_closed = parcel->type == PARCEL_CLOSE;
        retire(scribe, parcel);
    }
    discard_all(scribe, &scribe->last_round);
    discard_all(scribe, &scribe->this_round);
    transcript_free(transcript);
    progress.is_finished = true;
    publish(scribe, &progress);
    return NULL;
}

int scribe_new(struct scribe **ret, sd_event *event, const struct transcript_plan *plan,
               loop_callback *on_progress, void *context, struct error *error)
{
    AUTO(scribe) scribe = malloc(sizeof(*scribe));

    if (!scribe)
        return error_no_memory(error);
    *scribe = (struct scribe){
        .plan = plan,
        .this_round = STAILQ_HEAD_INITIALIZER(scribe->this_round),
        .last_round = STAILQ_HEAD_INITIALIZER(scribe->last_round),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_mail = PTHREAD_COND_INITIALIZER,
        .mail = STAILQ_HEAD_INITIALIZER(scribe->mail),
    };

    int r = bell_new(&scribe->bell, event, on_progress, context, error);
    if (r < 0)
        return r;
    r = pthread_create(&scribe->thread, NULL, transcribe, scribe);
    if (r != 0)
        return error_set(error, -r, "out_of_resources", "cannot start a thread: %s", strerror(r));
    scribe->has_thread = true;

    *ret = TAKE(scribe);
    return 0;
}

void scribe_free(struct scribe *scribe)
{
    if (!scribe)
        return;
    if (scribe->has_thread)
        pthread_join(scribe->thread, NULL);
    bell_free(scribe->bell);
    free(scribe);
}

static const void *stow(char **out, const void *bytes, size_t size)
{
    if (!bytes)
        return NULL;
    *out += size;
    return memcpy(*out - size, bytes, size);
}

static struct parcel *pack(const struct parcel *given)
{
    size_t data_size = given->data ? given->size : 0;
    size_t text_size = given->text ? strlen(given->text) + 1 : 0;
    size_t detail_size = given->detail ? strlen(given->detail) + 1 : 0;
    struct parcel *parcel = malloc(sizeof(*parcel) + data_size + text_size + detail_size);

    if (!parcel)
        return NULL;

    char *out = (char *)(parcel + 1);
    *parcel = *given;
    parcel->data = stow(&out, given->data, data_size);
    parcel->text = stow(&out, given->text, text_size);
    parcel->detail = stow(&out, given->detail, detail_size);
    parcel->size += given->data ? 0 : text_size + detail_size;
    return parcel;
}

/* Other parcels can wait for a round's end, which is never far off. */
static bool is_time_to_wake(const struct scribe *scribe, const struct parcel *parcel)
{
    if (parcel->type != PARCEL_ROUND)
        return parcel->type == PARCEL_CLOSE;
    return parcel->time_ns - scribe->woken_ns >= GATHER_NS || scribe->events >= GATHER_BYTES;
}

void scribe_post(struct scribe *scribe, const struct parcel *given)
{
    struct parcel *parcel = pack(given);

    if (!parcel && given->type == PARCEL_CLOSE) {
        scribe->last_resort = *given;
        parcel = &scribe->last_resort;
    }
    if (!parcel) {
        release_segment(given);
        return;
    }
    account(scribe, parcel, 1);
    pthread_mutex_lock(&scribe->lock);
    STAILQ_INSERT_TAIL(&scribe->mail, parcel, link);
    pthread_mutex_unlock(&scribe->lock);

    if (is_time_to_wake(scribe, given)) {
        scribe->woken_ns = given->time_ns;
        pthread_cond_signal(&scribe->has_mail);
    }
}

struct progress scribe_progress(struct scribe *scribe)
{
    pthread_mutex_lock(&scribe->lock);
    struct progress progress = scribe->progress;
    pthread_mutex_unlock(&scribe->lock);
    return progress;
}

static size_t left_of(size_t limit, size_t used)
{
    return limit - MIN(used, limit);
}

size_t scribe_room(struct scribe *scribe, uint32_t source, bool is_last_drain)
{
    size_t all = scribe->events, own = scribe->source_events[source % SOURCE_SLOTS];
    size_t assured = left_of(SOURCE_EVENTS_ASSURED, own);

    if (!is_last_drain && !assured && (all >= EVENTS_MAX || own >= SOURCE_EVENTS_MAX))
        return 0;
    return MAX(assured, left_of(EVENTS_AT_LAST_MAX, all));
}

bool scribe_is_swamped(struct scribe *scribe)
{
    return scribe->notes >= NOTES_MAX;
}

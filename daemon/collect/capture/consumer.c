#include "collect/capture/consumer.h"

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

STAILQ_HEAD(packets, packet);

struct consumer {
    const struct ingest_plan *plan;
    struct wakeup *wakeup;
    pthread_t thread;
    bool has_thread;
    _Atomic size_t notes, events, source_events[SOURCE_SLOTS]; /* bytes that wait */
    int64_t woken_ns;
    struct packet last_resort; /* closes the capture when there is no memory for a packet */
    struct packets this_round, last_round; /* the thread's own: segments taken, but not written */

    pthread_mutex_t lock; /* of what follows */
    pthread_cond_t has_mail;
    struct packets mail;
    struct progress progress;
};

static void account(struct consumer *consumer, const struct packet *packet, int sign)
{
    size_t size = sign * (sizeof(*packet) + packet->size);

    if (packet->type != PACKET_SEGMENT) {
        consumer->notes += size;
        return;
    }
    consumer->events += size;
    consumer->source_events[packet->source % SOURCE_SLOTS] += size;
}

static void publish(struct consumer *consumer, const struct progress *progress)
{
    pthread_mutex_lock(&consumer->lock);
    consumer->progress = *progress;
    pthread_mutex_unlock(&consumer->lock);
    wakeup_signal(consumer->wakeup);
}

static struct packet *wait_for_packet(struct consumer *consumer)
{
    pthread_mutex_lock(&consumer->lock);
    while (STAILQ_EMPTY(&consumer->mail))
        pthread_cond_wait(&consumer->has_mail, &consumer->lock);

    struct packet *packet = STAILQ_FIRST(&consumer->mail);
    STAILQ_REMOVE_HEAD(&consumer->mail, link);
    pthread_mutex_unlock(&consumer->lock);
    return packet;
}

static void release_segment(const struct packet *packet)
{
    if (packet->refcount)
        refcount_drop(packet->refcount);
    else if (packet->type == PACKET_SEGMENT)
        free(packet->segment);
}

static void discard(struct consumer *consumer, struct packet *packet)
{
    account(consumer, packet, -1);
    release_segment(packet);
    if (packet != &consumer->last_resort)
        free(packet);
}

static void discard_all(struct consumer *consumer, struct packets *packets)
{
    for (struct packet *packet; (packet = STAILQ_FIRST(packets));) {
        STAILQ_REMOVE_HEAD(packets, link);
        discard(consumer, packet);
    }
}

/* The replay holds a segment until the end of the round after its own, so it waits until then. */
static void retire(struct consumer *consumer, struct packet *packet)
{
    if (packet->type == PACKET_SEGMENT) {
        STAILQ_INSERT_TAIL(&consumer->this_round, packet, link);
        return;
    }
    if (packet->type == PACKET_ROUND) {
        discard_all(consumer, &consumer->last_round);
        STAILQ_CONCAT(&consumer->last_round, &consumer->this_round);
    }
    discard(consumer, packet);
}

static void *transcribe(void *context)
{
    struct consumer *consumer = context;
    struct progress progress = { 0 };

    pthread_setname_np(pthread_self(), "consumer");
    /* So that it does not push the model, or the draining of rings, off a core when it wakes. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){ 0 });

    struct ingest *ingest = ingest_new(consumer->plan, &progress);
    publish(consumer, &progress);
    for (bool is_closed = false; !is_closed;) {
        struct packet *packet = wait_for_packet(consumer);
        const char *earlier_wish = progress.stop_wish;
        int64_t earlier_opened_ns = progress.opened_ns;
        int64_t earlier_events = progress.receipt.produced;

        if (ingest)
            ingest_take(ingest, packet, &progress);
        if (progress.stop_wish != earlier_wish || progress.opened_ns != earlier_opened_ns ||
            progress.receipt.produced != earlier_events)
            publish(consumer, &progress);
        is_closed = packet->type == PACKET_CLOSE;
        retire(consumer, packet);
    }
    discard_all(consumer, &consumer->last_round);
    discard_all(consumer, &consumer->this_round);
    ingest_free(ingest);
    progress.is_finished = true;
    publish(consumer, &progress);
    return NULL;
}

int consumer_new(struct consumer **ret, sd_event *event, const struct ingest_plan *plan,
                 loop_callback *on_progress, void *context, struct error *error)
{
    AUTO(consumer) consumer = malloc(sizeof(*consumer));

    if (!consumer)
        return error_no_memory(error);
    *consumer = (struct consumer){
        .plan = plan,
        .this_round = STAILQ_HEAD_INITIALIZER(consumer->this_round),
        .last_round = STAILQ_HEAD_INITIALIZER(consumer->last_round),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_mail = PTHREAD_COND_INITIALIZER,
        .mail = STAILQ_HEAD_INITIALIZER(consumer->mail),
    };

    int r = wakeup_new(&consumer->wakeup, event, on_progress, context, error);
    if (r < 0)
        return r;
    r = pthread_create(&consumer->thread, NULL, transcribe, consumer);
    if (r != 0)
        return error_set(error, -r, "out_of_resources", "cannot start a thread: %s", strerror(r));
    consumer->has_thread = true;

    *ret = TAKE(consumer);
    return 0;
}

void consumer_free(struct consumer *consumer)
{
    if (!consumer)
        return;
    if (consumer->has_thread)
        pthread_join(consumer->thread, NULL);
    wakeup_free(consumer->wakeup);
    free(consumer);
}

static const void *stow(char **out, const void *bytes, size_t size)
{
    if (!bytes)
        return NULL;
    *out += size;
    return memcpy(*out - size, bytes, size);
}

static struct packet *pack(const struct packet *given)
{
    size_t data_size = given->data ? given->size : 0;
    size_t text_size = given->text ? strlen(given->text) + 1 : 0;
    size_t detail_size = given->detail ? strlen(given->detail) + 1 : 0;
    struct packet *packet = malloc(sizeof(*packet) + data_size + text_size + detail_size);

    if (!packet)
        return NULL;

    char *out = (char *)(packet + 1);
    *packet = *given;
    packet->data = stow(&out, given->data, data_size);
    packet->text = stow(&out, given->text, text_size);
    packet->detail = stow(&out, given->detail, detail_size);
    packet->size += given->data ? 0 : text_size + detail_size;
    return packet;
}

/* Other packets can wait for a round's end, which is never far off. */
static bool is_time_to_wake(const struct consumer *consumer, const struct packet *packet)
{
    if (packet->type != PACKET_ROUND)
        return packet->type == PACKET_CLOSE;
    return packet->time_ns - consumer->woken_ns >= GATHER_NS || consumer->events >= GATHER_BYTES;
}

void consumer_enqueue(struct consumer *consumer, const struct packet *given)
{
    struct packet *packet = pack(given);

    if (!packet && given->type == PACKET_CLOSE) {
        consumer->last_resort = *given;
        packet = &consumer->last_resort;
    }
    if (!packet) {
        release_segment(given);
        return;
    }
    account(consumer, packet, 1);
    pthread_mutex_lock(&consumer->lock);
    STAILQ_INSERT_TAIL(&consumer->mail, packet, link);
    pthread_mutex_unlock(&consumer->lock);

    if (is_time_to_wake(consumer, given)) {
        consumer->woken_ns = given->time_ns;
        pthread_cond_signal(&consumer->has_mail);
    }
}

struct progress consumer_progress(struct consumer *consumer)
{
    pthread_mutex_lock(&consumer->lock);
    struct progress progress = consumer->progress;
    pthread_mutex_unlock(&consumer->lock);
    return progress;
}

static size_t left_of(size_t limit, size_t used)
{
    return limit - MIN(used, limit);
}

size_t consumer_room(struct consumer *consumer, uint32_t source, bool is_last_drain)
{
    size_t all = consumer->events, own = consumer->source_events[source % SOURCE_SLOTS];
    size_t assured = left_of(SOURCE_EVENTS_ASSURED, own);

    if (!is_last_drain && !assured && (all >= EVENTS_MAX || own >= SOURCE_EVENTS_MAX))
        return 0;
    return MAX(assured, left_of(EVENTS_AT_LAST_MAX, all));
}

bool consumer_is_swamped(struct consumer *consumer)
{
    return consumer->notes >= NOTES_MAX;
}

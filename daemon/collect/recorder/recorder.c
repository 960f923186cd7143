#include "collect/recorder/recorder.h"

#include <sys/param.h>

#include "collect/capture/member.h"
#include "proto/clock.h"

/* Slower than a capture's rounds, since these go on for ever. A default ring takes 17 M spans/s. */
#define ROUND_INTERVAL_NS (10 * NS_PER_MS)
#define HEARTBEAT_NS (250 * NS_PER_MS)

struct recorder {
    struct trace_buffer buffer;
    struct tracker *tracker;
    struct alarm *round;
    int64_t heartbeat_ns;
};

static void drain_all(struct recorder *recorder)
{
    struct trace_buffer *buffer = &recorder->buffer;
    int64_t began_ns = monotonic_ns();
    bool is_heartbeat = began_ns - recorder->heartbeat_ns >= HEARTBEAT_NS;
    struct sequence *sequence;

    TAILQ_FOREACH (sequence, &buffer->sequences,
                   link) { /* the trace buffer frees only those that have left */
        if (sequence->peer && sequence->peer->member)
            member_drain(sequence->peer->member);
        else if (sequence->peer && sequence->peer->window)
            sequence_drain(sequence);
        else if (sequence->peer) /* it was leaving a window as the recorder came on */
            peer_set_window(sequence->peer, false, 0);
    }
    if (buffer->has_open_round || is_heartbeat)
        trace_buffer_add(
            buffer, NULL,
            &(struct packet){ PACKET_ROUND, .time_ns = began_ns, .ended = clock_pair_now() });
    buffer->has_open_round = false;
    if (is_heartbeat) {
        recorder->heartbeat_ns = began_ns;
        tracker_look_for_trouble(recorder->tracker, began_ns);
    }
}

static void run_round(void *context)
{
    struct recorder *recorder = context;

    drain_all(recorder);
    alarm_set(recorder->round,
              TAILQ_EMPTY(&recorder->buffer.sequences) ? HEARTBEAT_NS : ROUND_INTERVAL_NS);
}

int recorder_new(struct recorder **ret, sd_event *event, const struct recorder_settings *settings,
                 struct tracker *tracker, struct error *error)
{
    AUTO(recorder) recorder = calloc(1, sizeof(*recorder));

    if (!recorder)
        return error_no_memory(error);
    trace_buffer_init(&recorder->buffer, settings->span_ns, settings->max_bytes);
    recorder->tracker = tracker;

    int r = alarm_new(&recorder->round, event, run_round, recorder, error);
    if (r < 0)
        return r;
    alarm_set(recorder->round, 0);

    *ret = TAKE(recorder);
    return 0;
}

void recorder_free(struct recorder *recorder)
{
    if (!recorder)
        return;
    alarm_free(recorder->round);
    trace_buffer_clear(&recorder->buffer);
    free(recorder);
}

void recorder_resize(struct recorder *recorder, const struct recorder_settings *settings)
{
    trace_buffer_resize(&recorder->buffer, settings->span_ns, settings->max_bytes);
}

void recorder_note_arrival(struct recorder *recorder, struct peer *peer)
{
    if (sequence_begin(&recorder->buffer, peer))
        alarm_set_at_latest(recorder->round, ROUND_INTERVAL_NS);
}

static void buffer_packet(void *context, const struct packet *packet)
{
    struct sequence *sequence = context;

    trace_buffer_add(sequence->buffer, sequence, packet);
}

void recorder_note_departure(struct recorder *recorder, struct peer *peer)
{
    if (!peer->sequence)
        return;
    drain_all(recorder); /* the others too, so that the tracker knows what has finished */
    tracker_note_departure(&peer->tracked, monotonic_ns());
    if (!peer->sequence->is_damaged)
        member_unended_spans(peer, peer->window, buffer_packet, peer->sequence);
    sequence_end(peer->sequence);
}

void recorder_note_samples(struct recorder *recorder, const struct sample *samples, size_t count)
{
    watch_samples(&recorder->tracker->watch, samples, count);
    trace_buffer_add(
        &recorder->buffer, NULL,
        &(struct packet){ PACKET_SAMPLES, .data = samples, .size = count * sizeof(*samples) });
}

void recorder_note_devices(struct recorder *recorder, const struct sampler *sampler)
{
    struct sequence *sequence;

    TAILQ_FOREACH (sequence, &recorder->buffer.sequences, link) {
        int device = sequence->peer ? sampler_device_of(sampler, sequence->join.join.pid) : -1;

        if (device >= 0)
            sequence->device = device;
    }
}

int64_t recorder_reach(struct recorder *recorder, int64_t wish_ns)
{
    drain_all(recorder);

    int64_t now_ns = monotonic_ns();
    return MAX(now_ns - MIN(wish_ns, recorder->buffer.span_ns), recorder->buffer.horizon_ns);
}

struct playing {
    struct consumer *consumer;
    uint32_t source;
};

static void play_packet(void *context, const struct packet *packet)
{
    const struct playing *playing = context;

    consumer_enqueue_about(playing->consumer, playing->source, packet);
}

uint32_t recorder_play(struct recorder *recorder, struct consumer *consumer,
                       const struct selection *selection, int64_t since_ns, bool is_last)
{
    uint32_t sources = trace_buffer_replay(&recorder->buffer, consumer, selection, since_ns);
    struct sequence *sequence;

    TAILQ_FOREACH (sequence, &recorder->buffer.sequences, link)
        if (is_last && sequence->peer && sequence->source >= 0 && !sequence->is_damaged)
            member_unended_spans(sequence->peer, sequence->peer->window, play_packet,
                                 &(struct playing){ consumer, sequence->source });
    return sources;
}

json_t *recorder_describe(const struct recorder *recorder)
{
    const struct trace_buffer *buffer = &recorder->buffer;
    int64_t held_ns = monotonic_ns() - buffer->horizon_ns;

    return json_pack("{s:f, s:f, s:I, s:I, s:I}", "seconds", (double)buffer->span_ns / NS_PER_S,
                     "held_s", (double)MIN(held_ns, buffer->span_ns) / NS_PER_S, "bytes",
                     (json_int_t)buffer->bytes, "max_bytes", (json_int_t)buffer->max_bytes,
                     "dropped_events", (json_int_t)buffer->dropped);
}

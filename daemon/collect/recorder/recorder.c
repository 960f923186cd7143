#include "collect/recorder/recorder.h"

#include <sys/param.h>

#include "collect/capture/member.h"
#include "proto/clock.h"

/* Slower than a capture's rounds, since these go on for ever. A default ring takes 17 M spans/s. */
#define ROUND_INTERVAL_NS (10 * NS_PER_MS)
#define HEARTBEAT_NS (250 * NS_PER_MS)

struct recorder {
    struct tape tape;
    struct alarm *round;
    int64_t heartbeat_ns;
};

static void drain_all(struct recorder *recorder)
{
    struct tape *tape = &recorder->tape;
    int64_t began_ns = monotonic_ns();
    bool is_heartbeat = began_ns - recorder->heartbeat_ns >= HEARTBEAT_NS;
    struct track *track;

    TAILQ_FOREACH (track, &tape->tracks, link) { /* the tape frees only those that have left */
        if (track->peer && track->peer->member)
            member_drain(track->peer->member);
        else if (track->peer)
            track_drain(track);
    }
    if (tape->has_open_round || is_heartbeat)
        tape_add(tape, NULL,
                 &(struct parcel){ PARCEL_ROUND, .time_ns = began_ns, .ended = clock_pair_now() });
    tape->has_open_round = false;
    if (is_heartbeat) {
        recorder->heartbeat_ns = began_ns;
        watch_clock(tape->watch, began_ns);
    }
}

static void run_round(void *context)
{
    struct recorder *recorder = context;

    drain_all(recorder);
    alarm_set(recorder->round,
              TAILQ_EMPTY(&recorder->tape.tracks) ? HEARTBEAT_NS : ROUND_INTERVAL_NS);
}

int recorder_new(struct recorder **ret, sd_event *event, const struct recorder_settings *settings,
                 const struct watch_limits *limits, trigger_callback *on_trigger, void *context,
                 struct error *error)
{
    AUTO(recorder) recorder = calloc(1, sizeof(*recorder));

    if (!recorder)
        return error_no_memory(error);
    tape_init(&recorder->tape, settings->span_ns, settings->max_bytes,
              watch_new(limits, on_trigger, context));

    int r = recorder->tape.watch ? alarm_new(&recorder->round, event, run_round, recorder, error)
                                 : error_no_memory(error);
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
    tape_clear(&recorder->tape);
    watch_free(recorder->tape.watch);
    free(recorder);
}

void recorder_note_arrival(struct recorder *recorder, struct peer *peer)
{
    if (track_begin(&recorder->tape, peer))
        alarm_set_at_latest(recorder->round, ROUND_INTERVAL_NS);
}

static void tape_parcel(void *context, const struct parcel *parcel)
{
    struct track *track = context;

    tape_add(track->tape, track, parcel);
}

void recorder_note_departure(struct recorder *recorder, struct peer *peer)
{
    if (!peer->track)
        return;
    drain_all(recorder); /* the others too, so that the watch knows what has finished */
    if (!peer->track->is_damaged)
        member_unended_spans(peer, peer->window, tape_parcel, peer->track);
    track_end(peer->track);
}

void recorder_note_samples(struct recorder *recorder, const struct sample *samples, size_t count)
{
    watch_samples(recorder->tape.watch, samples, count);
    tape_add(&recorder->tape, NULL,
             &(struct parcel){ PARCEL_SAMPLES, .data = samples, .size = count * sizeof(*samples) });
}

void recorder_note_devices(struct recorder *recorder, const struct sampler *sampler)
{
    struct track *track;

    TAILQ_FOREACH (track, &recorder->tape.tracks, link) {
        int device = track->peer ? sampler_device_of(sampler, track->join.join.pid) : -1;

        if (device >= 0)
            track->device = device;
    }
}

int64_t recorder_reach(struct recorder *recorder, int64_t wish_ns)
{
    drain_all(recorder);

    int64_t now_ns = monotonic_ns();
    return MAX(now_ns - MIN(wish_ns, recorder->tape.span_ns), recorder->tape.horizon_ns);
}

struct playing {
    struct scribe *scribe;
    uint32_t source;
};

static void play_parcel(void *context, const struct parcel *parcel)
{
    const struct playing *playing = context;

    scribe_post_about(playing->scribe, playing->source, parcel);
}

uint32_t recorder_play(struct recorder *recorder, struct scribe *scribe,
                       const struct selection *selection, int64_t since_ns, bool is_last)
{
    uint32_t sources = tape_play(&recorder->tape, scribe, selection, since_ns);
    struct track *track;

    TAILQ_FOREACH (track, &recorder->tape.tracks, link)
        if (is_last && track->peer && track->source >= 0 && !track->is_damaged)
            member_unended_spans(track->peer, track->peer->window, play_parcel,
                                 &(struct playing){ scribe, track->source });
    return sources;
}

json_t *recorder_describe(const struct recorder *recorder)
{
    const struct tape *tape = &recorder->tape;
    int64_t held_ns = monotonic_ns() - tape->horizon_ns;

    return json_pack("{s:f, s:f, s:I, s:I, s:I}", "seconds", (double)tape->span_ns / NS_PER_S,
                     "held_s", (double)MIN(held_ns, tape->span_ns) / NS_PER_S, "bytes",
                     (json_int_t)tape->bytes, "max_bytes", (json_int_t)tape->max_bytes,
                     "dropped_events", (json_int_t)tape->dropped);
}

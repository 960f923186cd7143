/*
 * The flight recorder. While it is on, every agent records all the time, into a trace buffer in
 * memory. A capture borrows an agent's rings without interrupting it, and shows the trace buffer
 * what it drains.
 */
#pragma once

#include "collect/agents/listener.h"
#include "collect/recorder/trace_buffer.h"

struct recorder_settings {
    int64_t span_ns; /* 0: off */
    size_t max_bytes;
};

struct recorder;

int recorder_new(struct recorder **ret, sd_event *event, const struct recorder_settings *settings,
                 struct tracker *tracker, struct error *error);
/* The agents go on recording until they are told otherwise. */
void recorder_free(struct recorder *recorder);
DEFINE_AUTO(recorder)

void recorder_resize(struct recorder *recorder, const struct recorder_settings *settings);

void recorder_note_arrival(struct recorder *recorder, struct peer *peer);
/* After any capture has let it go. */
void recorder_note_departure(struct recorder *recorder, struct peer *peer);
void recorder_note_samples(struct recorder *recorder, const struct sample *samples, size_t count);
void recorder_note_devices(struct recorder *recorder, const struct sampler *sampler);

/* Brings the trace buffer up to now. Returns the time `wish_ns` ago, or the earliest that it holds.
 */
int64_t recorder_reach(struct recorder *recorder, int64_t wish_ns);

/* See trace_buffer_replay(). With `is_last`, the spans that are open now follow, since nothing else
 * will. */
uint32_t recorder_play(struct recorder *recorder, struct consumer *consumer,
                       const struct selection *selection, int64_t since_ns, bool is_last);

json_t *recorder_describe(const struct recorder *recorder);

/* What the consumer does with each packet, and when it commits. It knows nothing of threads. */
#pragma once

#include "collect/capture/packet.h"
#include "collect/capture/scope.h"
#include "session/store.h"

/* Lets the next daemon answer an engine's stop with that engine's session, and no other's. */
#define HOST_FACT_OPENER "opened_by"

struct ingest_plan {
    char *path;
    const char *id;
    const struct start *start;
    struct store *store;
    struct retention retention;
    int64_t max_bytes, min_free_bytes;
    struct clock_pair calibration; /* an early reading, so that the first ticks convert well */
    char opener[SCOPE_TEXT_SIZE];  /* as scope_text() */
};

/* What the event loop needs to know. */
struct progress {
    bool is_created, is_finished;
    int64_t opened_ns;     /* 0 until the window is open */
    const char *stop_wish; /* why the capture should stop; static */
    int failure;           /* 0, or why the file could not be made or ended */
    struct error error;
    struct receipt receipt; /* of all sources, as of the last commit */
};

struct ingest;

/* Each of these updates `progress`. NULL if the file cannot be made. */
struct ingest *ingest_new(const struct ingest_plan *plan, struct progress *progress);
void ingest_take(struct ingest *ingest, struct packet *packet, struct progress *progress);
void ingest_free(struct ingest *ingest);

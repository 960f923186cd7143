/*
 * The disk's side of an operator window: copies what workers delivered, imports it, and notes in
 * the session how each stands. All of it blocks, and only one thread may be here at a time.
 *
 * STATE/deliveries/ID exists while session ID awaits a worker, so that the next daemon knows which
 * sessions a crash has left waiting.
 */
#pragma once

#include <stdatomic.h>

#include "base/vector.h"
#include "capture/capture.h"

#define DELIVERY_NAME_SIZE 64
#define DELIVERY_FILES_MAX 16

/* A worker only ever moves down this list. */
enum delivery_state {
    DELIVERY_WAITING,
    DELIVERY_PROFILING,
    DELIVERY_PARSING,
    DELIVERY_IMPORTING,
    DELIVERY_IMPORTED,
    DELIVERY_FAILED,
};

/* One worker's part. */
struct delivery {
    struct operator_order order;
    enum delivery_state state;
    int64_t steps, pause_ns; /* negative if unknown */
    struct error failure;
    size_t file_count;
    struct delivered_file {
        char name[DELIVERY_NAME_SIZE];
        int fd;
    } files[DELIVERY_FILES_MAX];
};

/* Its process's facts in the session, as an object of texts. Any thread may call this. */
json_t *delivery_facts(const struct delivery *delivery);

struct harvest {
    struct shelf *shelf;
    const char *folder; /* STATE/deliveries */
    char id[SESSION_ID_SIZE];
    struct capture_limits limits;
    const atomic_bool *must_stop;
    VECTOR(struct delivery) deliveries;
};

int harvest_begin(const struct harvest *harvest, struct error *error);

/*
 * Replaces the finished session's file with one that has each delivery's state. With `imports`,
 * those that are DELIVERY_IMPORTING are first imported, or fail. The file gains all of it or none.
 */
int harvest_store(struct harvest *harvest, bool imports, struct error *error);

void harvest_end(const struct harvest *harvest);

/* Marks as failed whatever any session still awaits. Only while no harvest is under way. */
void harvest_abandon_all(struct shelf *shelf, const char *folder);

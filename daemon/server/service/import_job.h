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
#include "collect/capture/capture.h"
#include "server/service/delivery.h"

struct import_job {
    struct store *store;
    const char *folder; /* STATE/deliveries */
    char id[SESSION_ID_SIZE];
    struct capture_limits limits;
    const atomic_bool *must_stop;
    VECTOR(struct delivery) deliveries;
};

int import_job_begin(const struct import_job *work, struct error *error);

/*
 * Replaces the finished session's file with one that has each delivery's state. With `imports`,
 * those that are DELIVERY_IMPORTING are first imported, or fail. The file gains all of it or none.
 */
int import_job_store(struct import_job *work, bool imports, struct error *error);

void import_job_end(const struct import_job *work);

/* Marks as failed whatever any session still awaits. Only while no import job is under way. */
void import_job_abandon_all(struct store *store, const char *folder);

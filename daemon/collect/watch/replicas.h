/*
 * Brings an instance's recent batches together with its ranks' steps, in fixed memory, and counts
 * each step's own time and pace as a session would show them, and
 * enters it in the replica's ledger. Rings are drained in turn, so a
 * rank's step may be read before its batch, and a batch is judged only once it has settled.
 */
#pragma once

#include "collect/watch/launch.h"
#include "collect/watch/live_ledger.h"
#include "collect/watch/traffic.h"
#include "session/pace.h"

#define REPLICAS_MAX 64

/* All zeroes is an empty one. */
struct replicas {
    struct live_replica *items[REPLICAS_MAX]; /* by data-parallel rank; made when first needed */
};

/* A process as a part of its replica. All zeroes but for the first two is a new one. */
struct replica_member {
    int dp_rank;
    bool has_pipeline;
    struct launch launch; /* its latest, unless it has a pipeline */
    uint64_t bit;         /* its own among the replica's ranks, once it has one */
    int64_t last_start_ns,
        last_finished_ns; /* of its last timed step: on the host; on the device */
};

void replicas_clear(struct replicas *replicas);

/* What the tracker has found out about a batch. */
struct batch_reading {
    int64_t start_ns;
    struct step_shape shape;
    enum cause hold;
    bool has_earlier_member;
};

void replicas_begin_batch(struct replicas *replicas, const struct replica_member *scheduler,
                          const struct record_batch *batch, const struct batch_reading *reading,
                          struct traffic *traffic);
void replicas_end_batch(struct replicas *replicas, const struct replica_member *scheduler,
                        uint64_t handle, int64_t end_ns, struct traffic *traffic);
void replicas_add_step(struct replicas *replicas, struct replica_member *rank,
                       const struct rank_step *step, int64_t now_ns);
void replicas_add_pause(struct replicas *replicas, const struct replica_member *member,
                        struct pause pause);

/* A replica's ledger, with its steps up to `until_ns` if they have ended. NULL if it has none. */
const struct live_ledger *replicas_ledger(struct replicas *replicas, int dp_rank, int64_t until_ns);

/* Counts the batches whose first device times were read by then. */
void replicas_settle(struct replicas *replicas, int64_t until_ns, struct traffic *traffic);

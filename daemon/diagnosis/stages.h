/* The stages that build a scene, in their order. Those that give a bool fail only for memory. */
#pragma once

#include "diagnosis/scene.h"

/* actors.c: the processes and devices, and the replicas that they make up. */
int actors_load(struct scene *scene, struct error *error);
/* stays.c: each request, with its replica. */
int stays_load(struct scene *scene, struct error *error);
/* activities.c: the processes' spans, and when each request was tokenized. */
int activities_load(struct scene *scene, struct error *error);
/* slots.c: each replica's slots, and its requests' places among them. */
bool slots_lay_out(const struct scene *scene, struct replica *replica);
/* chunks.c: who was prefilled when, and who was preempted for how long. */
int chunks_load(struct scene *scene, struct error *error);
/* losses.c: what each slot lost, with the help of the next two. */
bool losses_book(struct replica *replica);
/* ranks.c: books LOSS_RANK, and as LOSS_HOST the time before any rank began a step. */
bool ranks_book(struct replica *replica);
/* pace.c: each slot's usual_ns and prefill_ns. */
bool pace_measure(struct replica *replica);

/* Calls `add`, which is false without memory, for each row. */
typedef bool row_reader(void *context, sqlite3_stmt *row);
int scene_read(const struct scene *scene, const char *sql, row_reader *add, void *context,
               struct error *error);

/* By their rows. NULL if there is none. */
struct stay *scene_stay(const struct scene *scene, int64_t request);
/* Of a request with two legs, the one that this scheduler served. */
struct stay *scene_stay_in(const struct scene *scene, int64_t request, int64_t scheduler);
struct replica *scene_replica(const struct scene *scene, int64_t scheduler);

uint64_t name_hash(int64_t instance_id, const char *name);

/* Books up to `time_ns` of the step's remaining work. */
static inline void slot_book(struct slot *slot, enum loss loss, int64_t time_ns)
{
    slot->step_lost_ns[loss] += clamp(time_ns, 0, slot_work_ns(slot));
}

#include "collect/watch/replicas.h"

#include <stdlib.h>

#include "base/auto.h"

#define BATCHES 512
#define STEPS 1024
#define IN_FLIGHT_MAX 16

struct live_batch {
    uint64_t handle, engine_step;
    int64_t start_ns, end_ns;
    int64_t held_ns;  /* until when the next batch's launch kept its result from being taken */
    int64_t timed_ns; /* when its first device times were read */
    uint64_t rank_bits;
    struct device_step devices;
    struct step_work work;
};

struct live_step {
    int64_t engine_step, host_start_ns, read_ns;
    uint64_t rank_bit;
    struct device_step device;
};

/* Two rings. Each is indexed by a count that only grows. */
struct live_replica {
    struct live_batch batches[BATCHES];
    struct live_step steps[STEPS]; /* those that are yet to find their batches */
    uint64_t begun, judged, booked, read, tied;
    unsigned ranks;
    int64_t waiting, ended_ns; /* as the last batch left them */
    struct device_step before; /* of the last that was judged */
    struct device_step before_booked;
    struct live_ledger ledger;
};

void replicas_clear(struct replicas *replicas)
{
    for (size_t i = 0; i < REPLICAS_MAX; i++)
        free(TAKE(replicas->items[i]));
}

/* NULL without memory. A node's data-parallel ranks are consecutive, and so never share a place. */
static struct live_replica *replica_of(struct replicas *replicas,
                                       const struct replica_member *member)
{
    struct live_replica **replica = &replicas->items[(unsigned)member->dp_rank % REPLICAS_MAX];

    return *replica = *replica ?: calloc(1, sizeof(**replica));
}

static struct live_batch *batch_at(struct live_replica *replica, uint64_t index)
{
    return &replica->batches[index % BATCHES];
}

/* By the rule of session/batch_finder.h. */
static bool is_batch_of(const struct live_batch *batch, const struct live_step *step)
{
    if (batch->engine_step && step->engine_step != UNKNOWN)
        return batch->engine_step == (uint64_t)step->engine_step;
    return batch->start_ns <= step->host_start_ns && step->host_start_ns < batch->end_ns &&
           !(batch->rank_bits & step->rank_bit);
}

static bool tie(struct live_replica *replica, const struct live_step *step)
{
    uint64_t first = replica->begun;

    /* Few batches are newer than a step, and of the older ones few were still in flight. */
    for (unsigned older = 0; first > replica->judged && older < IN_FLIGHT_MAX; first--)
        older += batch_at(replica, first - 1)->start_ns <= step->host_start_ns;
    for (uint64_t i = first; i < replica->begun; i++) {
        struct live_batch *batch = batch_at(replica, i);

        if (!is_batch_of(batch, step))
            continue;
        batch->timed_ns = batch->timed_ns ?: step->read_ns;
        batch->rank_bits |= step->rank_bit;
        device_step_merge(&batch->devices, &step->device);
        return true;
    }
    return false;
}

/* A step that has found no batch by `until_ns` is given up. */
static void tie_steps(struct live_replica *replica, int64_t until_ns)
{
    for (; replica->tied < replica->read; replica->tied++) {
        const struct live_step *step = &replica->steps[replica->tied % STEPS];

        if (!tie(replica, step) && step->read_ns > until_ns)
            break;
    }
}

static void judge_next(struct live_replica *replica, struct traffic *traffic)
{
    const struct live_batch *batch = batch_at(replica, replica->judged++);
    struct step_pace pace =
        pace_judge(&batch->devices, &replica->before, batch->start_ns, batch->work.is_awaited);

    traffic_add_pace(traffic, &pace);
    replica->before = batch->devices;
}

/* False while it may still end. One that never does ran until the next began. */
static bool book_next(struct live_replica *replica)
{
    const struct live_batch *batch = batch_at(replica, replica->booked);
    int64_t end_ns = batch->end_ns;

    if (end_ns == INT64_MAX && replica->begun - replica->booked <= IN_FLIGHT_MAX)
        return false;
    if (end_ns == INT64_MAX)
        end_ns = batch_at(replica, replica->booked + 1)->start_ns;
    if (batch->devices.ranks > 0 && batch->devices.end_ns < batch->held_ns)
        end_ns = batch->devices.end_ns;

    struct step_pace pace = pace_judge(&batch->devices, &replica->before_booked, batch->start_ns,
                                       batch->work.is_awaited);
    live_ledger_add_step(&replica->ledger, batch->start_ns, end_ns, &batch->work, &pace);
    replica->before_booked = batch->devices;
    replica->booked++;
    return true;
}

const struct live_ledger *replicas_ledger(struct replicas *replicas, int dp_rank, int64_t until_ns)
{
    struct live_replica *replica = replicas->items[(unsigned)dp_rank % REPLICAS_MAX];

    if (!replica)
        return NULL;
    tie_steps(replica, INT64_MIN);
    while (replica->booked < replica->begun && live_ledger_end_ns(&replica->ledger) < until_ns &&
           book_next(replica))
        continue;
    return &replica->ledger;
}

/* A batch without device times will get none once a later one has settled. */
static void settle(struct live_replica *replica, int64_t until_ns, struct traffic *traffic)
{
    tie_steps(replica, until_ns);
    while (replica->booked < replica->begun &&
           batch_at(replica, replica->booked)->end_ns <= until_ns && book_next(replica))
        continue;
    for (uint64_t i = replica->judged; replica->ranks > 0 && i < replica->begun; i++) {
        int64_t timed_ns = batch_at(replica, i)->timed_ns;

        if (timed_ns > until_ns)
            break;
        while (timed_ns && replica->judged <= i)
            judge_next(replica, traffic);
    }
}

void replicas_settle(struct replicas *replicas, int64_t until_ns, struct traffic *traffic)
{
    for (size_t i = 0; i < REPLICAS_MAX; i++)
        if (replicas->items[i])
            settle(replicas->items[i], until_ns, traffic);
}

void replicas_begin_batch(struct replicas *replicas, const struct replica_member *scheduler,
                          const struct record_batch *batch, const struct batch_reading *reading,
                          struct traffic *traffic)
{
    struct live_replica *replica = replica_of(replicas, scheduler);
    int64_t running = batch->running == RECORD_UNKNOWN ? 0 : batch->running;

    if (!replica)
        return;
    if (replica->begun - replica->judged == BATCHES)
        judge_next(replica, traffic);
    if (replica->begun - replica->booked == BATCHES)
        book_next(replica);

    bool is_awaited = pace_is_awaited(reading->has_earlier_member, batch->header.argument, running,
                                      replica->waiting);
    *batch_at(replica, replica->begun++) =
        (struct live_batch){ batch->handle, batch->engine_step, reading->start_ns, INT64_MAX,
                             .work = { reading->shape, reading->hold, batch->graph_mode,
                                       is_awaited } };
    replica->waiting = batch->waiting == RECORD_UNKNOWN ? 0 : batch->waiting;
}

void replicas_end_batch(struct replicas *replicas, const struct replica_member *scheduler,
                        uint64_t handle, int64_t end_ns, struct traffic *traffic)
{
    struct live_replica *replica = replica_of(replicas, scheduler);

    for (uint64_t back = 1; replica && back <= MIN(replica->begun, IN_FLIGHT_MAX); back++) {
        struct live_batch *batch = batch_at(replica, replica->begun - back);

        if (batch->handle != handle || batch->end_ns != INT64_MAX)
            continue;
        batch->end_ns = MAX(end_ns, batch->start_ns);
        if (back > 1 &&
            launch_preceded(scheduler->launch,
                            batch_at(replica, replica->begun - back + 1)->start_ns, end_ns))
            batch->held_ns = scheduler->launch.end_ns;
        traffic_count(traffic, SERVED_ENDED_STEPS, 1);
        traffic_count(traffic, SERVED_STEP_NS,
                      batch->end_ns -
                          pace_begin_ns(batch->start_ns, batch->end_ns, replica->ended_ns));
        replica->ended_ns = batch->end_ns;
        return;
    }
}

void replicas_add_step(struct replicas *replicas, struct replica_member *rank,
                       const struct rank_step *step, int64_t now_ns)
{
    struct device_step device = device_step_of(step, rank->last_finished_ns);
    bool is_new = device.ranks > 0 && step->host_start_ns > rank->last_start_ns;
    struct live_replica *replica = is_new ? replica_of(replicas, rank) : NULL;

    if (!rank->has_pipeline && rank_step_launched_ns(step) > rank->launch.end_ns)
        rank->launch = (struct launch){ step->host_start_ns, rank_step_launched_ns(step) };
    if (!replica)
        return;
    rank->bit = rank->bit ?: UINT64_C(1) << replica->ranks++ % 64;
    rank->last_start_ns = step->host_start_ns;
    rank->last_finished_ns = device.end_ns;
    if (step->is_dummy)
        return;
    if (replica->read - replica->tied == STEPS)
        replica->tied++;
    replica->steps[replica->read++ % STEPS] =
        (struct live_step){ step->engine_step, step->host_start_ns, now_ns, rank->bit, device };
}

void replicas_add_pause(struct replicas *replicas, const struct replica_member *member,
                        struct pause pause)
{
    struct live_replica *replica = replica_of(replicas, member);

    if (replica)
        live_ledger_add_pause(&replica->ledger, pause);
}

/*
 * What a step's device times say about its pace. Sessions and the live counters both go by this.
 *
 * A pair of events gives elapsed time, not busy time. What tells more is the lag: how long after
 * the host's last launch the device got there. A device just behind its host was waiting for it.
 */
#pragma once

#include <sys/param.h>

#include "session/rank_step.h"

enum pace {
    PACE_UNKNOWN,
    PACE_HOST,
    PACE_DEVICE,
};

/* The fact by which a process tells how many pipeline stages its model has. */
#define PIPELINE_FACT "model.pipeline_parallel_size"

/* "host", "device" or NULL. */
const char *pace_name(enum pace pace);

/* When a batch's own time begins. One that is scheduled while another runs first waits for that. */
static inline int64_t pace_begin_ns(int64_t start_ns, int64_t end_ns, int64_t previous_end_ns)
{
    return MIN(MAX(start_ns, previous_end_ns), MAX(start_ns, end_ns));
}

/* A step that does not say when it was launched may have waited for its device, which hides it. */
#define LAG_UNKNOWN INT64_MAX

/* The time that the devices of one or more ranks spent on a batch. All zeroes is that of none. */
struct device_step {
    int64_t start_ns, end_ns; /* from the first device's start to the last one's end */
    int64_t fed_ns;  /* when the first device could begin the model: its host had the inputs */
    int64_t lag_ns;  /* the least, since collectives hold all ranks to the slowest host */
    int64_t free_ns; /* the last end of their previous steps, dummy ones too; or UNKNOWN */
    uint32_t ranks;
    int64_t last_fed_ns, first_end_ns; /* the other extremes among the ranks */
};

/* That of no rank unless the step's times are whole. */
struct device_step device_step_of(const struct rank_step *step, int64_t free_ns);
void device_step_merge(struct device_step *step, const struct device_step *other);

/* Whether a device with that lag, in a step of that length, was waiting for its host. */
bool pace_is_just_behind(int64_t lag_ns, int64_t step_ns);

/* All zeroes where the devices' times are unknown. */
struct step_pace {
    int64_t device_ns; /* the devices' time in the step, less what overlapped the one before */
    int64_t gap_ns;    /* before it, in which requests waited and no device was in a step */
    int64_t inputs_ns; /* the part of device_ns in which all hosts still prepared the inputs */
    int64_t launch_ns; /* and that in which the devices only kept up with the host */
    enum pace set_by;
    bool is_timed; /* even if not well enough to say who set its pace */
    bool has_gap;  /* false if the times of the step before are unknown */
};

/*
 * `is_awaited` says that requests were in the engine when the step before ended. Otherwise they
 * have waited only since the batch was scheduled.
 */
struct step_pace pace_judge(const struct device_step *step, const struct device_step *before,
                            int64_t scheduled_ns, bool is_awaited);

/* Whether a batch shows that: `waiting_before` is the queue that the one before left. */
static inline bool pace_is_awaited(bool has_earlier_member, int64_t size, int64_t running,
                                   int64_t waiting_before)
{
    return has_earlier_member || running > size || waiting_before > 0;
}

/* Times from outside can be anything, and a sum that stops growing is better than one that wraps.
 */
static inline void count_add(int64_t *sum, int64_t amount)
{
    if (__builtin_add_overflow(*sum, amount, sum))
        *sum = amount < 0 ? INT64_MIN : INT64_MAX;
}

/* Of many steps. All zeroes is an empty one. */
struct pace_tally {
    int64_t steps, host_steps; /* of those whose pace is known */
    int64_t gap_ns, device_ns; /* of the steps whose gap is known */
};

void pace_tally_add(struct pace_tally *tally, const struct step_pace *pace);

/* Of the time that the devices had work, and of the steps. NAN without any. */
double pace_gap_share(const struct pace_tally *tally);
double pace_host_share(const struct pace_tally *tally);

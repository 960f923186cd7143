/* The parameters that cut a session down, the same for each product that takes them. */
#pragma once

#include "base/params.h"
#include "session/rows.h"

// clang-format off
#define FILTER_RANGE_PARAMS \
    { "from", PARAM_DURATION, 0, 1e9, .help = "start this long after the window opened" }, \
    { "to", PARAM_DURATION, 0, 1e9, .help = "end this long after the window opened" }
#define FILTER_PART_PARAMS \
    { "phase", PARAM_TEXT, 1, 1024, .help = "only from the mark of this name to the next" }, \
    FILTER_RANGE_PARAMS
#define FILTER_INSTANCE_PARAM { "instance", PARAM_TEXT, 1, 1024, .help = "only this served model" }
// clang-format on

/* From `from_ns` up to, and without, `to_ns`. */
struct range {
    int64_t from_ns, to_ns;
};

#define RANGE_ALL ((struct range){ -2 * TIME_MAX, 2 * TIME_MAX })

static inline bool range_holds(struct range range, int64_t time_ns)
{
    return range.from_ns <= time_ns && time_ns < range.to_ns;
}

static inline bool range_is_all(struct range range)
{
    return range.from_ns == RANGE_ALL.from_ns && range.to_ns == RANGE_ALL.to_ns;
}

/* An end that is not given lies beyond every event. */
int filter_range(const json_t *params, struct range *ret, struct error *error);

/* The same, within the phase if one is asked for. -EINVAL, naming the marks, if none fits. */
int filter_part(struct session *session, const json_t *params, struct range *ret,
                struct error *error);

/*
 * 0 if no instance is asked for. 1 with its id if one is. -EINVAL, naming those that exist, if the
 * session has no such instance.
 */
int filter_instance(struct session *session, const json_t *params, int64_t *ret,
                    struct error *error);

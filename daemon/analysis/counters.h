/* A session's sampled metrics and agents' counters, read in one pass and in flat memory. */
#pragma once

#include "analysis/statistics.h"
#include "base/spool.h"
#include "session/rows.h"

#define METRIC_POWER "npu.power_w"
/* At the slowest rate, that is two samples lost. */
#define SENSOR_GAP_NS 2500000000

struct reading {
    int64_t time_ns;
    double value;
};

typedef SPOOL(struct reading) readings;

struct series {
    int64_t id;
    int64_t instance_id; /* see meters_assign_cards(); otherwise 0 */
    char *metric;
    int32_t device, pid; /* or COUNT_UNKNOWN */
    int16_t node;
    bool is_simulated, is_power;

    /* Of the samples scanned so far. */
    struct tally tally;
    int64_t last_ns; /* the start of its node's window, before the first */
    double last_value;
    int64_t longest_gap_ns, longest_gap_start_ns;
};

struct counters {
    VECTOR(struct series) series; /* by id */
    int64_t cards;                /* each should have one series of power */
};

int counters_load(struct counters **ret, struct session *session, struct error *error);
void counters_free(struct counters *counters);
DEFINE_AUTO(counters)

/* The index of a node's first series. A node's lie together, in the order of the nodes. */
size_t counters_first_of(const struct counters *counters, int64_t node);

/* Sees a sample before its series counts it. */
typedef void sample_visitor(void *context, const struct series *series, int64_t time_ns,
                            double value);

/* Once only. `visit` may be NULL. */
int counters_scan(struct counters *counters, struct session *session, sample_visitor *visit,
                  void *context, struct error *error);

/* Whether some card never gave its power. After the scan. */
bool counters_lack_a_card(const struct counters *counters);

/* Whether any device that has samples is simulated. */
bool counters_are_simulated(const struct counters *counters);

/* A rule is a function and a row in the table at the end of one of the rules_*.c files. */
#pragma once

#include "analysis/diagnosis/advice.h"
#include "analysis/diagnosis/cost.h"

enum severity {
    SEVERITY_INFO,
    SEVERITY_WARNING,
    SEVERITY_CRITICAL
};

enum need {
    NEEDS_REQUESTS = 1,
    NEEDS_STEPS = 2,
};

/* One rule, put to one replica. */
struct evaluation {
    const struct deployment *deployment;
    const struct replica *replica;
    double *lost_ns; /* zeroes, for cost_of_steps() */
    const struct rule *rule;
    struct verdicts *verdicts;
    bool is_out_of_memory;
    int failure; /* to read the session, with `error` */
    struct error *error;
};

#define CHECKED NULL

/* What follows from any cause that slows the whole engine down. */
#define SLOWS_ALL "queue_saturated kv_full"

/* A table ends with a row that has no name. Of two rows with one name, the first to report wins. */
struct rule {
    const char *name;
    /* Returns CHECKED, or why it could not check. */
    const char *(*check)(struct evaluation *evaluation);
    enum need needs;
    const char *metrics;  /* those that it reads, with spaces between */
    const char *explains; /* the rules whose findings can be its effects, likewise */
    const struct remedy *remedies;
    struct {
        const char *sql, *lacks; /* the latter says why it gives no row */
        bool is_hint;
    } query; /* see rules_operators.c */
};

extern const struct rule scheduler_rules[], step_rules[], host_rules[], device_rules[],
    link_rules[], request_rules[], node_rules[], operator_rules[];
extern const struct remedy host_bound_remedies[], slow_rank_remedies[];

/* A piece of evidence: JSON, which is taken, if there is any; or else a number. */
struct evidence {
    const char *name;
    double number;
    json_t *json;
};

#define EVIDENCE(...) ((const struct evidence[]){ __VA_ARGS__, { 0 } })

/* Reports a finding. A warning that cost next to nothing becomes an info. */
void report(struct evaluation *evaluation, enum severity severity, struct cost cost,
            const struct evidence *items, const char *title, ...) PRINTF(5);

/* These add to the finding that was just reported. Either `items` or `sentence` may be NULL. */
void report_more(struct evaluation *evaluation, const struct evidence *items, const char *sentence,
                 ...) PRINTF(3);
void report_advice(struct evaluation *evaluation, const char *sentence, ...) PRINTF(2);

/* The cost of what the rule has put in `lost_ns`. */
static inline struct cost evaluation_cost(struct evaluation *evaluation, enum payers payers)
{
    return cost_of_steps(evaluation->replica, evaluation->lost_ns, payers);
}

static inline void evaluation_lose(struct evaluation *evaluation, const struct step *step,
                                   double time_ns)
{
    double *lost_ns = &evaluation->lost_ns[step - evaluation->replica->steps.items];

    *lost_ns = fmax(*lost_ns, time_ns);
}

/* Frees the values. NAN if there are none. */
static inline double evaluation_median(struct evaluation *evaluation, struct values *values)
{
    struct distribution distribution;

    evaluation->is_out_of_memory |= !values_finish(values, &distribution);
    return distribution.percentiles[P50];
}

/* The cost of all that was booked as this loss. */
struct cost evaluation_cost_of(struct evaluation *evaluation, enum loss loss);

/* For a rule about a whole instance, which is put to each of its replicas. */
bool evaluation_is_first_of_instance(const struct evaluation *evaluation);

#define PROCESS_NAME_SIZE 160

/* "rank 3", "the scheduler on node7" or the like. It lasts to the end of the enclosing block. */
#define PROCESS_NAME(process) process_name(process, (char[PROCESS_NAME_SIZE]){ 0 })
const char *process_name(const struct engine_process *process,
                         char buffer[static PROCESS_NAME_SIZE]);

/* Without one, a finding names the node of its scheduler. */
// clang-format off
#define NODE_EVIDENCE(name) { "node", NAN, json_string(name) }
#define PROCESS_EVIDENCE(process) \
    { "rank", count_or_nan((process)->rank) }, { "pid", count_or_nan((process)->pid) }, \
    NODE_EVIDENCE((process)->node_name), { "device", count_or_nan((process)->device) }
// clang-format on

static inline const char *plural(double count)
{
    return count == 1 ? "" : "s";
}

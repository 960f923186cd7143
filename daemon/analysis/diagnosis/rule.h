/*
 * A rule is a function and a row in the table at the end of one of the rules_*.c files.
 *
 * Most stand for a cause in the ledger. They only say what it cost and gather the evidence: whether
 * that is a finding is decided in one place, by the share that it took. The others look for a
 * pattern within the model's work, such as in its kernels, and have a test of their own.
 */
#pragma once

#include "analysis/diagnosis/advice.h"
#include "analysis/diagnosis/stretch.h"

enum severity {
    SEVERITY_INFO,
    SEVERITY_WARNING,
    SEVERITY_CRITICAL
};

enum need {
    NEEDS_REQUESTS = 1,
    NEEDS_STEPS = 2,
};

/* How much of a cause a healthy service has, and so from what share it is a finding. */
enum bar {
    BAR_NONE,     /* the rule has its own test */
    BAR_PAUSE,    /* none; and its cost's `worst_ms` is the longest one, which is felt by itself */
    BAR_FAULT,    /* none */
    BAR_NOISE,    /* a little, on a shared host */
    BAR_OVERHEAD, /* some, in every request */
    BAR_WAIT,     /* much of a short TTFT, whenever requests meet */
};

/* What a rule is put to. One with a bar always gets single phases. */
enum reach {
    REACH_SCOPE,
    REACH_PHASE,
};

/* One rule, put to one replica, whose `steps` and `busy_ns` are then those of the stretch. */
struct evaluation {
    const struct deployment *deployment;
    const struct replica *replica;
    const struct stretch *stretch; /* NULL while the rule only makes its claim */
    double *lost_ns;               /* zeroes, for cost_of_steps() */
    const struct rule *rule;
    struct verdicts *verdicts;
    bool is_claim_even;             /* see struct step */
    bool has_reported, has_verdict; /* the latter: the last report was a finding */
    bool is_out_of_memory;
    int failure; /* to read the session, with `error` */
    struct error *error;
};

#define CHECKED NULL

/* What follows from any cause that slows the whole engine down. */
#define SLOWS_ALL "queue_saturated kv_full token_budget_full pickup_slow"

/* A table ends with a row that has no name. Of two rows with one name, the first to report wins. */
struct rule {
    const char *name;
    /* Returns CHECKED, or why it could not check. */
    const char *(*check)(struct evaluation *evaluation);
    enum need needs;
    const char *metrics;  /* those that it reads, with spaces between */
    const char *explains; /* the rules whose findings can be its effects, likewise */
    const struct remedy *remedies;
    enum bar bar;
    enum reach reach;
    /* The wait or loss that it stands for; or the root cause, whose entry is then what the rule
     * prices. */
    enum cause cause;
    struct {
        const char *sql, *lacks; /* the latter says why it gives no row */
        bool is_hint, needs_collectives;
    } query; /* see rules_operators.c */
};

extern const struct rule scheduler_rules[], step_rules[], host_rules[], cpu_rules[], device_rules[],
    link_rules[], front_rules[], request_rules[], node_rules[], operator_rules[];
extern const struct remedy host_bound_remedies[], slow_rank_remedies[];

/* A piece of evidence: JSON, which is taken, if there is any; or else a number. */
struct evidence {
    const char *name;
    double number;
    json_t *json;
};

#define EVIDENCE(...) ((const struct evidence[]){ __VA_ARGS__, { 0 } })

/* Reports a finding, at most as severe as its cost deserves. Below the rule's bar it does nothing.
 */
void report(struct evaluation *evaluation, enum severity severity, struct cost cost,
            const struct evidence *items, const char *title, ...) PRINTF(5);

/* These add to the finding that was just reported, if it was one. Either `items` or `sentence` may
 * be NULL. */
void report_more(struct evaluation *evaluation, const struct evidence *items, const char *sentence,
                 ...) PRINTF(3);
void report_advice(struct evaluation *evaluation, const char *sentence, ...) PRINTF(2);
/* If there is such advice, leaves the rule's remedies out. */
void report_only_that_advice(struct evaluation *evaluation);

/* Whether that cost reaches the rule's bar: for evidence that takes time to gather. */
bool evaluation_is_large(const struct evaluation *evaluation, const struct cost *cost);

/* Of the stretch's TTFT, as it was. */
static inline double evaluation_ttft_share(const struct evaluation *evaluation,
                                           const struct cost *cost)
{
    return ratio(cost->ttft_ms, evaluation->stretch->entries.ttft_ms);
}

/* The ledger's entry for the rule's cause, which is a wait or CAUSE_PREEMPTED. */
static inline struct cost evaluation_entry(const struct evaluation *evaluation)
{
    return evaluation->stretch->entries.of[evaluation->rule->cause];
}

/* The cost of what the rule has put in `lost_ns`. While it makes its claim, that stays there. */
struct cost evaluation_cost(struct evaluation *evaluation, enum payers payers);

/* Over the requests that arrived in the stretch. */
#define TIMELINES_FOREACH(timeline, evaluation)                                           \
    for (__auto_type timeline##s_ = (evaluation)->replica->timelines; timeline##s_.count; \
         timeline##s_.count = 0)                                                          \
        if (spool_narrow(&timeline##s_, (evaluation)->stretch->first_timeline,            \
                         (evaluation)->stretch->end_timeline))                            \
            SPOOL_FOREACH (timeline, &timeline##s_)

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

/* The check of a wait about which there is no more to say than the ledger does. */
const char *check_wait(struct evaluation *evaluation);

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

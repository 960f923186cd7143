/* What the stacks add to the finding that was just reported. Without stacks, nothing. */
#pragma once

#include "analysis/diagnosis/rule.h"
#include "base/json.h"

/* Fewer samples are no reason to name a function. */
#define NAMED_SAMPLES 5

/* For a sentence: a function as culprit_describe() gives it. */
#define PLACE "%.120s (%.160s:%.0f)"
#define PLACE_OF(function)                                                      \
    json_text_at(function, "qualified_name"), json_text_at(function, "module"), \
        number_at(function, "line")

/* The functions that took the time which the steps lost to the host. */
void report_host_functions(struct evaluation *evaluation);

/* What the steps lost inside a KV connector's calls, and the functions that took it. */
struct cost cost_of_connector(struct evaluation *evaluation);
void report_connector_functions(struct evaluation *evaluation, double lost_ns);

/* Those that took longer in this rank than in its peers, in the steps that it held up. */
void report_rank_functions(struct evaluation *evaluation, const struct engine_process *straggler);

/* Those that an API server spent its time in, from `from_ns` to `to_ns`. */
void report_front_functions(struct evaluation *evaluation, const struct engine_process *front,
                            int64_t from_ns, int64_t to_ns);

/* Says whose it is, after a sentence that ends with that function. */
void report_owner(struct evaluation *evaluation, const json_t *function);

/* {"rank", "pid", "node"} */
json_t *describe_sampled_process(const struct engine_process *process);

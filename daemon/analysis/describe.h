/* Figures as JSON. Each function returns NULL without memory, which fails the json_pack() above. */
#pragma once

#include <jansson.h>

#include "analysis/figures.h"
#include "analysis/throughput.h"

/* Rounded to a nanosecond in a millisecond, which is all that the clocks give. NAN is null. */
json_t *describe_number(double value);
/* An integer, or null for NAN. */
json_t *describe_count(double value);

json_t *describe_distribution(const struct distribution *distribution);
json_t *describe_tally(const struct tally *tally);
json_t *describe_throughput(const struct throughput *throughput);

/* What a summary, an instance and a phase all have. */
json_t *describe_figures(const struct workload *workload, const struct request_figures *requests,
                         const struct throughput *throughput, const struct distribution *itl_ms,
                         const struct batch_figures *batches, struct limits limits);

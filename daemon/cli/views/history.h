/* An answer of GET /history, for people. */
#pragma once

#include <jansson.h>

void history_print(const json_t *history);

/* The figures of several nodes together, from answers that have their bins. NULL without memory. */
json_t *history_sum_nodes(const json_t *nodes);
/* {"nodes": [{"name", "history"}], "total"} */
void history_print_nodes(const json_t *fleet);

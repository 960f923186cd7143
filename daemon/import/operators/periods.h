/* The steps and batches that operators belong to. */
#pragma once

#include "import/operators/loader.h"

/* Once an output's timeline is read: finds its process, and when that worked on which batch. */
void periods_prepare(struct loader *loader);

/* The id of the period that holds this time, or UNKNOWN. */
int64_t periods_at(const periods *list, int64_t time_ns);

/* NULL if there is none with this id. */
const struct period *periods_find(const periods *list, int64_t id);

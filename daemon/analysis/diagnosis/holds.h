/* The settings that limit a batch. */
#pragma once

#include "analysis/diagnosis/deployment.h"

/* One limit, as each engine calls it. A list ends with a row that has no name. */
extern const struct limit_settings {
    const char *name, *flag;
} sequence_limits[], token_budgets[];

struct limit {
    double value;                         /* NAN if the engine stated none */
    const struct limit_settings *setting; /* or NULL */
};

/* The tightest of those that the engine stated. */
struct limit replica_limit(const struct replica *replica, const struct limit_settings *settings);

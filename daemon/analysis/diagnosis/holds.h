/* The settings that limit a batch. */
#pragma once

#include "analysis/diagnosis/deployment.h"
#include "session/charging.h"

/* The tightest of those that the engine stated. */
struct limit replica_limit(const struct replica *replica, const struct limit_settings *settings);

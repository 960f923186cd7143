#pragma once

#include <stdbool.h>

/* Whether starting the driver here would take NPUs from the models. `root` prefixes each path. */
bool driver_would_claim_devices(const char *root);

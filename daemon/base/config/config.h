/* The configuration file: lines of `key = value`, and comments that start with # or ;. */
#pragma once

#include "base/params.h"

extern const struct param config_params[];

/* Checks one setting and adds it to `config`. */
int config_set(json_t *config, const char *key, const char *value, struct error *error);

int config_read(json_t *config, const char *path, bool may_be_absent, struct error *error);

/* The configuration file: lines of `key = value`, and comments that start with # or ;. */
#pragma once

#include "base/params.h"

#define RECORDER_SECONDS_MAX 86400
#define RECORDER_SIZE_MIN (1 << 20)
#define RECORDER_SIZE_MAX (1 << 29)
#define WEBHOOK_URL_MAX 2048

extern const struct param config_params[];

/* Checks one setting and adds it to `config`. */
int config_set(json_t *config, const char *key, const char *value, struct error *error);

int config_read(json_t *config, const char *path, bool may_be_absent, struct error *error);

/* The message names `source`, and never the URL, which may hold a secret. */
int config_check_webhook(const char *url, const char *source, struct error *error);

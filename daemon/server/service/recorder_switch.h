/* Turns the flight recorder on and off and resizes it, for the configuration or for a caller. */
#pragma once

#include "collect/recorder/recorder.h"

struct service;

/*
 * Applies each of the two settings only if it differs from `before`, so that a reload for another
 * reason leaves alone what a caller chose.
 */
int recorder_switch_configure(struct service *service, const struct recorder_settings *before,
                              const struct recorder_settings *configured, struct error *error);

/* `params` is of recorder_params. */
int recorder_switch_set(struct service *service, const json_t *params, struct error *error);

/* The recorder, its triggers and their webhook. */
json_t *recorder_switch_describe(const struct service *service);

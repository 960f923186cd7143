/* The NPUs, read through child processes that are replaced when the driver hangs or crashes. */
#pragma once

#include "sampling/sampler.h"

struct driver;

/* `sink` must outlive it. `dcmi` is as for sampler_new(). */
int driver_new(struct driver **ret, sd_event *event, const char *dcmi,
               const struct sampler_paths *paths, const struct sampler_sink *sink,
               struct error *error);
void driver_free(struct driver *driver);
DEFINE_AUTO(driver)

/* Asks for a reading of each device, and keeps the deadlines: call it at least once a second. */
void driver_tick(struct driver *driver);

/* Makes the next tick read every metric, and retry at once whatever has failed. */
void driver_refresh(struct driver *driver);

/* As their namesakes in sampler.h. */
const struct device *driver_devices(const struct driver *driver, size_t *ret_count);
const struct npu *driver_npus(const struct driver *driver, size_t *ret_count);
int driver_device_of(const struct driver *driver, pid_t pid);
const char *driver_version(const struct driver *driver);
const char *driver_problem(const struct driver *driver);
json_t *driver_describe_devices(const struct driver *driver);
json_t *driver_describe(const struct driver *driver);

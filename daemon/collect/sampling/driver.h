/* The NPUs, read through child processes that are replaced when the driver hangs or crashes. */
#pragma once

#include "collect/sampling/inventory.h"
#include "collect/sampling/reader.h"
#include "collect/sampling/sampler.h"

struct driver;

/* `inventory` and `sink` must outlive it. `dcmi` is as for sampler_new(). */
int driver_new(struct driver **ret, sd_event *event, const char *dcmi,
               const struct sampler_paths *paths, struct inventory *inventory,
               const struct sampler_sink *sink, struct error *error);
void driver_free(struct driver *driver);
DEFINE_AUTO(driver)

/* How its processes are run. Empty if sampling is off, when there is no device. */
const struct reader_setup *driver_setup(const struct driver *driver);

/* Asks for a reading of each device, and keeps the deadlines: call it at least once a second. */
void driver_tick(struct driver *driver);

/* Makes the next tick read every metric, and retry at once whatever has failed. */
void driver_refresh(struct driver *driver);

/* Samples the NPUs, the host and the agents' processes, without ever making the event loop wait. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <systemd/sd-event.h>

#include "base/error.h"

#define SAMPLER_IDLE_HZ 1
#define SAMPLER_MAX_HZ 50

struct sample {
    int64_t time_ns;    /* CLOCK_MONOTONIC */
    const char *metric; /* static: one metric always has the same pointer */
    int device;         /* the physical id, or -1 */
    pid_t pid;          /* or 0 */
    double value;
};

struct device {
    int id;         /* physical */
    int card, chip; /* -1 where the driver has no cards */
    char model[96];
    unsigned rated_mhz; /* 0 if unknown */
    bool is_simulated;
};

/* Called on the event loop. */
struct sampler_sink {
    void (*on_samples)(void *context, const struct sample *samples, size_t count);
    /* The devices, the processes on them, or sampler_problem() changed. */
    void (*on_change)(void *context);
    void *context;
    /* Whether an operator profiler is known to run on that device. May be NULL. */
    bool (*is_profiled)(void *context, int device);
};

struct sampler_paths {
    const char *programs; /* the folder of npuprof-sampler and libdcmi-sim.so */
    const char *root;     /* put before /proc, /sys and /dev */
};

struct links;
struct npu;
struct sampler;

/*
 * `dcmi` is a library's path, "sim", "none", or NULL for the driver's usual paths. SIGCHLD must be
 * blocked. The sink is not called before the event loop runs.
 */
int sampler_new(struct sampler **ret, sd_event *event, const char *dcmi,
                const struct sampler_sink *sink, struct error *error);
/* The same, with other paths than the installation's and the host's. */
int sampler_new_at(struct sampler **ret, sd_event *event, const char *dcmi,
                   const struct sampler_paths *paths, const struct sampler_sink *sink,
                   struct error *error);
void sampler_free(struct sampler *sampler);
DEFINE_AUTO(sampler)

/* Takes a sample at once, and then at this rate. */
void sampler_set_rate(struct sampler *sampler, unsigned hz);

/* Counted: a process is sampled until each watch has had its unwatch. */
void sampler_watch(struct sampler *sampler, pid_t pid);
void sampler_unwatch(struct sampler *sampler, pid_t pid);

/* They are read only on demand: see links.h. */
struct links *sampler_links(const struct sampler *sampler);

/* Valid until the event loop next runs. */
const struct device *sampler_devices(const struct sampler *sampler, size_t *ret_count);
/* The same, with their latest readings: see npu.h. */
const struct npu *sampler_npus(const struct sampler *sampler, size_t *ret_count);
/* The physical id of the device on which this process holds the most memory, or -1. */
int sampler_device_of(const struct sampler *sampler, pid_t pid);
/* NULL if unknown. */
const char *sampler_driver_version(const struct sampler *sampler);
/* Why device samples are missing at present, with the remedy; or NULL. */
const char *sampler_problem(const struct sampler *sampler);

/* The "devices" array of GET /devices, and the "driver" object of GET /status. */
json_t *sampler_describe_devices(const struct sampler *sampler);
json_t *sampler_describe_driver(const struct sampler *sampler);

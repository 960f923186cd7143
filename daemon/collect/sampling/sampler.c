#include "collect/sampling/sampler.h"

#include <limits.h>

#include "base/loop.h"
#include "base/program.h"
#include "collect/sampling/driver.h"
#include "collect/sampling/host.h"
#include "collect/sampling/links.h"
#include "proto/clock.h"

#define TICK_ACCURACY_US 1000

struct sampler {
    struct sampler_sink sink;
    struct inventory inventory;
    struct driver *driver;
    struct links *links;
    struct host *host;
    sd_event_source *tick;
    unsigned hz;
    bool is_new_rate;
};

static uint64_t monotonic_us(void)
{
    return monotonic_ns() / NS_PER_US;
}

static void schedule_tick(struct sampler *sampler, uint64_t time_us)
{
    sd_event_source_set_time(sampler->tick, time_us);
    sd_event_source_set_enabled(sampler->tick, SD_EVENT_ONESHOT);
}

static int on_tick(UNUSED sd_event_source *source, uint64_t due_us, void *context)
{
    struct sampler *sampler = context;
    uint64_t period_us = NS_PER_S / NS_PER_US / sampler->hz;
    uint64_t missed = (monotonic_us() - due_us) / period_us;
    bool is_new_rate = sampler->is_new_rate;

    /* Before the sink runs, since it may set the rate. */
    sampler->is_new_rate = false;
    schedule_tick(sampler, due_us + (missed + 1) * period_us);

    if (is_new_rate)
        driver_refresh(sampler->driver);
    host_tick(sampler->host, sampler->hz > SAMPLER_IDLE_HZ, is_new_rate);
    driver_tick(sampler->driver);
    links_tick(sampler->links);
    return 0;
}

void sampler_free(struct sampler *sampler)
{
    if (!sampler)
        return;
    sd_event_source_disable_unref(sampler->tick);
    host_free(sampler->host);
    links_free(sampler->links);
    driver_free(sampler->driver);
    inventory_clear(&sampler->inventory);
    free(sampler);
}

int sampler_new_at(struct sampler **ret, sd_event *event, const char *dcmi,
                   const struct sampler_paths *paths, const struct sampler_sink *sink,
                   struct error *error)
{
    AUTO(sampler) sampler = calloc(1, sizeof(*sampler));
    if (!sampler)
        return error_no_memory(error);
    sampler->sink = *sink;
    sampler->hz = SAMPLER_IDLE_HZ;

    int r =
        driver_new(&sampler->driver, event, dcmi, paths, &sampler->inventory, &sampler->sink, error)
            ?: host_new(&sampler->host, event, paths->root, &sampler->sink, error);
    if (r < 0)
        return r;
    sampler->links = links_new(driver_setup(sampler->driver), &sampler->inventory, &sampler->sink);
    if (!sampler->links)
        return error_no_memory(error);
    r = sd_event_add_time(event, &sampler->tick, CLOCK_MONOTONIC, monotonic_us(), TICK_ACCURACY_US,
                          on_tick, sampler);
    if (r < 0)
        return loop_refused(r, error);
    *ret = TAKE(sampler);
    return 0;
}

int sampler_new(struct sampler **ret, sd_event *event, const char *dcmi,
                const struct sampler_sink *sink, struct error *error)
{
    char programs[PATH_MAX];
    int r = program_private_folder(programs, error);

    if (r < 0)
        return r;
    return sampler_new_at(ret, event, dcmi, &(struct sampler_paths){ programs, "" }, sink, error);
}

void sampler_set_rate(struct sampler *sampler, unsigned hz)
{
    sampler->hz = hz < SAMPLER_IDLE_HZ  ? SAMPLER_IDLE_HZ
                  : hz > SAMPLER_MAX_HZ ? SAMPLER_MAX_HZ
                                        : hz;
    sampler->is_new_rate = true;
    schedule_tick(sampler, monotonic_us());
}

void sampler_watch(struct sampler *sampler, pid_t pid)
{
    host_watch(sampler->host, pid);
}

void sampler_unwatch(struct sampler *sampler, pid_t pid)
{
    host_unwatch(sampler->host, pid);
}

struct links *sampler_links(const struct sampler *sampler)
{
    return sampler->links;
}

const struct device *sampler_devices(const struct sampler *sampler, size_t *ret_count)
{
    *ret_count = sampler->inventory.devices.count;
    return sampler->inventory.devices.items;
}

const struct npu *sampler_npus(const struct sampler *sampler, size_t *ret_count)
{
    *ret_count = sampler->inventory.npus.count;
    return sampler->inventory.npus.items;
}

int sampler_device_of(const struct sampler *sampler, pid_t pid)
{
    return inventory_device_of(&sampler->inventory, pid);
}

const char *sampler_driver_version(const struct sampler *sampler)
{
    return sampler->inventory.version[0] ? sampler->inventory.version : NULL;
}

const char *sampler_problem(const struct sampler *sampler)
{
    return sampler->inventory.problem[0] ? sampler->inventory.problem : NULL;
}

json_t *sampler_describe_devices(const struct sampler *sampler)
{
    return inventory_describe_devices(&sampler->inventory);
}

json_t *sampler_describe_driver(const struct sampler *sampler)
{
    return inventory_describe_driver(&sampler->inventory);
}

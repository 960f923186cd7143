#include "collect/capture/host_facts.h"

#include <sys/utsname.h>

#include "base/text.h"

static void post_fact(struct scribe *scribe, const char *key, const char *value)
{
    AUTO_FREE char *repaired = value ? text_copy(value, strlen(value)) : NULL;

    if (repaired)
        scribe_post(scribe, &(struct parcel){ PARCEL_HOST_FACT, .text = key, .detail = repaired });
}

void host_facts_post(struct scribe *scribe)
{
    struct utsname system;
    char cpus[24];

    if (uname(&system) == 0) {
        post_fact(scribe, "hostname", system.nodename);
        post_fact(scribe, "kernel", system.release);
        post_fact(scribe, "architecture", system.machine);
    }
    snprintf(cpus, sizeof(cpus), "%ld", sysconf(_SC_NPROCESSORS_ONLN));
    post_fact(scribe, "cpus", cpus);
}

void host_facts_post_devices(struct scribe *scribe, const struct sampler *sampler)
{
    size_t count;
    const struct device *devices = sampler_devices(sampler, &count);
    const char *problem = sampler_problem(sampler);

    for (size_t i = 0; i < count; i++)
        scribe_post(scribe, &(struct parcel){ PARCEL_DEVICE, .data = &devices[i],
                                              .size = sizeof(*devices) });
    post_fact(scribe, "driver_version", sampler_driver_version(sampler));
    if (problem)
        scribe_post(scribe,
                    &(struct parcel){ PARCEL_WARNING, .text = "driver", .detail = problem });
}

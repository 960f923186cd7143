#include "collect/capture/host_facts.h"

#include <sys/utsname.h>

#include "base/text.h"
#include "collect/capture/capture.h"

static void post_fact(struct consumer *consumer, const char *key, const char *value)
{
    AUTO_FREE char *repaired = value ? text_copy(value, strlen(value)) : NULL;

    if (repaired)
        consumer_enqueue(consumer,
                         &(struct packet){ PACKET_HOST_FACT, .text = key, .detail = repaired });
}

static void post_peak(struct consumer *consumer, const char *key, double value)
{
    char text[24];

    snprintf(text, sizeof(text), "%g", value);
    post_fact(consumer, key, value > 0 ? text : NULL);
}

void host_facts_post(struct consumer *consumer, const struct capture_limits *limits)
{
    struct utsname system;
    char cpus[24];

    if (uname(&system) == 0) {
        post_fact(consumer, "hostname", system.nodename);
        post_fact(consumer, "kernel", system.release);
        post_fact(consumer, "architecture", system.machine);
    }
    snprintf(cpus, sizeof(cpus), "%ld", sysconf(_SC_NPROCESSORS_ONLN));
    post_fact(consumer, "cpus", cpus);
    post_peak(consumer, "peak_tflops", limits->peak_tflops);
    post_peak(consumer, "peak_gb_per_s", limits->peak_gb_per_s);
}

void host_facts_post_devices(struct consumer *consumer, const struct sampler *sampler)
{
    size_t count;
    const struct device *devices = sampler_devices(sampler, &count);
    const char *problem = sampler_problem(sampler);

    for (size_t i = 0; i < count; i++)
        consumer_enqueue(consumer, &(struct packet){ PACKET_DEVICE, .data = &devices[i],
                                                     .size = sizeof(*devices) });
    post_fact(consumer, "driver_version", sampler_driver_version(sampler));
    if (problem)
        consumer_enqueue(consumer,
                         &(struct packet){ PACKET_WARNING, .text = "driver", .detail = problem });
}

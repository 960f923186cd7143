/* CANN's two readers of an event, at no cost: each has happened, a microsecond after the last. */
#include <stdint.h>

#include "proto/clock.h"

int aclrtQueryEventStatus(void *event, int *is_complete);
int aclrtEventGetTimestamp(void *event, uint64_t *time_us);
void wait_until(int64_t time_ns);

int aclrtQueryEventStatus(__attribute__((unused)) void *event, int *is_complete)
{
    *is_complete = 1;
    return 0;
}

int aclrtEventGetTimestamp(__attribute__((unused)) void *event, uint64_t *time_us)
{
    static uint64_t last_us;

    *time_us = ++last_us;
    return 0;
}

/* A wait for the device. It spins, or a virtual machine's host would give the core to another. */
void wait_until(int64_t time_ns)
{
    while (monotonic_ns() < time_ns)
        continue;
}

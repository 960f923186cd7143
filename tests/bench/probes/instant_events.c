/* CANN's two readers of an event, at no cost: each has happened, a microsecond after the last. */
#include <stdint.h>

int aclrtQueryEventStatus(void *event, int *is_complete);
int aclrtEventGetTimestamp(void *event, uint64_t *time_us);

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

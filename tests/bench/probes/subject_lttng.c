/* A span as LTTng-UST has it: two events. */
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "lttng_events.h"
#include "subject.h"

void subject_open(void)
{
}

void subject_repeat(long count)
{
    while (count--) {
        lttng_ust_tracepoint(bench, begin, 1);
        lttng_ust_tracepoint(bench, end);
    }
}

/* Where the client's mean latency went: before the engine, in it, and after it. */
#pragma once

#include <jansson.h>

#include "analysis/reconcile/figures.h"

/* The same requests as two sides saw them. `requests` is empty where the client lists none. */
struct side {
    struct figures figures;
    timed_requests requests;
};

/* The latency whose gap is the time outside the engine. Without a stream, there is only one. */
static inline enum timing breakdown_first_reply(const struct figures *client)
{
    return isnan(client->ms[TIMING_TTFT].mean) ? TIMING_E2E : TIMING_TTFT;
}

/* `origin_ns` is the wall-clock time from which the server's times count. */
json_t *breakdown_describe(const struct side *client, const struct side *server, int64_t origin_ns);

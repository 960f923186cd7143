/*
 * The client's TTFT less the server's is the time spent outside the engine. To split it into the
 * way there and the way back takes the offset between the two clocks. Causality bounds that, as
 * in NTP: no request arrives before it is sent, and no token is received before it is made. That
 * holds for the k-th earliest of each too, so the requests need not be paired.
 */
#include "analysis/reconcile/breakdown.h"

#include "analysis/reconcile/match.h"
#include "base/json.h"
#include "proto/clock.h"

/* A session's wall-clock anchor and Python's floats are this good. */
#define CLOCK_SLACK_S 50e-6

struct estimate {
    double value, least, most; /* `value` is NAN if only the bounds are known */
};

/* Of the server's clock less the client's. */
struct offset {
    double least_s, most_s;
    double mean_lag_s; /* from send to arrival, with the offset in it */
};

static bool bound_offset(const struct side *client, const struct side *server, struct offset *ret)
{
    enum timing reply = breakdown_first_reply(&client->figures);
    AUTO_FREE double *sent = sorted_times_s(&client->requests, TIMING_NONE);
    AUTO_FREE double *arrived = sorted_times_s(&server->requests, TIMING_NONE);
    AUTO_FREE double *made = sorted_times_s(&server->requests, reply);
    AUTO_FREE double *received = sorted_times_s(&client->requests, reply);
    size_t count = server->requests.count;
    double extra_lag_s = 0;

    if (count == 0 || client->requests.count != count || !sent || !arrived || !made || !received)
        return false;
    *ret = (struct offset){ -INFINITY, INFINITY };
    for (size_t i = 0; i < count; i++) {
        ret->least_s = fmax(ret->least_s, made[i] - received[i]);
        ret->most_s = fmin(ret->most_s, arrived[i] - sent[i]);
        extra_lag_s += (arrived[i] - arrived[0]) - (sent[i] - sent[0]); /* small numbers add well */
    }
    ret->mean_lag_s = arrived[0] - sent[0] + extra_lag_s / (double)count;
    return ret->least_s <= ret->most_s + CLOCK_SLACK_S;
}

/* A tester uses the wall clock or the monotonic one. If either fits the bounds, it is ours too. */
static double shared_offset_s(const struct offset *offset, int64_t origin_ns)
{
    double wall_s = -(double)origin_ns / NS_PER_S;
    double boot_s = (double)(clock_ns(CLOCK_REALTIME) - monotonic_ns()) / NS_PER_S;
    double candidates[] = { wall_s, wall_s + boot_s };

    for (size_t i = 0; i < LENGTH(candidates); i++)
        if (candidates[i] >= offset->least_s - CLOCK_SLACK_S &&
            candidates[i] <= offset->most_s + CLOCK_SLACK_S)
            return fmin(fmax(candidates[i], offset->least_s), offset->most_s);
    return NAN;
}

static double outside_ms(const struct side *client, const struct side *server, enum timing latency)
{
    return client->figures.ms[latency].mean - server->figures.ms[latency].mean;
}

static struct estimate estimate_before(const struct side *client, const struct side *server,
                                       int64_t origin_ns)
{
    double outside = outside_ms(client, server, breakdown_first_reply(&client->figures));
    struct offset offset;

    if (!(outside >= 0))
        return (struct estimate){ NAN, NAN, NAN };
    if (!bound_offset(client, server, &offset))
        return (struct estimate){ NAN, 0, outside };
    return (struct estimate){
        1e3 * (offset.mean_lag_s - shared_offset_s(&offset, origin_ns)),
        1e3 * (offset.mean_lag_s - offset.most_s),
        1e3 * (offset.mean_lag_s - fmin(offset.least_s, offset.most_s)),
    };
}

static double zero_if_unknown(double ms)
{
    return isnan(ms) ? 0 : ms;
}

/* Over all the requests, so that the three add up even where only some engines tell them apart. */
static double mean_wait_ms(const timed_requests *requests, enum wait wait)
{
    double sum = NAN;

    VECTOR_FOREACH (request, requests)
        if (!isnan(request->wait_ms[wait]))
            sum = zero_if_unknown(sum) + request->wait_ms[wait];
        else if (wait == WAIT_QUEUE)
            return NAN; /* no later part holds its time */
    return sum / (double)requests->count;
}

static json_t *describe_estimate(struct estimate estimate)
{
    return json_pack("{s:o, s:o, s:o}", "mean", json_number_or_null(estimate.value), "at_least",
                     json_number_or_null(estimate.least), "at_most",
                     json_number_or_null(estimate.most));
}

json_t *breakdown_describe(const struct side *client, const struct side *server, int64_t origin_ns)
{
    const struct latency_figures *engine = server->figures.ms;
    double outside = outside_ms(client, server, breakdown_first_reply(&client->figures));
    double frontend_ms = mean_wait_ms(&server->requests, WAIT_FRONTEND);
    double pickup_ms = mean_wait_ms(&server->requests, WAIT_PICKUP);
    double queue_ms = mean_wait_ms(&server->requests, WAIT_QUEUE);
    double waits_ms = zero_if_unknown(frontend_ms) + zero_if_unknown(pickup_ms) + queue_ms;
    struct estimate before = estimate_before(client, server, origin_ns);
    struct estimate after = { outside - before.value, outside - before.most,
                              outside - before.least };

    const struct {
        const char *name;
        double ms;
    } parts[] = {
        { "client_ttft_ms", client->figures.ms[TIMING_TTFT].mean },
        { "outside_engine_ms", outside },
        { "frontend_ms", frontend_ms },
        { "pickup_ms", pickup_ms },
        { "queue_ms", queue_ms },
        { "prefill_ms", engine[TIMING_TTFT].mean - waits_ms },
        { "decode_ms", engine[TIMING_E2E].mean - engine[TIMING_TTFT].mean },
        { "stream_lag_ms",
          outside_ms(client, server, TIMING_E2E) - outside_ms(client, server, TIMING_TTFT) },
        { "client_e2e_ms", client->figures.ms[TIMING_E2E].mean },
    };
    json_t *breakdown = json_pack("{s:I, s:o, s:o}", "requests", (json_int_t)server->requests.count,
                                  "before_engine_ms", describe_estimate(before), "after_engine_ms",
                                  describe_estimate(after));

    for (size_t i = 0; i < LENGTH(parts); i++)
        json_object_set_new(breakdown, parts[i].name, json_number_or_null(parts[i].ms));
    return breakdown;
}

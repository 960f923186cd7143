/* The client. The same seed gives the same requests at the same moments. */
#include <math.h>
#include <npuprof.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine.h"

static uint32_t around(uint32_t mean)
{
    return (uint32_t)ceil(mean * (0.5 + drand48()));
}

/* In a closed loop, the requests that no client has sent yet. */
static struct request *unsent, *end;

struct request *load_generate(const struct settings *settings)
{
    struct request *requests = allocate(settings->requests, sizeof(*requests));
    const struct faults *faults = &settings->faults;
    uint64_t time_ns = clock_now();

    srand48(settings->seed);
    for (uint32_t i = 0; i < settings->requests; i++) {
        snprintf(requests[i].id, ID_SIZE, "req-%u", settings->replica * 1000000 + i);
        requests[i].input_tokens = around(settings->input_tokens);
        requests[i].output_tokens = around(settings->output_tokens);
        requests[i].sent_ns = settings->clients && i >= settings->clients ? UINT64_MAX : time_ns;
        if (faults->long_every && i % faults->long_every == faults->long_every - 1)
            requests[i].input_tokens = faults->long_tokens;
        if (100 * (uint64_t)(settings->requests - i) >
            (uint64_t)faults->cache_lost_pct * settings->requests)
            requests[i].cached_tokens = requests[i].input_tokens * settings->cached_pct / 100;

        double gap = -log(1 - drand48()); /* a Poisson process */
        if (settings->rate && !settings->clients)
            time_ns += (uint64_t)(gap * NS_PER_S / settings->rate);
    }
    end = requests + settings->requests;
    unsent = settings->clients && settings->clients < settings->requests
                 ? requests + settings->clients
                 : end;
    return requests;
}

void load_receive_tokens(const struct settings *settings, struct request *request, uint32_t count,
                         uint64_t time_ns)
{
    request->last_token_ns = time_ns;
    if (request->received_tokens == 0)
        request->first_token_ns = request->last_token_ns;
    request->received_tokens += count;
    if (request->received_tokens == request->output_tokens && unsent < end)
        unsent++->sent_ns = request->last_token_ns + NS_PER_MS * settings->think_ms;
}

static double input_tokens(const struct request *request)
{
    return request->input_tokens;
}

static double output_tokens(const struct request *request)
{
    return request->received_tokens;
}

static double preemptions(const struct request *request)
{
    return request->preemptions;
}

static double start_s(const struct request *request)
{
    return (double)request->sent_ns / NS_PER_S;
}

static double ttft_s(const struct request *request)
{
    return (double)(request->first_token_ns - request->sent_ns) / NS_PER_S;
}

static double latency_s(const struct request *request)
{
    return (double)(request->last_token_ns - request->sent_ns) / NS_PER_S;
}

typedef double figure(const struct request *request);

static double sum(const struct request *requests, uint32_t count, figure *of)
{
    double total = 0;

    for (uint32_t i = 0; i < count; i++)
        total += of(&requests[i]);
    return total;
}

static void print_list(const char *name, const struct request *requests, uint32_t count, figure *of)
{
    printf(",\n \"%s\": [", name);
    for (uint32_t i = 0; i < count; i++)
        printf("%s%.15g", i ? ", " : "", of(&requests[i]));
    printf("]");
}

void load_report(const struct settings *settings, const struct request *requests)
{
    uint32_t count = settings->requests;
    double end_s = 0;

    for (uint32_t i = 0; i < count; i++)
        end_s = fmax(end_s, start_s(&requests[i]) + latency_s(&requests[i]));

    printf("{\"completed\": %u, \"failed\": 0, \"duration\": %.6f, \"preemptions\": %.0f,\n"
           " \"total_input_tokens\": %.0f, \"total_output_tokens\": %.0f",
           count, end_s - start_s(requests), sum(requests, count, preemptions),
           sum(requests, count, input_tokens), sum(requests, count, output_tokens));
    print_list("input_lens", requests, count, input_tokens);
    print_list("output_lens", requests, count, output_tokens);
    print_list("start_times", requests, count, start_s);
    print_list("ttfts", requests, count, ttft_s);
    print_list("latencies", requests, count, latency_s);
    if (settings->launch_us)
        device_report();
    printf("}\n");
}

#include "service.h"

#include <math.h>
#include <sys/param.h>

#include "../unit/random.h"
#include "collect/sampling/metrics.h"

#define SEGMENT_SIZE (1 << 20)
#define TOKEN_BUDGET 2048
#define HEARTBEAT_NS (250 * NS_PER_MS)

double service_uniform(struct service *service, double low, double high)
{
    return low + (high - low) * ((double)(random_next(&service->random) >> 11) + 0.5) * 0x1p-53;
}

static double normal(struct service *service)
{
    double radius = sqrt(-2 * log(service_uniform(service, 0, 1)));

    return radius * cos(service_uniform(service, 0, 2 * M_PI));
}

static bool happens(struct service *service, double chance)
{
    return service_uniform(service, 0, 1) < chance;
}

static void *append(struct service *service, const void *data, size_t size)
{
    void *place = memcpy(service->segment->bytes + service->segment->size, data, size);

    service->segment->size += size;
    return place;
}

/* `record` was the last to be appended, but for its lists. */
static void seal(struct service *service, struct record *record, enum record_kind kind,
                 uint32_t argument)
{
    struct segment *segment = service->segment;

    segment->size = record_pad(segment->size, RECORD_ALIGN);
    *record = record_header(kind, segment->bytes + segment->size - (char *)record, argument);
    ((struct record_stamp *)(record + 1))->time = service->now_ns;
}

static void report(struct service *service, const struct request *request, enum request_event event)
{
    uint16_t reason_size = event == REQUEST_FINISHED ? 4 : 0;
    struct record_request update = { .input_tokens = request->prompt,
                                     .output_tokens = RECORD_UNKNOWN,
                                     .cached_tokens = RECORD_UNKNOWN,
                                     .id_size = sizeof(request->id),
                                     .reason_size = reason_size };
    struct record *record = append(service, &update, sizeof(update));

    append(service, &request->id, sizeof(request->id));
    append(service, "stop", reason_size);
    seal(service, record, RECORD_REQUEST, event);
}

static void drain(struct service *service)
{
    if (service->segment->size)
        tracker_add_segment(&service->process, "model", service->segment, service->now_ns);
    service->segment->size = 0;
}

/* From 0 at four in the morning to 1 at four in the afternoon. */
static double daytime(const struct service *service)
{
    return (1 - cos(2 * M_PI * ((double)service->now_ns / DAY_NS - 4.0 / 24))) / 2;
}

static void draw_arrival(struct service *service)
{
    bool is_weekend = (service->now_ns - START_NS) / DAY_NS % 7 >= 5;
    double per_s = service->mix.peak_per_s * (0.07 + 0.93 * pow(daytime(service), 1.5)) *
                   (is_weekend ? 0.5 : 1) * exp(service->mood);

    service->arrival_ns =
        service->now_ns - (int64_t)(log(service_uniform(service, 0, 1)) * NS_PER_S /
                                    (per_s + service->faults.surge_per_s));
}

/* One client in 300 sends several requests at once. Prompts are longer by day. */
static void arrive(struct service *service)
{
    int count = happens(service, 1.0 / 300) ? (int)service_uniform(service, 4, 16) : 1;

    for (; count > 0 && service->queue_tail - service->queue_head < QUEUE_MAX / 2; count--) {
        double prompt = service->mix.prompt_median * (0.7 + 0.6 * daytime(service)) *
                        exp(service->mix.prompt_spread * normal(service));
        struct request *request = &service->queue[service->queue_tail++ % QUEUE_MAX];

        *request = (struct request){
            .id = ++service->requests,
            .ready_ns = service->now_ns + 5 * NS_PER_MS + service->faults.front_ns,
            .prompt = (uint32_t)MIN(prompt + 1, service->mix.prompt_max),
            .output = (uint32_t)MIN(2 + 130 * exp(0.8 * normal(service)), 2000),
        };
        report(service, request, REQUEST_ARRIVED);
    }
    draw_arrival(service);
}

/* What the flight recorder does four times a second. The walks forget in ten minutes. */
static void beat(struct service *service)
{
    const struct faults *faults = &service->faults;
    const struct sample samples[] = {
        { .metric = metrics[METRIC_THROTTLE].name,
          .time_ns = service->now_ns,
          .value = 4 * faults->is_throttled },
        { .metric = metrics[METRIC_HEALTH].name,
          .time_ns = service->now_ns,
          .value = 2 * faults->is_sick },
    };

    drain(service);
    tracker_look_for_trouble(&service->tracker, service->now_ns);
    watch_samples(&service->tracker.watch, samples, LENGTH(samples));
    service->heartbeat_ns += HEARTBEAT_NS;
    if (service->heartbeat_ns % (10 * NS_PER_S))
        return;
    service->mood += -service->mood / 60 + 0.10 * sqrt(2.0 / 60) * normal(service);
    service->drift += -service->drift / 60 + 0.03 * sqrt(2.0 / 60) * normal(service);
}

static void pass(struct service *service, int64_t ns)
{
    int64_t end_ns = service->now_ns + ns;

    while ((service->now_ns = MIN(service->arrival_ns, service->heartbeat_ns)) <= end_ns)
        (service->now_ns == service->heartbeat_ns ? beat : arrive)(service);
    service->now_ns = end_ns;
}

static void admit(struct service *service)
{
    size_t room = service->faults.max_running ?: RUNNING_MAX;

    while (service->running_count > room) {
        struct request *victim = &service->running[--service->running_count];

        report(service, victim, REQUEST_PREEMPTED);
        service->queue[--service->queue_head % QUEUE_MAX] = *victim;
    }
    while (service->running_count < room && service->queue_head != service->queue_tail &&
           service->queue[service->queue_head % QUEUE_MAX].ready_ns <= service->now_ns) {
        service->running[service->running_count] =
            service->queue[service->queue_head++ % QUEUE_MAX];
        report(service, &service->running[service->running_count++], REQUEST_SCHEDULED);
    }
}

/* With chunked prefill. Returns how long the step takes with nothing wrong. */
static double begin_batch(struct service *service)
{
    struct record_batch batch = { .handle = ++service->steps, .kv_usage = -1 };
    struct record *record = append(service, &batch, sizeof(batch));
    uint32_t budget = TOKEN_BUDGET, members = 0;
    double ns = 50e6;

    for (size_t i = 0; i < service->running_count; i++) {
        struct request *request = &service->running[i];
        uint32_t left = request->prompt - request->computed, tokens = left ? MIN(left, budget) : 1;

        if (!tokens)
            continue;
        request->computed += left ? tokens : 0;
        budget -= left ? tokens : 0;

        struct record_member member = { tokens, request->computed + request->generated, left > 0,
                                        sizeof(request->id) };
        append(service, &member, sizeof(member));
        append(service, &request->id, sizeof(request->id));
        members++;
        ns += left ? tokens * (90e3 + 2.0 * request->computed)
                   : 250e3 + 150.0 * member.sequence_length;
    }
    seal(service, record, RECORD_BATCH, members);
    return ns;
}

static void deliver(struct service *service)
{
    struct record *record =
        append(service, &(struct record_tokens){ 0 }, sizeof(struct record_tokens));
    uint32_t outputs = 0;

    for (size_t i = 0; i < service->running_count; i++) {
        struct request *request = &service->running[i];

        if (request->computed < request->prompt)
            continue;
        request->undelivered++;
        if (++request->generated < request->output &&
            service->now_ns - request->delivered_ns < service->faults.delivery_ns)
            continue;
        append(service, &(struct record_output){ request->undelivered, sizeof(request->id) },
               sizeof(struct record_output));
        append(service, &request->id, sizeof(request->id));
        request->undelivered = 0;
        request->delivered_ns = service->now_ns;
        outputs++;
    }
    seal(service, record, RECORD_TOKENS, outputs);
}

static void end_batch(struct service *service)
{
    struct record_batch_end end = { .handle = service->steps };
    size_t kept = 0;

    seal(service, append(service, &end, sizeof(end)), RECORD_BATCH_END, RECORD_UNKNOWN);
    deliver(service);
    for (size_t i = 0; i < service->running_count; i++)
        if (service->running[i].generated == service->running[i].output)
            report(service, &service->running[i], REQUEST_FINISHED);
        else
            service->running[kept++] = service->running[i];
    service->running_count = kept;
}

void service_run(struct service *service)
{
    admit(service);
    if (!service->running_count) {
        pass(service, 10 * NS_PER_MS);
        return;
    }

    double ns = begin_batch(service) * exp(service->drift + 0.05 * normal(service));
    if (happens(service, 1.0 / 500)) /* a short collection of garbage */
        ns += service_uniform(service, 5e6, 40e6);
    pass(service, (int64_t)(ns * (1 + service->faults.slowness)) + service->faults.pause_ns);
    service->faults.pause_ns = 0;
    end_batch(service);
}

void service_crash(struct service *service, int64_t down_ns)
{
    drain(service);
    tracker_note_departure(&service->process, service->now_ns);
    tracker_remove(&service->process);
    service->running_count = 0;
    service->queue_head = service->queue_tail;
    service->arrival_ns = service->now_ns + down_ns;
    pass(service, down_ns);
}

struct service *service_new(uint64_t seed)
{
    struct service *service = calloc(1, sizeof(*service));

    if (!service || !(service->segment = calloc(1, sizeof(struct segment) + SEGMENT_SIZE)))
        abort();
    service->random = seed;
    service->mix = seed % 2 ? (__typeof__(service->mix)){ 2.5, 400, 0.9, 8000 }
                            : (__typeof__(service->mix)){ 1.2, 1200, 1.1, 32000 };
    service->now_ns = service->heartbeat_ns = START_NS;
    service->process = (struct tracked_process){ &service->tracker, 1, .label = "the model" };
    draw_arrival(service);
    return service;
}

void service_free(struct service *service)
{
    service->tracker.watch.limits = NULL;
    tracker_remove(&service->process);
    free(service->segment);
    free(service);
}

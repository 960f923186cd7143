/*
 * Each kind of link of each device has its own turn. One whose call is slow, fails or hangs waits
 * longer for its next, so that it takes little of the process's time from the others. The counts
 * are cumulative and their meters are here, so a late turn or a new process loses nothing.
 */
#include "collect/sampling/links.h"

#include <sys/param.h>

#include "base/log.h"
#include "proto/clock.h"

#define PATIENCE_NS (5 * NS_PER_S)
#define SCRAPE_LASTS_NS (150 * NS_PER_S) /* Prometheus advises scrapes at most 2 min apart */
#define START_DELAY_NS (150 * NS_PER_MS) /* leaves the CPUs to a capture's start */
#define OVERDUE_NS (3 * NS_PER_S)
#define SLOW_CALL_NS (20 * NS_PER_MS)
#define REST_PER_CALL 10 /* after a slow call, in units of its time */
#define REST_MIN_NS (2 * NS_PER_S)
#define REST_AFTER_HANG_NS (30 * NS_PER_S)
#define REST_MAX_NS (300 * NS_PER_S)

/* The periods are a little short, or a tick that came early would skip a turn. */
static const struct {
    const char *name;
    int64_t period_ns;
} kinds[LINK_KIND_COUNT] = {
    [LINK_HCCS] = { "HCCS", 80 * NS_PER_MS }, /* often, to see when the cache is renewed */
    [LINK_ROCE] = { "RoCE", 950 * NS_PER_MS },
    [LINK_PCIE] = { "PCIe", 950 * NS_PER_MS },
    [LINK_SIO] = { "SIO", 950 * NS_PER_MS },
};

struct link {
    int device;
    int64_t due_ns;
    int64_t rest_ns; /* after its last failure; 0 while it works */
    bool is_slow;
    struct link_meter meter;
};

struct links {
    const struct inventory *inventory;
    const struct sampler_sink *sink;
    struct reader_setup setup;
    struct reader *reader;
    bool is_recording;
    int64_t scraped_until_ns, retry_ns;
    enum link_kind asked;
    VECTOR(struct link) all; /* empty while nothing wants them */
};

static struct link *find_link(const struct links *links, int device, enum link_kind kind)
{
    VECTOR_FOREACH (link, &links->all)
        if (link->device == device && link->meter.kind == kind)
            return link;
    return NULL;
}

static bool is_well(const struct links *links, const struct link *link)
{
    const struct npu *npu = inventory_find(links->inventory, link->device);

    return npu->state == NPU_OK || npu->state == NPU_FROZEN;
}

static struct link *most_overdue(const struct links *links, int64_t now_ns)
{
    struct link *first = NULL;

    VECTOR_FOREACH (link, &links->all)
        if (link->due_ns <= (first ? first->due_ns - 1 : now_ns) && is_well(links, link))
            first = link;
    return first;
}

/* The quick calls of one kind go together, and a slow one alone. */
static void request_due(struct links *links)
{
    int64_t now_ns = monotonic_ns();
    const struct link *first = reader_is_idle(links->reader) ? most_overdue(links, now_ns) : NULL;
    if (!first)
        return;

    struct wire_request request = { .wants_link = true, .link = first->meter.kind };
    VECTOR_FOREACH (link, &links->all)
        if (link == first || (link->meter.kind == request.link && link->due_ns <= now_ns &&
                              !first->is_slow && !link->is_slow && is_well(links, link)))
            request.ids[request.count++] = link->device;
    links->asked = request.link;
    reader_request(links->reader, &request);
}

static void give_rest(struct link *link, int64_t least_ns, const char *problem)
{
    if (!link->rest_ns)
        log_warning("the %s counters of NPU %d cannot be read: %s", kinds[link->meter.kind].name,
                    link->device, problem);
    link->rest_ns = MIN(MAX(2 * link->rest_ns, least_ns), REST_MAX_NS);
    link->due_ns = monotonic_ns() + link->rest_ns;
    link->meter = (struct link_meter){ link->meter.kind };
}

static void take_counts(struct links *links, struct link *link, const struct wire_reading *reading)
{
    int64_t call_ns = reading->end_ns - reading->start_ns;
    struct sample samples[LINK_SAMPLES_MAX];

    link->rest_ns = 0;
    link->is_slow = call_ns > SLOW_CALL_NS;
    link->due_ns = reading->start_ns + MAX(kinds[links->asked].period_ns, REST_PER_CALL * call_ns);
    if (!link_meter_add(&link->meter, &reading->link, reading->start_ns, reading->end_ns))
        return;

    size_t count = link_meter_samples(&link->meter, link->device, reading->end_ns, samples);
    if (count)
        links->sink->on_samples(links->sink->context, samples, count);
}

static void on_hello(void *links, UNUSED struct reader *reader, const struct wire_hello *hello)
{
    if (!hello->problem[0])
        request_due(links);
}

static void on_reading(void *context, struct reader *reader, const struct wire_reading *reading)
{
    struct links *links = context;
    struct link *link = find_link(links, reading->id, links->asked);

    if (reading->failure == DCMI_UNSUPPORTED) {
        link->due_ns = INT64_MAX;
        link->meter.has_counts = false;
    } else if (reading->failure) {
        give_rest(link, REST_MIN_NS, dcmi_code_text(reading->failure));
    } else {
        take_counts(links, link, reading);
    }

    /* Only a new process knows a device that has come back. */
    if (reading->failure == DCMI_NO_DEVICE)
        reader_stop(reader);
    else
        request_due(links);
}

/* Where the driver does not start, the sensors' process says why. */
static void on_failure(void *context, UNUSED struct reader *reader, int id, const char *problem)
{
    struct links *links = context;
    struct link *culprit = find_link(links, id, links->asked);

    if (culprit)
        give_rest(culprit, REST_AFTER_HANG_NS, problem);
    else
        links->retry_ns = monotonic_ns() + PATIENCE_NS;
}

static void add_new_devices(struct links *links)
{
    if (links->all.count == links->inventory->npus.count * LINK_KIND_COUNT)
        return;
    VECTOR_FOREACH (npu, &links->inventory->npus)
        for (enum link_kind kind = 0; kind < LINK_KIND_COUNT; kind++)
            if (!find_link(links, npu->device.id, kind))
                (void)vector_push(&links->all, (struct link){ npu->device.id, .meter.kind = kind });
}

void links_tick(struct links *links)
{
    int64_t now_ns = monotonic_ns();

    if (!links->is_recording && now_ns >= links->scraped_until_ns) {
        reader_stop(links->reader);
        vector_clear(&links->all);
        return;
    }
    add_new_devices(links);
    reader_enforce_deadline(links->reader, PATIENCE_NS);
    if (!reader_is_running(links->reader) && now_ns >= links->retry_ns &&
        most_overdue(links, now_ns))
        reader_start(links->reader);
    request_due(links);
}

void links_set_recording(struct links *links, bool is_recording)
{
    if (is_recording && !links->is_recording) {
        links->retry_ns = monotonic_ns() + START_DELAY_NS;
        VECTOR_FOREACH (link, &links->all)
            link_meter_restart(&link->meter); /* so that no sample reaches back before it */
    }
    links->is_recording = is_recording;
}

void links_note_scrape(struct links *links)
{
    links->scraped_until_ns = monotonic_ns() + SCRAPE_LASTS_NS;
}

const struct link_meter *links_meter(const struct links *links, int device, enum link_kind kind)
{
    const struct link *link = find_link(links, device, kind);

    return link && link->meter.has_counts && monotonic_ns() - link->due_ns <= OVERDUE_NS
               ? &link->meter
               : NULL;
}

struct links *links_new(const struct reader_setup *like, const struct inventory *inventory,
                        const struct sampler_sink *sink)
{
    AUTO_FREE struct links *links = calloc(1, sizeof(*links));
    if (!links)
        return NULL;

    *links = (struct links){ inventory, sink, *like };
    links->setup.on_hello = on_hello;
    links->setup.on_reading = on_reading;
    links->setup.on_failure = on_failure;
    links->setup.context = links;
    links->reader = reader_new(&links->setup);
    return links->reader ? TAKE(links) : NULL;
}

void links_free(struct links *links)
{
    if (!links)
        return;
    reader_free(links->reader);
    vector_clear(&links->all);
    free(links);
}

/*
 * The driver serves one call at a time, so one sick device would hold up all the others. Devices
 * are therefore read in two lanes, each with a process of its own. One that hangs, crashes, drags
 * or vanishes moves from the main lane to quarantine, where it can fail again and again at no cost
 * to the rest. The quarantine lane has a process only while it has work.
 *
 * A process lists the devices once, at its start, so only a new one sees a device return. The
 * quarantine's process is renewed while anything is missing, and once such a device is back the
 * lanes swap processes: the one that has proved it can read the device takes over, with no gap.
 */
#include "collect/sampling/driver.h"

#include "base/log.h"
#include "base/text.h"
#include "proto/clock.h"

#define MAIN_PATIENCE_NS (2 * NS_PER_S)
#define QUARANTINE_PATIENCE_NS (5 * NS_PER_S) /* a 310P's power reading may retry for 2 s */
#define SLOW_READING_NS (200 * NS_PER_MS)
#define SLOW_READINGS_MAX 3
#define RECOVERY_NS (2 * NS_PER_S)
#define BACKOFF_MIN_NS (250 * NS_PER_MS)
#define BACKOFF_MAX_NS (30 * NS_PER_S)

struct lane {
    struct reader *reader;
    int64_t started_ns;
    int64_t retry_ns; /* no new process before this */
    int64_t backoff_ns;
    int last_culprit; /* rounds start after this id, so that it cannot starve those behind it */
    bool wants_all;
};

struct driver {
    struct inventory *inventory;
    const struct sampler_sink *sink;
    struct reader_setup setup;
    struct lane main, quarantine; /* with no readers if sampling is off */
};

static struct lane *lane_of(struct driver *driver, const struct reader *reader)
{
    return reader == driver->main.reader ? &driver->main : &driver->quarantine;
}

static void announce(struct driver *driver, bool devices_changed)
{
    struct inventory *inventory = driver->inventory;
    bool is_news = inventory_review(inventory);

    if (is_news && inventory->problem[0])
        log_warning("%s", inventory->problem);
    else if (is_news)
        log_info("sampling %zu%s NPU%s", inventory->npus.count,
                 inventory->is_simulated ? " simulated" : "",
                 inventory->npus.count == 1 ? "" : "s");
    if ((is_news || devices_changed) && driver->sink->on_change)
        driver->sink->on_change(driver->sink->context);
}

static void request_round(struct driver *driver, struct lane *lane)
{
    struct wire_request request = { .wants_all = lane->wants_all };
    size_t count = driver->inventory->npus.count, first = 0;

    if (!reader_is_idle(lane->reader))
        return;
    while (first < count && driver->inventory->npus.items[first].device.id <= lane->last_culprit)
        first++;
    for (size_t i = 0; i < count; i++) {
        const struct npu *npu = &driver->inventory->npus.items[(first + i) % count];

        if (npu->is_quarantined == (lane == &driver->quarantine))
            request.ids[request.count++] = npu->device.id;
    }
    if (request.count == 0)
        return;
    lane->wants_all = false;
    reader_request(lane->reader, &request);
}

static void set_outage(struct driver *driver, const char *cause)
{
    snprintf(driver->inventory->outage, sizeof(driver->inventory->outage), "%s", cause);
}

static void start_lane(struct lane *lane)
{
    lane->started_ns = monotonic_ns();
    reader_start(lane->reader);
}

static void back_off(struct lane *lane)
{
    int64_t doubled_ns = lane->backoff_ns ? 2 * lane->backoff_ns : BACKOFF_MIN_NS;

    lane->backoff_ns = doubled_ns < BACKOFF_MAX_NS ? doubled_ns : BACKOFF_MAX_NS;
    lane->retry_ns = monotonic_ns() + lane->backoff_ns;
}

static void quarantine(struct npu *npu)
{
    npu->is_quarantined = true;
    npu->well_since_ns = 0;
    npu->slow_readings = 0;
}

static void on_hello(void *context, struct reader *reader, const struct wire_hello *hello)
{
    struct driver *driver = context;
    struct lane *lane = lane_of(driver, reader);
    bool has_new = inventory_take_hello(driver->inventory, hello, lane == &driver->quarantine);

    if (hello->problem[0])
        return;
    if (lane == &driver->main)
        set_outage(driver, "");
    request_round(driver, lane);
    announce(driver, has_new);
}

static void judge(struct npu *npu, const struct wire_reading *reading)
{
    bool is_slow = reading->end_ns - reading->start_ns > SLOW_READING_NS;

    /* Where only the details drag, the quick readings between them prove nothing. */
    if (is_slow)
        npu->slow_readings++;
    else if (reading->has_details)
        npu->slow_readings = 0;

    npu->was_missing |= reading->failure != 0;
    if (reading->failure || (is_slow && npu->is_quarantined) ||
        npu->slow_readings == SLOW_READINGS_MAX)
        quarantine(npu);
    else if (!npu->well_since_ns)
        npu->well_since_ns = reading->end_ns;
}

static void on_reading(void *context, struct reader *reader, const struct wire_reading *reading)
{
    struct driver *driver = context;
    struct npu *npu = inventory_find(driver->inventory, reading->id);
    struct sample samples[DEVICE_METRIC_COUNT];

    npu->is_profiled =
        driver->sink->is_profiled && driver->sink->is_profiled(driver->sink->context, reading->id);
    if (npu_update(npu, reading))
        announce(driver, true);
    judge(npu, reading);

    size_t count = npu_samples(npu, reading, samples);
    if (count)
        driver->sink->on_samples(driver->sink->context, samples, count);

    /* A refresh that found it busy. */
    if (lane_of(driver, reader)->wants_all)
        request_round(driver, lane_of(driver, reader));
}

static void on_failure(void *context, struct reader *reader, int id, const char *problem)
{
    struct driver *driver = context;
    struct lane *lane = lane_of(driver, reader);
    struct npu *culprit = inventory_find(driver->inventory, id);
    bool is_change = false;

    driver->inventory->failures++;
    if (culprit) {
        is_change = npu_fail(culprit, NPU_UNRESPONSIVE, problem);
        quarantine(culprit);
    }

    if (lane == &driver->quarantine) {
        lane->last_culprit = id;
        back_off(lane);
    } else if (culprit) {
        start_lane(lane); /* without the culprit, it should do better */
    } else {
        set_outage(driver, problem);
        if (monotonic_ns() - lane->started_ns > BACKOFF_MAX_NS)
            lane->backoff_ns = 0;
        back_off(lane);
    }
    announce(driver, is_change);
}

static bool has_recovered(const struct npu *npu)
{
    return npu->is_quarantined && npu->well_since_ns &&
           npu->read_ns - npu->well_since_ns >= RECOVERY_NS;
}

static void release_recovered(struct driver *driver)
{
    bool needs_new_process = false;

    VECTOR_FOREACH (npu, &driver->inventory->npus) {
        if (!has_recovered(npu))
            continue;
        needs_new_process |= npu->was_missing;
        npu->is_quarantined = npu->was_missing = false;
    }
    if (!needs_new_process)
        return;

    struct reader *outdated = driver->main.reader;
    reader_stop(outdated);
    if (!reader_is_idle(driver->quarantine.reader))
        return; /* taken up with another device */
    driver->main.reader = driver->quarantine.reader;
    driver->quarantine.reader = outdated;
    set_outage(driver, "");
    announce(driver, false);
}

static void tend_quarantine(struct driver *driver, int64_t now_ns)
{
    struct lane *lane = &driver->quarantine;
    bool is_missing = driver->inventory->failed_cards > 0, is_needed = is_missing;

    VECTOR_FOREACH (npu, &driver->inventory->npus) {
        is_needed |= npu->is_quarantined;
        is_missing |= npu->state == NPU_LOST;
    }

    if (!is_needed) {
        reader_stop(lane->reader);
        lane->backoff_ns = lane->retry_ns = 0;
    } else if (now_ns < lane->retry_ns) {
        return;
    } else if (!reader_is_running(lane->reader)) {
        start_lane(lane);
    } else if (is_missing && reader_is_idle(lane->reader)) {
        reader_stop(lane->reader);
        back_off(lane);
        start_lane(lane);
    }
}

/* A start may block on the very device that caused it, and then no device is read. */
static void tend_main(struct driver *driver, int64_t now_ns)
{
    struct lane *lane = &driver->main;

    if (!reader_is_running(lane->reader) && now_ns >= lane->retry_ns) {
        start_lane(lane);
    } else if (reader_is_starting(lane->reader) && !driver->inventory->outage[0] &&
               now_ns - lane->started_ns > MAIN_PATIENCE_NS) {
        set_outage(driver, "the NPU driver is slow to restart; check `npu-smi info`");
        announce(driver, false);
    }
}

void driver_tick(struct driver *driver)
{
    int64_t now_ns = monotonic_ns();

    if (!driver->main.reader)
        return;
    reader_enforce_deadline(driver->main.reader, MAIN_PATIENCE_NS);
    reader_enforce_deadline(driver->quarantine.reader, QUARANTINE_PATIENCE_NS);

    release_recovered(driver);
    tend_quarantine(driver, now_ns);
    tend_main(driver, now_ns);

    request_round(driver, &driver->main);
    request_round(driver, &driver->quarantine);
}

void driver_refresh(struct driver *driver)
{
    driver->main.wants_all = driver->quarantine.wants_all = true;
    driver->main.retry_ns = driver->quarantine.retry_ns = 0;
}

const struct reader_setup *driver_setup(const struct driver *driver)
{
    return &driver->setup;
}

void driver_free(struct driver *driver)
{
    if (!driver)
        return;
    reader_free(driver->main.reader);
    reader_free(driver->quarantine.reader);
    for (size_t i = 0; i < LENGTH(driver->setup.argv); i++)
        free(driver->setup.argv[i]);
    free(driver);
}

static bool set_arguments(char **argv, const char *dcmi, const struct sampler_paths *paths)
{
    bool is_sim = text_equal(dcmi, "sim");

    argv[0] = text_format("%s/npuprof-sampler", paths->programs);
    argv[1] = strdup(is_sim ? "sim" : "driver");
    argv[2] = is_sim ? text_format("%s/libdcmi-sim.so", paths->programs) : strdup(dcmi);
    argv[3] = strdup(paths->root);
    return argv[0] && argv[1] && argv[2] && argv[3];
}

int driver_new(struct driver **ret, sd_event *event, const char *dcmi,
               const struct sampler_paths *paths, struct inventory *inventory,
               const struct sampler_sink *sink, struct error *error)
{
    AUTO(driver) driver = calloc(1, sizeof(*driver));
    if (!driver)
        return error_no_memory(error);

    driver->inventory = inventory;
    inventory->is_off = dcmi && text_equal(dcmi, "none");
    if (inventory->is_off) {
        set_outage(driver, "NPU sampling is off: dcmi is \"none\"");
        inventory_review(inventory);
        *ret = TAKE(driver);
        return 0;
    }

    driver->sink = sink;
    driver->setup = (struct reader_setup){
        .event = event,
        .on_hello = on_hello,
        .on_reading = on_reading,
        .on_failure = on_failure,
        .context = driver,
    };
    driver->main = (struct lane){ reader_new(&driver->setup), .last_culprit = -1 };
    driver->quarantine = (struct lane){ reader_new(&driver->setup), .last_culprit = -1 };
    if (!driver->main.reader || !driver->quarantine.reader ||
        !set_arguments(driver->setup.argv, dcmi ? dcmi : "", paths))
        return error_no_memory(error);

    set_outage(driver, "the NPU driver is starting");
    inventory_review(inventory);
    *ret = TAKE(driver);
    return 0;
}

/*
 * A step takes a slot, which has three events. The model's thread records them, and reads those of
 * earlier steps as it passes by. Any thread may be the reader, but only one at a time, and the
 * model's thread never waits for its turn.
 */
#include "device.h"

#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/param.h>

#include "device_clock.h"
#include "producer.h"

#define SLOTS 32
#define CALIBRATION_INTERVAL_NS (50 * NS_PER_MS)
#define SWEEP_INTERVAL_NS (100 * NS_PER_MS)
#define REMINDER_INTERVAL_NS NS_PER_S
#define COLLECTION_MS 2

enum point {
    POINT_START,
    POINT_LAUNCHED,
    POINT_END,
    POINT_COUNT
};

_Static_assert(NPUPROF_DEVICE_EVENTS == 1 + SLOTS * POINT_COUNT, "one event is for the clock");

enum event_state {
    EVENT_UNUSED,
    EVENT_RECORDING,
    EVENT_RECORDED,
    EVENT_READ
};

struct event {
    _Atomic enum event_state state;
    int64_t recorded_ns;
    int64_t stamp_ns; /* the latest that it has had */
};

struct slot {
    _Atomic uint64_t host_start_ns; /* 0 until `begun` is filled in */
    _Atomic bool is_over;           /* no more events will be recorded, and `ended` is filled in */
    struct npuprof_step begun, ended;
    int64_t offset_ns, reported_ns; /* the reader's */
};

static struct {
    struct npuprof_device device;
    _Atomic bool is_open, is_reading;
    _Atomic int32_t pauses;
    _Atomic uint32_t taken; /* a bit for each slot */
    _Atomic int64_t read_ns;
    struct slot slots[SLOTS];
    struct event events[NPUPROF_DEVICE_EVENTS];
    struct device_clock clock; /* this and the next are the reader's */
    uint64_t last_end_ns;
} self;

static void fail(const char *action, int code)
{
    char message[128];

    self.is_open = false;
    snprintf(message, sizeof(message),
             "steps have no device times, because %s a device event failed with error %d", action,
             code);
    npuprof_describe("warning.device_events", message);
}

static bool is_usable(void)
{
    return self.is_open && self.pauses <= 0;
}

static struct event *event_of(const struct slot *slot, enum point point)
{
    return &self.events[1 + (slot - self.slots) * POINT_COUNT + point];
}

static void record_event(struct event *event)
{
    enum event_state unused = EVENT_UNUSED;

    if (!is_usable() || !atomic_compare_exchange_strong(&event->state, &unused, EVENT_RECORDING))
        return;
    event->recorded_ns = monotonic_ns();

    int code = self.device.record(self.device.context, event - self.events);
    if (code && self.is_open) /* unless the engine has closed the device, and told why */
        fail("recording", code);
    atomic_store_explicit(&event->state, code ? EVENT_UNUSED : EVENT_RECORDED,
                          memory_order_release);
}

/* Until its record has left the host's queue, an event that is used again shows its old stamp. */
static bool read_event(struct event *event)
{
    uint64_t stamp_ns = 0;
    int code = self.device.read(self.device.context, event - self.events, &stamp_ns);

    if (code)
        fail("reading", code);
    if (code || !stamp_ns || stamp_ns > INT64_MAX / 2 || (int64_t)stamp_ns == event->stamp_ns)
        return false;
    event->stamp_ns = (int64_t)stamp_ns;
    device_clock_note(&self.clock, event->stamp_ns, event->recorded_ns, monotonic_ns());
    return true;
}

/* Not before the steps that precede it, to which the comparison before is nearer. */
static void read_calibration(int64_t until_ns)
{
    struct event *event = &self.events[NPUPROF_DEVICE_IDLE_EVENT];

    if (event->state == EVENT_RECORDED && event->recorded_ns <= until_ns && read_event(event))
        event->state = EVENT_UNUSED;
}

/* One offset serves the whole step, so that its length is as the device measured it. */
static bool read_slot(struct slot *slot, bool *has_news)
{
    for (enum point point = 0; point < POINT_COUNT; point++) {
        struct event *event = event_of(slot, point);

        if (event->state != EVENT_RECORDED)
            continue;
        read_calibration(event->recorded_ns);
        if (!read_event(event))
            return false;
        slot->offset_ns = MAX(slot->offset_ns, device_clock_offset(&self.clock, event->stamp_ns));
        atomic_store_explicit(&event->state, EVENT_READ, memory_order_relaxed);
        *has_news = true;
    }
    return true;
}

/* As the offset moves, a step that followed another at once could seem to begin within it. */
static uint64_t device_time(const struct slot *slot, enum point point)
{
    const struct event *event = event_of(slot, point);

    return event->state == EVENT_READ
               ? MAX((uint64_t)(event->stamp_ns + slot->offset_ns), self.last_end_ns)
               : 0;
}

static void report(struct slot *slot, bool is_over)
{
    struct npuprof_step step = is_over ? slot->ended : slot->begun;
    const struct event *launch = event_of(slot, POINT_LAUNCHED);

    if (!is_over && launch->state >= EVENT_RECORDED)
        step.host_launched_ns = launch->recorded_ns;
    step.device_start_ns = device_time(slot, POINT_START);
    step.device_launched_ns = device_time(slot, POINT_LAUNCHED);
    step.device_end_ns = device_time(slot, POINT_END);
    self.last_end_ns = step.device_end_ns ?: self.last_end_ns;
    slot->reported_ns = self.read_ns;
    if (link_has_listened_since(step.host_start_ns))
        npuprof_step_record(&step);
}

static void release(struct slot *slot)
{
    for (enum point point = 0; point < POINT_COUNT; point++)
        atomic_store_explicit(&event_of(slot, point)->state, EVENT_UNUSED, memory_order_relaxed);
    atomic_store_explicit(&slot->host_start_ns, 0, memory_order_relaxed);
    self.taken &= ~(1u << (slot - self.slots));
}

/* The slot of the earliest step that began after that time, or NULL. */
static struct slot *next_slot(uint64_t after_ns)
{
    struct slot *next = NULL;

    for (uint32_t rest = self.taken; rest; rest &= rest - 1) {
        struct slot *slot = &self.slots[__builtin_ctz(rest)];

        if (slot->host_start_ns > after_ns && (!next || slot->host_start_ns < next->host_start_ns))
            next = slot;
    }
    return next;
}

/*
 * A sweep also reports unfinished steps, and does so again every second: however long a step hangs,
 * the flight recorder has it. Only a sweep reads the latest step, whose last record has only just
 * been queued when the model's thread passes by. CANN refuses the stamp of such an event, logs that
 * as an error, and keeps it as the thread's last, which torch_npu then reports in place of others.
 */
static void read_steps(bool is_sweep)
{
    bool is_device_past = true;
    uint64_t after_ns = 0;

    self.read_ns = monotonic_ns();
    for (struct slot *slot; (is_device_past || is_sweep) && (slot = next_slot(after_ns));) {
        bool is_over = slot->is_over, has_news = false;

        after_ns = slot->host_start_ns;
        if (!is_sweep && !next_slot(after_ns))
            return;
        is_device_past = is_device_past && self.is_open && read_slot(slot, &has_news);
        if (is_over && is_device_past) {
            report(slot, true);
            release(slot);
        } else if (!is_sweep) {
            slot->reported_ns = has_news ? 0 : slot->reported_ns;
        } else if (has_news || self.read_ns - slot->reported_ns >= REMINDER_INTERVAL_NS) {
            report(slot, is_over);
        }
    }
}

static void try_to_read(bool is_sweep)
{
    if (atomic_exchange(&self.is_reading, true))
        return;
    if (is_usable())
        read_steps(is_sweep);
    atomic_store_explicit(&self.is_reading, false, memory_order_release);
}

static void wait_for_reader(void)
{
    while (self.is_reading)
        sched_yield();
}

/* The lowest that is free, so that a device that keeps up needs only a few events. */
static struct slot *take_slot(void)
{
    for (uint32_t taken = self.taken; taken != UINT32_MAX;)
        if (atomic_compare_exchange_weak(&self.taken, &taken, taken | (taken + 1)))
            return &self.slots[__builtin_ctz(~taken)];
    return NULL;
}

static struct slot *find_slot(const struct npuprof_step *step)
{
    struct slot *slot = next_slot(step->host_start_ns - 1);

    return slot && slot->host_start_ns == step->host_start_ns && !slot->is_over ? slot : NULL;
}

static struct slot *take_slot_or_warn(void)
{
    static _Atomic bool has_warned;
    struct slot *slot = take_slot() ?: (try_to_read(false), take_slot());

    if (!slot && !atomic_exchange(&has_warned, true))
        npuprof_describe("warning.device_events",
                         "some steps of this process have had no device times, because the events "
                         "of 32 earlier steps had no stamps yet");
    return slot;
}

void device_begin_step(const struct npuprof_step *step)
{
    struct slot *slot = is_usable() ? take_slot_or_warn() : NULL;
    struct event *calibration = &self.events[NPUPROF_DEVICE_IDLE_EVENT];

    if (!slot)
        return;
    slot->begun = *step;
    slot->offset_ns = INT64_MIN;
    slot->reported_ns = (int64_t)step->host_start_ns;
    atomic_store_explicit(&slot->is_over, false, memory_order_relaxed);
    atomic_store_explicit(&slot->host_start_ns, step->host_start_ns, memory_order_release);
    if ((int64_t)step->host_start_ns - calibration->recorded_ns >= CALIBRATION_INTERVAL_NS)
        record_event(calibration);
    record_event(event_of(slot, POINT_START));
}

/* The device has work now, so this is where reading costs the model least. */
void device_note_launch(const struct npuprof_step *step)
{
    struct slot *slot = find_slot(step);

    if (!slot)
        return;
    record_event(event_of(slot, POINT_LAUNCHED));
    try_to_read(false);
}

void device_end_step(const struct npuprof_step *step)
{
    struct slot *slot = find_slot(step);

    if (!slot)
        return;
    if (step->host_end_ns)
        record_event(event_of(slot, POINT_END));
    slot->ended = *step;
    atomic_store_explicit(&slot->is_over, true, memory_order_release);
    if (step->host_end_ns && !step->host_launched_ns)
        try_to_read(false);
}

static void sweep(void)
{
    if (self.taken)
        try_to_read(true);
}

/* CANN calls an event unfinished until its own thread, which a query wakes, has got the stamp. */
void device_sweep_last(void)
{
    sweep();
    if (!self.taken || !is_usable())
        return;
    poll(NULL, 0, COLLECTION_MS);
    sweep();
}

int64_t device_sweep_if_due(void)
{
    if (!self.is_open || !NPUPROF_GATE_IS_SET())
        return -1;

    int64_t wait_ns = self.read_ns + SWEEP_INTERVAL_NS - monotonic_ns();
    if (wait_ns > 0)
        return wait_ns;
    sweep();
    return SWEEP_INTERVAL_NS;
}

void device_forget(void)
{
    memset(&self, 0, sizeof(self));
}

void npuprof_device_open(const struct npuprof_device *given)
{
    struct npuprof_device device = NPUPROF_DEVICE_INIT;

    READ_SIZED(&device, given);
    npuprof_device_close();
    if (!device.record || !device.read)
        return;
    self.device = device;
    self.is_open = true;
    npuprof_describe("device_events", "true"); /* which also wakes the agent's thread */
}

void npuprof_device_close(void)
{
    wait_for_reader();
    device_sweep_last();
    self.is_open = false;
    wait_for_reader();
    self.taken = 0;
    self.clock = (struct device_clock){ 0 };
    memset(self.slots, 0, sizeof(self.slots));
    memset(self.events, 0, sizeof(self.events));
    npuprof_describe("device_events", NULL);
}

void npuprof_device_pause(void)
{
    self.pauses++;
    wait_for_reader();
}

void npuprof_device_resume(void)
{
    for (int32_t pauses = self.pauses; pauses > 0;)
        if (atomic_compare_exchange_weak(&self.pauses, &pauses, pauses - 1))
            return;
}

#include "session/record/kernels.h"

#include "proto/clock.h"

#define DEVICES_MAX 4096
#define HELD_MAX (1u << 20) /* past it, kernels go to the steps as they are known by then */
/* A kernel that began this long before the latest end is unlikely to be running still. */
#define REORDER_NS (50 * NS_PER_MS)

struct kernel_device {
    struct source *source;
    uint16_t number;
    VECTOR(struct live_kernel) held;
    int64_t latest_end_ns; /* of those that came since the last writing; else UNKNOWN */
    struct step_intervals steps;
    struct kernel_rows rows;
};

static struct kernel_device *add_device(struct kernels *kernels, struct source *source,
                                        uint16_t number)
{
    AUTO_FREE struct kernel_device *device =
        kernels->devices.count < DEVICES_MAX ? malloc(sizeof(*device)) : NULL;

    if (!device || !vector_push(&kernels->devices, device))
        return NULL;
    *device = (struct kernel_device){ source, number, .latest_end_ns = UNKNOWN,
                                      .rows = { &kernels->tables, source,
                                                (int64_t)kernels->devices.count } };
    return TAKE(device);
}

static struct kernel_device *find_device(struct kernels *kernels, struct source *source,
                                         uint16_t number)
{
    if (kernels->latest && kernels->latest->source == source && kernels->latest->number == number)
        return kernels->latest;
    VECTOR_FOREACH (device, &kernels->devices)
        if ((*device)->source == source && (*device)->number == number)
            return *device;
    return add_device(kernels, source, number);
}

bool kernels_hold(struct kernels *kernels, struct source *source, uint16_t number,
                  const struct live_kernel *kernel)
{
    struct kernel_device *device = kernels->latest = find_device(kernels, source, number);

    if (!device || !vector_push(&device->held, *kernel))
        return false;
    device->latest_end_ns = MAX(device->latest_end_ns, kernel->end_ns);
    kernels->held++;
    return true;
}

static int compare_starts(const void *a, const void *b)
{
    const struct live_kernel *left = a, *right = b;

    return ORDER(left->start_ns, right->start_ns) ?: ORDER(right->end_ns, left->end_ns) ?: ORDER(right->identity.is_collective, left->identity.is_collective);
}

static void put_profile(struct writer *writer, const struct kernel_device *device)
{
    int64_t rank = facts_job_rank(device->source->facts);

    writer_put(writer, "REPLACE INTO profiles VALUES (?, ?, ?, ?, 'mspti', NULL, NULL, NULL, 0)",
               INTEGER(device->rows.profile), INTEGER(rank >= 0 ? rank : device->number),
               INTEGER(device->number), INTEGER(device->source->row));
}

static void write_kernel(struct kernel_device *device, const struct live_kernel *kernel,
                         int64_t closed_ns)
{
    const struct step_interval *step =
        step_intervals_find(&device->steps, kernel->start_ns, kernel->end_ns, closed_ns);
    struct receipt *receipt = &device->source->receipt;

    if (!step && closed_ns != UNKNOWN && kernel->start_ns >= closed_ns)
        return;

    int fate = kernel_rows_add(&device->rows, kernel, step);
    receipt->produced++;
    *(fate == FATE_STORED ? &receipt->stored : &receipt->dropped[fate]) += 1;
}

static void write_device(struct kernels *kernels, struct kernel_device *device, int64_t now_ns,
                         bool holds_back)
{
    struct writer *writer = kernels->tables.kinds.writer;
    int64_t until_ns = INT64_MAX;

    step_intervals_read(&device->steps, writer, device->source, now_ns);
    if (holds_back)
        until_ns = device->steps.settled_ns;
    if (holds_back && device->latest_end_ns != UNKNOWN)
        until_ns = MIN(until_ns, device->latest_end_ns - REORDER_NS);
    device->latest_end_ns = UNKNOWN;
    vector_sort(&device->held, compare_starts);

    size_t count = vector_count_before(&device->held, kernel, kernel->start_ns < until_ns);
    if (!count)
        return;
    for (size_t i = 0; i < count; i++)
        write_kernel(device, &device->held.items[i], kernels->closed_ns);
    device->held.count -= count;
    kernels->held -= count;
    memmove(device->held.items, device->held.items + count,
            device->held.count * sizeof(*device->held.items));
    put_profile(writer, device);
    kernel_rows_flush(&device->rows);
}

void kernels_write(struct kernels *kernels, int64_t now_ns)
{
    VECTOR_FOREACH (device, &kernels->devices)
        if ((*device)->held.count)
            write_device(kernels, *device, now_ns, !kernels->is_complete);
    VECTOR_FOREACH (device, &kernels->devices) {
        if ((*device)->held.count && kernels->held > HELD_MAX)
            write_device(kernels, *device, now_ns, false);
        if (!(*device)->held.count)
            vector_clear(&(*device)->held);
        if (kernels->is_complete)
            ai_cpu_watch_finish(&(*device)->rows.ai_cpu);
    }
    kernel_kinds_flush(&kernels->tables.kinds);
}

void kernels_clear(struct kernels *kernels)
{
    VECTOR_FOREACH (device, &kernels->devices) {
        kernel_rows_clear(&(*device)->rows);
        vector_clear(&(*device)->steps.known);
        vector_clear(&(*device)->held);
        free(*device);
    }
    vector_clear(&kernels->devices);
    kernel_kinds_clear(&kernels->tables.kinds);
}

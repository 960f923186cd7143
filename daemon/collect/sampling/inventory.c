#include "collect/sampling/inventory.h"

#include "base/json.h"
#include "base/text.h"
#include "proto/clock.h"

void inventory_clear(struct inventory *inventory)
{
    vector_clear(&inventory->npus);
    vector_clear(&inventory->devices);
}

struct npu *inventory_find(const struct inventory *inventory, int id)
{
    VECTOR_FOREACH (npu, &inventory->npus)
        if (npu->device.id == id)
            return npu;
    return NULL;
}

static int compare_npus(const void *a, const void *b)
{
    return ((const struct npu *)a)->device.id - ((const struct npu *)b)->device.id;
}

static void add_npu(struct inventory *inventory, const struct wire_device *device,
                    bool is_quarantined)
{
    if (inventory->npus.count == WIRE_DEVICES_MAX || !vector_reserve(&inventory->npus, 1) ||
        !vector_reserve(&inventory->devices, 1))
        return;

    struct npu *npu = &inventory->npus.items[inventory->npus.count++];
    npu_init(npu, device, inventory->is_simulated);
    npu->is_quarantined = npu->was_missing = is_quarantined;
    qsort(inventory->npus.items, inventory->npus.count, sizeof(*npu), compare_npus);

    inventory->devices.count = inventory->npus.count;
    for (size_t i = 0; i < inventory->npus.count; i++)
        inventory->devices.items[i] = inventory->npus.items[i].device;
}

bool inventory_take_hello(struct inventory *inventory, const struct wire_hello *hello,
                          bool is_from_quarantine)
{
    size_t known = inventory->npus.count;

    inventory->is_simulated |= hello->is_simulated != 0;
    memcpy(inventory->library, hello->library, sizeof(inventory->library));
    if (hello->problem[0])
        return false;

    memcpy(inventory->version, hello->driver_version, sizeof(inventory->version));
    inventory->failed_cards = hello->failed_cards;
    for (size_t i = 0; i < hello->device_count; i++)
        if (!inventory_find(inventory, hello->devices[i].id))
            add_npu(inventory, &hello->devices[i], is_from_quarantine);
    return inventory->npus.count != known;
}

static void compose_problem(const struct inventory *inventory, char *text, size_t size)
{
    const struct npu *first = NULL;
    size_t count = 0;

    VECTOR_FOREACH (npu, &inventory->npus)
        if (npu->problem[0] && count++ == 0)
            first = npu;

    if (inventory->outage[0])
        snprintf(text, size, "%s", inventory->outage);
    else if (count == 1)
        snprintf(text, size, "NPU %d gives no samples: %s; check `npu-smi info`", first->device.id,
                 first->problem);
    else if (first)
        snprintf(text, size, "%zu NPUs give no samples, first NPU %d: %s; check `npu-smi info`",
                 count, first->device.id, first->problem);
    else if (inventory->failed_cards)
        snprintf(text, size, "the NPU driver could not start %u of its cards; check `npu-smi info`",
                 inventory->failed_cards);
}

bool inventory_review(struct inventory *inventory)
{
    char problem[sizeof(inventory->problem)] = "";

    compose_problem(inventory, problem, sizeof(problem));

    bool is_news = !text_equal(problem, inventory->problem);
    memcpy(inventory->problem, problem, sizeof(problem));
    return is_news;
}

int inventory_device_of(const struct inventory *inventory, pid_t pid)
{
    int id = -1;
    int64_t most = -1;

    /* A worker often keeps a small context on device 0 besides its own. */
    VECTOR_FOREACH (npu, &inventory->npus) {
        int64_t mib = npu_memory_of(npu, pid);

        if (mib > most) {
            most = mib;
            id = npu->device.id;
        }
    }
    return id;
}

json_t *inventory_describe_devices(const struct inventory *inventory)
{
    json_t *devices = json_array();

    VECTOR_FOREACH (npu, &inventory->npus)
        json_array_append_new(devices, npu_describe(npu, monotonic_ns()));
    return devices;
}

static const char *state_name(const struct inventory *inventory)
{
    if (inventory->is_off)
        return "off";
    if (inventory->outage[0])
        return inventory->failures ? "unavailable" : "starting";
    return inventory->problem[0] ? "degraded" : "ok";
}

json_t *inventory_describe_driver(const struct inventory *inventory)
{
    // clang-format off
    return json_pack("{s:s, s:o, s:o, s:o, s:b, s:I, s:I}",
                     "state", state_name(inventory),
                     "problem", json_filled_or_null(inventory->problem),
                     "library", json_filled_or_null(inventory->library),
                     "version", json_filled_or_null(inventory->version),
                     "simulated", inventory->is_simulated,
                     "devices", (json_int_t)inventory->npus.count,
                     "failures", (json_int_t)inventory->failures);
    // clang-format on
}

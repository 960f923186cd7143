/* libdcmi-sim.so: the driver library's symbols, its device table and its rules of use. */
#include <stdatomic.h>

#include "base/auto.h"
#include "collect/sampling/sim/sensors.h"
#include "proto/clock.h"

#define EXPORT __attribute__((visibility("default")))
#define SCRIPT_LIFETIME_NS (5 * NS_PER_MS)

#define X(symbol, parameters) EXPORT int symbol parameters;
DCMI_PLAIN_CALLS(X)
#undef X

/* By logic id. As in the real library, it is built once in a process. */
static struct sim_device devices[SIM_DEVICES_MAX];
static int device_count;

static atomic_flag is_in_call = ATOMIC_FLAG_INIT;

/* The real library is not thread-safe; this one makes that mistake loud. */
static int enter(void)
{
    static int64_t refreshed_ns;

    if (atomic_flag_test_and_set(&is_in_call))
        abort();
    if (monotonic_ns() - refreshed_ns > SCRIPT_LIFETIME_NS) {
        script_refresh();
        refreshed_ns = monotonic_ns();
    }
    return 0;
}

static void leave(UNUSED int *guard)
{
    atomic_flag_clear(&is_in_call);
}

#define ONE_CALL_AT_A_TIME CLEANUP(leave) int guard = enter()

EXPORT const char *npuprof_dcmi_simulator(void)
{
    return script_refresh();
}

static void build_table(const struct model *model)
{
    int cards = script_get(SET_CARDS, 0) ? script_get(SET_CARDS, 0) : model->cards;

    for (int slot = 0; slot < cards; slot++) {
        int first_id = script_get(SET_FIRST_ID, 0) + device_count;
        bool has_failed = false;

        for (int index = 0; index < model->chips_per_card; index++)
            has_failed |= script_get(SET_VANISH, first_id + index);
        for (int index = 0; index < model->chips_per_card; index++)
            devices[device_count++] = (struct sim_device){
                .model = model,
                .id = first_id + index,
                .card = model->first_card + slot * model->card_stride,
                .index = index,
                .failed_at_init = has_failed,
            };
    }
}

static int init(bool is_v2)
{
    ONE_CALL_AT_A_TIME;

    if (script_refresh())
        return DCMI_BAD_ARGUMENT;

    const struct model *model = &models[script_get(SET_CHIP, 0)];
    if (model->is_v2 != is_v2)
        return DCMI_UNSUPPORTED;
    sim_sleep_ms(script_get(SET_INIT_DELAY_MS, 0));
    if (script_get(SET_INIT_ERROR, 0))
        return script_get(SET_INIT_ERROR, 0);
    if (device_count == 0)
        build_table(model);
    return 0;
}

int dcmi_init(void)
{
    return init(false);
}

int dcmiv2_init(void)
{
    return init(true);
}

static bool speaks(bool is_v2)
{
    return device_count > 0 && devices[0].model->is_v2 == is_v2;
}

static const struct sim_device *by_card(int card, int index)
{
    for (const struct sim_device *device = devices; device < devices + device_count; device++)
        if (speaks(false) && device->card == card && device->index == index)
            return device->failed_at_init ? NULL : device;
    return NULL;
}

static const struct sim_device *by_logic_id(unsigned logic_id, bool is_v2)
{
    if (!speaks(is_v2) || logic_id >= (unsigned)device_count || devices[logic_id].failed_at_init)
        return NULL;
    return &devices[logic_id];
}

int dcmi_get_driver_version(char *text, unsigned size)
{
    return (unsigned)snprintf(text, size, "25.2.3-sim") < size ? 0 : DCMI_BAD_ARGUMENT;
}

int dcmiv2_get_driver_version(char *text, unsigned size)
{
    return dcmi_get_driver_version(text, size);
}

int dcmi_get_card_list(int *count, int *cards, int capacity)
{
    if (!speaks(false))
        return device_count ? DCMI_UNSUPPORTED : DCMI_INTERNAL;

    *count = 0;
    for (int i = 0; i < device_count; i += devices[0].model->chips_per_card) {
        if (*count == capacity)
            return DCMI_BAD_ARGUMENT;
        cards[(*count)++] = devices[i].failed_at_init ? -1 : devices[i].card;
    }
    return 0;
}

int dcmi_get_card_num_list(int *count, int *cards, int capacity)
{
    return dcmi_get_card_list(count, cards, capacity);
}

int dcmiv2_get_device_list(int *logic_ids, int *count, int capacity)
{
    if (!speaks(true))
        return device_count ? DCMI_UNSUPPORTED : DCMI_INTERNAL;
    if (capacity < device_count)
        return DCMI_BAD_ARGUMENT;

    *count = 0;
    for (int i = 0; i < device_count; i++)
        if (!devices[i].failed_at_init)
            logic_ids[(*count)++] = i;
    return 0;
}

int dcmi_get_device_num_in_card(int card, int *count)
{
    const struct sim_device *device = by_card(card, 0);

    if (!device)
        return DCMI_BAD_ARGUMENT;
    *count = device->model->chips_per_card;
    return 0;
}

int dcmi_get_device_logic_id(int *logic_id, int card, int index)
{
    const struct sim_device *device = by_card(card, index);

    if (!device)
        return device_count ? DCMI_BAD_ARGUMENT : DCMI_NOT_READY;
    *logic_id = device - devices;
    return 0;
}

static int physical_id(const struct sim_device *device, unsigned *id)
{
    if (!device)
        return DCMI_BAD_ARGUMENT;
    *id = device->id;
    return 0;
}

int dcmi_get_device_phyid_from_logicid(unsigned logic_id, unsigned *id)
{
    return physical_id(by_logic_id(logic_id, false), id);
}

int dcmiv2_get_chip_phy_id_by_dev_id(int logic_id, unsigned *id)
{
    return physical_id(by_logic_id(logic_id, true), id);
}

#define FORWARD(lookup, function, ...)        \
    ONE_CALL_AT_A_TIME;                       \
    const struct sim_device *device = lookup; \
    return device ? function(device, __VA_ARGS__) : DCMI_BAD_ARGUMENT

static int older_identity(const struct sim_device *device, struct dcmi_chip *info)
{
    struct dcmi_chip whole;
    int code = sim_identity(device, &whole);

    memcpy(info, &whole, offsetof(struct dcmi_chip, npu_name));
    return code;
}

int dcmi_get_device_chip_info(int card, int index, struct dcmi_chip *info)
{
    FORWARD(by_card(card, index), older_identity, info);
}

int dcmi_get_device_memory_info_v3(int card, int index, struct dcmi_ddr *ddr)
{
    FORWARD(by_card(card, index), sim_ddr, ddr);
}

int dcmi_mcu_get_power_info(int card, int *deciwatts)
{
    FORWARD(by_card(card, 0), sim_card_power, deciwatts);
}

#define X(name, symbol, v2_symbol, parameters, arguments)                        \
    EXPORT int symbol(int card, int index, DCMI_UNWRAP parameters);              \
    int symbol(int card, int index, DCMI_UNWRAP parameters)                      \
    {                                                                            \
        FORWARD(by_card(card, index), sim_##name, DCMI_UNWRAP arguments);        \
    }                                                                            \
    EXPORT int v2_symbol(int logic_id, DCMI_UNWRAP parameters);                  \
    int v2_symbol(int logic_id, DCMI_UNWRAP parameters)                          \
    {                                                                            \
        FORWARD(by_logic_id(logic_id, true), sim_##name, DCMI_UNWRAP arguments); \
    }
DCMI_CHIP_CALLS(X)
#undef X

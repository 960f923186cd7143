#include "collect/sampling/sim/sensors.h"

#include "base/auto.h"
#include "proto/clock.h"

#define RENEWAL_NS (100 * NS_PER_MS) /* of the kernel driver's cache */
#define BLOCK_NS (60 * NS_PER_S)
#define SENSOR_INVALID 0x7FFD
#define SENSOR_FAILED 0x7FFF
#define FAULT_HBM_DOUBLE_BIT 0x80E01801u
#define FIRST_INVENTED_PID 5000000 /* above any real one */
#define RUBBISH 42                 /* a value that would pass for most measurements */

static int get(const struct sim_device *device, enum setting setting)
{
    return script_get(setting, device->id);
}

void sim_sleep_ms(int ms)
{
    if (ms > 0)
        nanosleep(&(struct timespec){ ms / 1000, ms % 1000 * NS_PER_MS }, NULL);
}

static int block(const struct sim_device *device)
{
    for (int64_t start_ns = monotonic_ns(); get(device, SET_BLOCK); script_refresh()) {
        if (monotonic_ns() - start_ns >= BLOCK_NS)
            return DCMI_TIMED_OUT;
        sim_sleep_ms(10);
    }
    return 0;
}

int sim_reach(const struct sim_device *device, enum sim_call call)
{
    enum sim_call only = get(device, SET_ONLY);

    if (get(device, SET_VANISH))
        return DCMI_NO_DEVICE;
    if (get(device, SET_BOOTING))
        return DCMI_NOT_READY;
    if (only != CALL_ANY && only != call)
        return 0;

    if (get(device, SET_CRASH))
        abort();
    while (get(device, SET_HANG))
        pause();
    sim_sleep_ms(get(device, SET_DELAY_MS));

    int code = block(device);
    return code ? code : get(device, SET_ERROR);
}

static double at_load(const struct sim_device *device, struct load_range range)
{
    return range.idle + (range.busy - range.idle) * get(device, SET_LOAD) / 100;
}

static unsigned answer(const struct sim_device *device, int code, double value, unsigned sentinel)
{
    return code ? RUBBISH : get(device, SET_SENTINELS) ? sentinel : (unsigned)(value + 0.5);
}

int sim_identity(const struct sim_device *device, struct dcmi_chip *info)
{
    const struct model *model = device->model;

    *info = (struct dcmi_chip){ .type = "Ascend", .version = "V1", .aicore_count = model->aicores };
    snprintf(info->name, sizeof(info->name), "%s", model->name);
    snprintf(info->npu_name, sizeof(info->npu_name), "%s", model->npu_name ? model->npu_name : "");
    if (get(device, SET_LONG_NAME))
        memset(info->name, 'N', sizeof(info->name));
    return 0;
}

int sim_pcie(const struct sim_device *device, struct dcmi_pcie *pcie)
{
    *pcie = (struct dcmi_pcie){
        .vendor = 0x19e5,
        .product = device->model->pci_product,
        .bus = 0x81 + device->id,
    };
    return 0;
}

int sim_die(const struct sim_device *device, int type, struct dcmi_die *die)
{
    if (type != DCMI_DIE_VIRTUAL)
        return DCMI_UNSUPPORTED;
    *die = (struct dcmi_die){ { 0x5151ABCD, device->model->pci_product, 0, 0, device->id } };
    return 0;
}

int sim_frequency(const struct sim_device *device, int type, unsigned *mhz)
{
    struct load_range range = device->model->mhz;

    if (type == DCMI_FREQ_AICORE_RATED) {
        *mhz = range.busy;
        return 0;
    }
    if (type != DCMI_FREQ_AICORE)
        return DCMI_UNSUPPORTED;

    int code = sim_reach(device, CALL_FREQUENCY);
    double busy = get(device, SET_THROTTLE) ? range.busy * 2 / 3 : range.busy;
    *mhz = answer(device, code, get(device, SET_LOAD) ? busy : range.idle, UINT32_MAX);
    return code;
}

int sim_utilization(const struct sim_device *device, int type, unsigned *percent)
{
    double value = get(device, SET_LOAD);

    if (type == DCMI_UTIL_DDR_BANDWIDTH && device->model->ddr_mib)
        value *= 0.6;
    else if (type == DCMI_UTIL_VECTOR && device->model->has_vector)
        value *= get(device, SET_PROFILING) ? 0 : 0.4;
    else if (type == DCMI_UTIL_AICORE)
        value *= get(device, SET_PROFILING) ? 0 : 1;
    else
        return DCMI_UNSUPPORTED;

    int code = sim_reach(device, CALL_UTILIZATION);
    *percent = answer(device, code, value, UINT32_MAX);
    return code;
}

/* A model keeps its memory for as long as it has any load. */
static double used_mib(const struct sim_device *device)
{
    return get(device, SET_LOAD) ? device->model->used_mib.busy : device->model->used_mib.idle;
}

int sim_hbm(const struct sim_device *device, struct dcmi_hbm *hbm)
{
    const struct model *model = device->model;

    if (!model->hbm_mib)
        return DCMI_UNSUPPORTED;

    int code = sim_reach(device, CALL_MEMORY);
    double bandwidth = get(device, SET_PASSTHROUGH) ? 0 : get(device, SET_LOAD) * 0.6;
    *hbm = (struct dcmi_hbm){
        .size_mib = model->hbm_mib,
        .mhz = answer(device, code, model->hbm_mhz, UINT32_MAX),
        .used_mib = answer(device, code, used_mib(device), model->hbm_mib + 1),
        .celsius = answer(device, code, at_load(device, model->celsius) - 4, SENSOR_INVALID),
        .bandwidth_pct = answer(device, code, bandwidth, UINT32_MAX),
    };
    return code;
}

int sim_ddr(const struct sim_device *device, struct dcmi_ddr *ddr)
{
    const struct model *model = device->model;

    if (!model->ddr_mib)
        return DCMI_UNSUPPORTED;

    int code = sim_reach(device, CALL_MEMORY);
    double used = model->hbm_mib ? model->used_mib.idle : used_mib(device);
    *ddr = (struct dcmi_ddr){
        .size_mib = model->ddr_mib,
        .available_mib = answer(device, code, model->ddr_mib - used, model->ddr_mib + 1),
        .mhz = answer(device, code, model->ddr_mhz, UINT32_MAX),
        .used_pct = answer(device, code, 100 * used / model->ddr_mib, UINT32_MAX),
    };
    return code;
}

/* Of the whole card. It wanders by up to a watt, and holds still between the cache's renewals. */
static int read_power(const struct sim_device *device, int *deciwatts)
{
    uint64_t renewal = get(device, SET_FROZEN) ? 0 : monotonic_ns() / RENEWAL_NS;
    int noise = (int)(((renewal + device->card * 977) * 0x9E3779B97F4A7C15u >> 40) % 21) - 10;
    int code = sim_reach(device, CALL_POWER);

    *deciwatts =
        answer(device, code, 10 * at_load(device, device->model->watts) + noise, SENSOR_INVALID);
    return code;
}

int sim_power(const struct sim_device *device, int *deciwatts)
{
    return device->model->has_mcu_power ? DCMI_UNSUPPORTED : read_power(device, deciwatts);
}

int sim_card_power(const struct sim_device *device, int *deciwatts)
{
    return device->model->has_mcu_power ? read_power(device, deciwatts) : DCMI_UNSUPPORTED;
}

int sim_temperature(const struct sim_device *device, int *celsius)
{
    bool is_hot = get(device, SET_THROTTLE) & 1 << 2;
    int code = sim_reach(device, CALL_TEMPERATURE);

    *celsius =
        answer(device, code, is_hot ? 98 : at_load(device, device->model->celsius), SENSOR_FAILED);
    return code;
}

int sim_voltage(const struct sim_device *device, unsigned *centivolts)
{
    int code = sim_reach(device, CALL_VOLTAGE);

    *centivolts = answer(device, code, 81, SENSOR_INVALID);
    return code;
}

int sim_health(const struct sim_device *device, unsigned *health)
{
    int code = sim_reach(device, CALL_HEALTH);

    *health = code ? 0 : get(device, SET_HEALTH);
    if (get(device, SET_VANISH) || get(device, SET_BOOTING))
        *health = DCMI_HEALTH_ABSENT;
    return get(device, SET_VANISH) ? 0 : code;
}

int sim_faults(const struct sim_device *device, int *count, unsigned *codes, unsigned capacity)
{
    if (sim_reach(device, CALL_FAULTS))
        return DCMI_INTERNAL;
    if ((unsigned)get(device, SET_ERROR_CODES) > capacity)
        return DCMI_BAD_ARGUMENT;
    for (*count = 0; *count < get(device, SET_ERROR_CODES); ++*count)
        codes[*count] = FAULT_HBM_DOUBLE_BIT + *count;
    return 0;
}

int sim_fault_text(UNUSED const struct sim_device *device, unsigned code, char *text, int size)
{
    if (size < 48)
        return DCMI_BAD_ARGUMENT;
    snprintf(text, size, "simulated %s",
             code == FAULT_HBM_DOUBLE_BIT ? "HBM double-bit error" : "fault");
    return 0;
}

int sim_processes(const struct sim_device *device, struct dcmi_process *processes, int *count)
{
    uint64_t model_bytes = (uint64_t)(used_mib(device) - device->model->used_mib.idle) << 20;
    int code = sim_reach(device, CALL_PROCESSES);

    *count = 0;
    if (get(device, SET_PROCESS))
        processes[(*count)++] = (struct dcmi_process){ get(device, SET_PROCESS), model_bytes };
    for (; *count < get(device, SET_PROCESSES); ++*count)
        processes[*count] = (struct dcmi_process){ FIRST_INVENTED_PID + *count, 100 << 20 };
    return code;
}

int sim_ecc(const struct sim_device *device, int type, struct dcmi_ecc *ecc)
{
    if (!(type == DCMI_ECC_HBM && device->model->hbm_mib) &&
        !(type == DCMI_ECC_DDR && device->model->ddr_mib))
        return DCMI_UNSUPPORTED;

    int code = sim_reach(device, CALL_ECC);
    *ecc = (struct dcmi_ecc){
        .is_enabled = true,
        .errors = { answer(device, code, get(device, SET_ECC), UINT32_MAX),
                    answer(device, code, get(device, SET_ERROR_CODES) > 0, UINT32_MAX) },
    };
    return code;
}

int sim_info(const struct sim_device *device, int topic, unsigned item, void *buffer,
             unsigned *size)
{
    uint64_t reasons = get(device, SET_LOAD) ? get(device, SET_THROTTLE) : DCMI_THROTTLE_IDLE;
    bool is_throttle = topic == DCMI_INFO_POWER && item == DCMI_INFO_POWER_THROTTLE;
    bool is_cores = topic == DCMI_INFO_CORES && item <= DCMI_INFO_CORES_VECTOR;
    unsigned needed = is_throttle ? sizeof(reasons) : device->model->aicores * (item + 1);

    if (!is_throttle && !is_cores)
        return sim_link_info(device, topic, item, buffer, size);
    if (!device->model->has_info)
        return DCMI_UNSUPPORTED;
    if (*size < needed)
        return DCMI_BAD_ARGUMENT;

    *size = needed;
    if (is_throttle)
        memcpy(buffer, &reasons, needed);
    else
        memset(buffer, get(device, SET_PROFILING) ? DCMI_CORE_PROFILED : get(device, SET_LOAD),
               needed);
    return sim_reach(device, CALL_INFO);
}

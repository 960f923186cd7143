#include "collect/sampling/npu.h"

#include <math.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "collect/sampling/dcmi.h"
#include "proto/clock.h"

#define STALE_NS (3 * NS_PER_S)
#define FROZEN_NS (10 * NS_PER_S)

static const char *const state_names[] = {
    [NPU_STARTING] = "starting", [NPU_OK] = "ok",         [NPU_UNRESPONSIVE] = "unresponsive",
    [NPU_LOST] = "lost",         [NPU_FROZEN] = "frozen",
};

static const char *const health_names[] = { "good", "minor", "major", "critical" };

/* By bit. */
static const char *const throttle_names[31] = {
    [2] = "thermal",     [3] = "software_current_limit", [4] = "hardware_current_limit",
    [5] = "power_brake", [8] = "supply_noise",           [10] = "power_cap",
    [11] = "load_aware",
};

static void forget_values(struct npu *npu)
{
    for (int id = 0; id < DEVICE_METRIC_COUNT; id++)
        npu->values[id] = NAN;
    npu->details.process_count = npu->details.fault_count = -1;
}

void npu_init(struct npu *npu, const struct wire_device *device, bool is_simulated)
{
    *npu = (struct npu){
        .device = {
            .id = device->id,
            .card = device->card,
            .chip = device->chip,
            .rated_mhz = metric_admits(METRIC_AICORE_FREQ, device->rated_mhz) ? device->rated_mhz : 0,
            .is_simulated = is_simulated,
        },
        .identity = device->identity,
    };
    snprintf(npu->device.model, sizeof(npu->device.model), "%s", device->model);
    forget_values(npu);
}

static bool set_state(struct npu *npu, enum npu_state state, const char *problem)
{
    bool is_change = npu->state != state;

    npu->state = state;
    snprintf(npu->problem, sizeof(npu->problem), "%s", problem);
    text_repair(npu->problem, strlen(npu->problem));
    return is_change;
}

bool npu_fail(struct npu *npu, enum npu_state state, const char *problem)
{
    forget_values(npu);
    return set_state(npu, state, problem);
}

static bool was_asked(const struct wire_reading *reading, enum metric_id id)
{
    return reading->asked >> id & 1;
}

/* While CANN profiles, the use of the cores reads 0. A 310P or 910 cannot tell that from idle. */
static bool is_false_zero(const struct npu *npu, enum metric_id id, double value)
{
    return npu->is_profiled && value == 0 && (id == METRIC_AICORE_UTIL || id == METRIC_VECTOR_UTIL);
}

static void take_values(struct npu *npu, const struct wire_reading *reading)
{
    for (int id = 0; id < DEVICE_METRIC_COUNT; id++) {
        double value = metric_admits(id, reading->values[id]) ? reading->values[id] : NAN;

        if (!was_asked(reading, id))
            continue;
        if (is_false_zero(npu, id, value))
            value = NAN;
        if (!isnan(value) && value != npu->values[id])
            npu->moved_ns = reading->start_ns;
        npu->values[id] = value;
    }
}

/* Tells whether the processes changed. */
static bool take_details(struct npu *npu, const struct wire_details *details)
{
    bool is_change = details->process_count != npu->details.process_count;

    for (int i = 0; i < details->process_count; i++)
        is_change |= details->processes[i].pid != npu->details.processes[i].pid;
    npu->details = *details;
    return is_change;
}

/* Under load, power in tenths of a watt does not hold still. A 310P's may: its MCU is coarser. */
static bool is_frozen(const struct npu *npu, int64_t now_ns)
{
    return now_ns - npu->moved_ns >= FROZEN_NS && npu->values[METRIC_AICORE_UTIL] > 0 &&
           !isnan(npu->values[METRIC_POWER]) && !isnan(npu->values[METRIC_HBM_TOTAL]);
}

bool npu_update(struct npu *npu, const struct wire_reading *reading)
{
    bool is_change = false;
    char problem[sizeof(npu->problem)];

    if (reading->failure)
        forget_values(npu); /* but for what this reading has: health and faults may explain it */
    take_values(npu, reading);
    if (reading->has_details)
        is_change = take_details(npu, &reading->details);
    npu->read_ns = reading->start_ns;

    if (reading->failure) {
        snprintf(problem, sizeof(problem), "the driver cannot read it: %s (%d)",
                 dcmi_code_text(reading->failure), reading->failure);
        return set_state(npu, NPU_LOST, problem) || is_change;
    }
    if (is_frozen(npu, reading->start_ns))
        return set_state(npu, NPU_FROZEN, "it is busy, yet its sensors have stopped") || is_change;
    return set_state(npu, NPU_OK, "") || is_change;
}

static double believed_value(const struct npu *npu, enum metric_id id)
{
    return npu->state == NPU_OK || id == METRIC_HEALTH ? npu->values[id] : NAN;
}

size_t npu_samples(const struct npu *npu, const struct wire_reading *reading,
                   struct sample samples[static DEVICE_METRIC_COUNT])
{
    size_t count = 0;

    for (int id = 0; id < DEVICE_METRIC_COUNT; id++)
        if (was_asked(reading, id) && !isnan(believed_value(npu, id)))
            samples[count++] = (struct sample){
                .time_ns =
                    MIN(reading->start_ns + reading->late_ms[id] * NS_PER_MS, reading->end_ns),
                .metric = metrics[id].name,
                .device = npu->device.id,
                .value = npu->values[id],
            };
    return count;
}

int64_t npu_memory_of(const struct npu *npu, pid_t pid)
{
    for (int i = 0; i < npu->details.process_count; i++)
        if (npu->details.processes[i].pid == pid)
            return npu->details.processes[i].memory_bytes >> 20;
    return -1;
}

struct npu npu_as_of(const struct npu *latest, int64_t now_ns)
{
    struct npu npu = *latest;

    if (npu.read_ns && now_ns - npu.read_ns > STALE_NS)
        npu_fail(&npu, npu.state == NPU_OK ? NPU_UNRESPONSIVE : npu.state,
                 npu.state == NPU_OK ? "its next reading is overdue" : latest->problem);
    for (int id = 0; id < DEVICE_METRIC_COUNT; id++)
        npu.values[id] = believed_value(&npu, id);
    return npu;
}

static json_t *describe_values(const struct npu *npu)
{
    json_t *values = json_object();

    for (int id = 0; id < DEVICE_METRIC_COUNT; id++)
        if (!isnan(npu->values[id]))
            json_object_set_new(values, metrics[id].name, json_real(npu->values[id]));
    return values;
}

static json_t *describe_throttle(double mask)
{
    if (isnan(mask))
        return json_null();

    json_t *reasons = json_array();
    for (size_t bit = 0; bit < LENGTH(throttle_names); bit++)
        if ((uint32_t)mask >> bit & 1)
            json_array_append_new(reasons, throttle_names[bit] ? json_string(throttle_names[bit])
                                                               : json_sprintf("bit_%zu", bit));
    return reasons;
}

static json_t *describe_faults(const struct wire_details *details)
{
    json_t *faults = details->fault_count < 0 ? json_null() : json_array();

    for (int i = 0; i < details->fault_count; i++) {
        const char *text = i < WIRE_FAULT_TEXTS_MAX ? details->fault_texts[i] : "";

        json_array_append_new(faults, json_pack("{s:o,s:o}", "code",
                                                json_sprintf("0x%08X", details->faults[i]),
                                                "message", json_filled_or_null(text)));
    }
    return faults;
}

static json_t *describe_processes(const struct wire_details *details)
{
    json_t *processes = details->process_count < 0 ? json_null() : json_array();

    for (int i = 0; i < details->process_count; i++) {
        const struct wire_process *process = &details->processes[i];
        double mib = (double)process->memory_bytes / (1 << 20);

        json_array_append_new(
            processes,
            json_pack("{s:I,s:o}", "pid", (json_int_t)process->pid, "memory_mib",
                      json_number_or_null(metric_admits(METRIC_HBM_USED, mib) ? mib : NAN)));
    }
    return processes;
}

json_t *npu_describe(const struct npu *latest, int64_t now_ns)
{
    struct npu npu = npu_as_of(latest, now_ns);
    const struct device *device = &npu.device;
    int64_t age_ns = now_ns - npu.read_ns;
    double health = npu.values[METRIC_HEALTH];
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        { "id", json_integer(device->id) },
        { "card", json_count_or_null(device->card) },
        { "chip", json_count_or_null(device->chip) },
        { "model", json_filled_or_null(device->model) },
        { "pci_address", json_filled_or_null(npu.identity.pci_address) },
        { "simulated", json_boolean(device->is_simulated) },
        { "rated_mhz", device->rated_mhz ? json_integer(device->rated_mhz) : json_null() },
        { "state", json_string(state_names[npu.state]) },
        { "problem", json_filled_or_null(npu.problem) },
        { "age_s", json_number_or_null(npu.read_ns ? round(age_ns / 1e6) / 1e3 : NAN) },
        { "health", json_text_or_null(isnan(health) ? NULL : health_names[(int)health]) },
        { "throttle_reasons", describe_throttle(npu.values[METRIC_THROTTLE]) },
        { "error_codes", describe_faults(&npu.details) },
        { "processes", describe_processes(&npu.details) },
        { "metrics", describe_values(&npu) },
    };
    json_t *description = json_object();

    for (size_t i = 0; i < LENGTH(fields); i++)
        json_object_set_new(description, fields[i].key, fields[i].value);
    return description;
}

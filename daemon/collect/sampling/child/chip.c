/*
 * Every output starts as zeroes and is ignored on failure, since failed calls write too. Sentinels
 * that come with success (0x7FFD, 0x7FFF, all ones) fall outside their metric's range.
 */
#include "collect/sampling/child/chip.h"

#include <math.h>

#include "base/auto.h"
#include "proto/clock.h"

/* A little under the round figure, or a 1 Hz tick that came early would skip a turn. */
#define DETAILS_PERIOD_NS (950 * NS_PER_MS)
#define ECC_PERIOD_NS (9950 * NS_PER_MS)
#define BUSY_PCT 20
#define LATE_STEP_MS 50

#define BIT(n) (UINT32_C(1) << (n))

enum cadence {
    EACH_TIME,
    WITH_DETAILS,
    WITH_ECC
};

struct query {
    int (*read)(struct chip *chip, double *values); /* gives the driver's code */
    enum cadence cadence;
    uint32_t metrics;
};

static int read_frequency(struct chip *chip, double *values)
{
    unsigned mhz = 0;
    int code = library_frequency(&chip->address, DCMI_FREQ_AICORE, &mhz);

    values[METRIC_AICORE_FREQ] = mhz;
    return code;
}

/* While CANN profiles, the library turns its "unavailable" into 0. The raw bytes still show it. */
static bool cores_really_idle(struct chip *chip, unsigned cores)
{
    uint8_t use[128] = { 0 };
    unsigned count = sizeof(use);
    int code = library_info(&chip->address, DCMI_INFO_CORES, cores, use, &count);

    if (code == DCMI_UNSUPPORTED || code == DCMI_BAD_ARGUMENT)
        return true; /* this chip has no way to tell */
    return code == 0 && !memchr(use, DCMI_CORE_PROFILED, sizeof(use));
}

static int read_cores(struct chip *chip, int type, unsigned cores, double *value)
{
    unsigned percent = 0;
    int code = library_utilization(&chip->address, type, &percent);

    if (code == 0 && (percent > 0 || cores_really_idle(chip, cores)))
        *value = percent;
    return code;
}

static int read_aicore(struct chip *chip, double *values)
{
    int code = read_cores(chip, DCMI_UTIL_AICORE, DCMI_INFO_CORES_AI, &values[METRIC_AICORE_UTIL]);

    chip->was_busy |= values[METRIC_AICORE_UTIL] >= BUSY_PCT && values[METRIC_AICORE_UTIL] <= 100;
    return code;
}

static int read_vector(struct chip *chip, double *values)
{
    return read_cores(chip, DCMI_UTIL_VECTOR, DCMI_INFO_CORES_VECTOR, &values[METRIC_VECTOR_UTIL]);
}

static int read_hbm(struct chip *chip, double *values)
{
    struct dcmi_hbm hbm = { 0 };
    int code = library_hbm(&chip->address, &hbm);

    if (code != 0 || !metric_admits(METRIC_HBM_TOTAL, hbm.size_mib))
        return code;
    values[METRIC_HBM_TOTAL] = hbm.size_mib;
    values[METRIC_HBM_USED] = hbm.used_mib <= hbm.size_mib ? (double)hbm.used_mib : NAN;
    values[METRIC_HBM_FREQ] = hbm.mhz;
    values[METRIC_HBM_TEMPERATURE] = hbm.celsius;

    /* In a passthrough VM this reads 0 whatever the cores do. */
    chip->showed_bandwidth |= hbm.bandwidth_pct > 0 && hbm.bandwidth_pct <= 100;
    if (chip->showed_bandwidth || !chip->was_busy)
        values[METRIC_HBM_BANDWIDTH] = hbm.bandwidth_pct;
    return 0;
}

static int read_ddr(struct chip *chip, double *values)
{
    struct dcmi_ddr ddr = { 0 };
    unsigned percent = 0;
    int code = library_ddr(&chip->address, &ddr);

    if (code != 0 || !metric_admits(METRIC_DDR_TOTAL, ddr.size_mib))
        return code;
    values[METRIC_DDR_TOTAL] = ddr.size_mib;
    values[METRIC_DDR_USED] = (double)ddr.size_mib - (double)ddr.available_mib;
    values[METRIC_DDR_FREQ] = ddr.mhz;
    if (library_utilization(&chip->address, DCMI_UTIL_DDR_BANDWIDTH, &percent) == 0)
        values[METRIC_DDR_BANDWIDTH] = percent;
    return 0;
}

/* Chips that share a card share its figure, so only the first reports it. */
static int read_power(struct chip *chip, double *values)
{
    int deciwatts = 0;
    int code =
        chip->address.index > 0 ? DCMI_UNSUPPORTED : library_power(&chip->address, &deciwatts);

    chip->has_own_power |= code == 0;
    values[METRIC_POWER] = deciwatts / 10.0;
    return code;
}

static int read_card_power(struct chip *chip, double *values)
{
    int deciwatts = 0;

    if (chip->address.index > 0 || chip->has_own_power)
        return DCMI_UNSUPPORTED;

    int code = library_card_power(&chip->address, &deciwatts);
    values[METRIC_POWER] = deciwatts / 10.0;
    return code;
}

static int read_temperature(struct chip *chip, double *values)
{
    int celsius = 0;
    int code = library_temperature(&chip->address, &celsius);

    values[METRIC_TEMPERATURE] = celsius;
    return code;
}

static int read_voltage(struct chip *chip, double *values)
{
    unsigned centivolts = 0;
    int code = library_voltage(&chip->address, &centivolts);

    values[METRIC_VOLTAGE] = centivolts / 100.0;
    return code;
}

static int read_throttle(struct chip *chip, double *values)
{
    uint64_t reasons = 0;
    unsigned size = sizeof(reasons);
    int code =
        library_info(&chip->address, DCMI_INFO_POWER, DCMI_INFO_POWER_THROTTLE, &reasons, &size);

    values[METRIC_THROTTLE] = reasons & ~(uint64_t)DCMI_THROTTLE_IDLE;
    return code;
}

static int read_ecc(struct chip *chip, double *values)
{
    struct dcmi_ecc ecc = { 0 };
    int code = library_ecc(&chip->address, DCMI_ECC_HBM, &ecc);

    if (code == DCMI_UNSUPPORTED) {
        ecc = (struct dcmi_ecc){ 0 };
        code = library_ecc(&chip->address, DCMI_ECC_DDR, &ecc);
    }
    if (ecc.is_enabled) {
        values[METRIC_ECC_CORRECTED] = ecc.errors[0];
        values[METRIC_ECC_UNCORRECTED] = ecc.errors[1];
    }
    return code;
}

static int read_processes(struct chip *chip, UNUSED double *values)
{
    struct dcmi_process processes[2 * DCMI_PROCESSES_MAX] = { 0 }; /* room for a later driver */
    int count = 0;
    int code = library_processes(&chip->address, processes, &count);

    if (code != 0 || count < 0)
        count = -1;
    chip->details.process_count = count < WIRE_PROCESSES_MAX ? count : WIRE_PROCESSES_MAX;
    for (int i = 0; i < chip->details.process_count; i++)
        chip->details.processes[i] =
            (struct wire_process){ processes[i].pid, processes[i].memory_bytes };
    return code;
}

static int read_faults(struct chip *chip, UNUSED double *values)
{
    struct wire_details *details = &chip->details;
    unsigned codes[WIRE_FAULTS_MAX] = { 0 };
    int count = 0;
    int code = library_faults(&chip->address, &count, codes, WIRE_FAULTS_MAX);

    details->fault_count = code == 0 && count >= 0 && count <= WIRE_FAULTS_MAX ? count : -1;
    for (int i = 0; i < details->fault_count && i < WIRE_FAULT_TEXTS_MAX; i++) {
        char *text = details->fault_texts[i];

        if (codes[i] == details->faults[i] && text[0])
            continue;
        memset(text, 0, sizeof(details->fault_texts[i]));
        if (library_fault_text(&chip->address, codes[i], text, sizeof(details->fault_texts[i])) !=
            0)
            text[0] = '\0';
    }
    memcpy(details->faults, codes, sizeof(codes));
    return code;
}

static const struct query queries[] = {
    { read_frequency, EACH_TIME, BIT(METRIC_AICORE_FREQ) },
    { read_aicore, EACH_TIME, BIT(METRIC_AICORE_UTIL) },
    { read_vector, EACH_TIME, BIT(METRIC_VECTOR_UTIL) },
    { read_hbm, EACH_TIME,
      BIT(METRIC_HBM_USED) | BIT(METRIC_HBM_TOTAL) | BIT(METRIC_HBM_FREQ) |
          BIT(METRIC_HBM_BANDWIDTH) | BIT(METRIC_HBM_TEMPERATURE) },
    { read_ddr, EACH_TIME,
      BIT(METRIC_DDR_USED) | BIT(METRIC_DDR_TOTAL) | BIT(METRIC_DDR_FREQ) |
          BIT(METRIC_DDR_BANDWIDTH) },
    { read_power, EACH_TIME, BIT(METRIC_POWER) },
    { read_temperature, EACH_TIME, BIT(METRIC_TEMPERATURE) },
    { read_voltage, EACH_TIME, BIT(METRIC_VOLTAGE) },
    { read_throttle, EACH_TIME, BIT(METRIC_THROTTLE) },
    { read_card_power, WITH_DETAILS, BIT(METRIC_POWER) },
    { read_processes, WITH_DETAILS, 0 },
    { read_faults, WITH_DETAILS, 0 },
    { read_ecc, WITH_ECC, BIT(METRIC_ECC_CORRECTED) | BIT(METRIC_ECC_UNCORRECTED) },
};

static void forget_values(double *values)
{
    for (int id = 0; id < DEVICE_METRIC_COUNT; id++)
        values[id] = NAN;
}

/* In coarse steps: the values of a prompt reading share one time, so that they can be joined. */
static void keep_value(struct wire_reading *reading, enum metric_id id, double value)
{
    if (!metric_admits(id, value))
        return;
    reading->values[id] = value;
    reading->late_ms[id] =
        (monotonic_ns() - reading->start_ns) / NS_PER_MS / LATE_STEP_MS * LATE_STEP_MS;
}

static int run_query(struct chip *chip, size_t index, struct wire_reading *reading)
{
    const struct query *query = &queries[index];
    double values[DEVICE_METRIC_COUNT];

    forget_values(values);
    int code = chip->unsupported & BIT(index) ? DCMI_UNSUPPORTED : query->read(chip, values);
    if (code == DCMI_UNSUPPORTED) {
        chip->unsupported |= BIT(index);
        return code;
    }

    reading->asked |= query->metrics;
    for (int id = 0; code == 0 && id < DEVICE_METRIC_COUNT; id++)
        keep_value(reading, id, values[id]);
    return code;
}

static bool take_turn(int64_t *due_ns, int64_t period_ns, int64_t now_ns, bool is_forced)
{
    if (now_ns < *due_ns && !is_forced)
        return false;
    *due_ns = now_ns + period_ns;
    return true;
}

/* Gives 0 if the chip answered any of the queries that are made each time. */
static int run_queries(struct chip *chip, bool wants_all, struct wire_reading *reading)
{
    int64_t now_ns = reading->start_ns;
    const bool is_due[] = {
        [EACH_TIME] = true,
        [WITH_DETAILS] = take_turn(&chip->details_due_ns, DETAILS_PERIOD_NS, now_ns, wants_all),
        [WITH_ECC] = take_turn(&chip->ecc_due_ns, ECC_PERIOD_NS, now_ns, wants_all),
    };
    int failure = DCMI_UNSUPPORTED;

    for (size_t i = 0; i < LENGTH(queries); i++) {
        if (!is_due[queries[i].cadence])
            continue;

        int code = run_query(chip, i, reading);
        if (queries[i].cadence == EACH_TIME && (code == 0 || failure == DCMI_UNSUPPORTED))
            failure = code;
    }
    reading->has_details = is_due[WITH_DETAILS];
    if (reading->has_details)
        reading->details = chip->details;
    return failure;
}

void chip_read(struct chip *chip, bool wants_all, struct wire_reading *reading)
{
    unsigned health = 0;
    int code = library_health(&chip->address, &health);

    forget_values(reading->values);
    reading->asked = BIT(METRIC_HEALTH);
    if (code == 0)
        keep_value(reading, METRIC_HEALTH, health);

    /* For a device that is gone, the driver's cache may still answer with its last values. */
    if (code == 0 && health == DCMI_HEALTH_ABSENT)
        reading->failure = DCMI_NO_DEVICE;
    else
        reading->failure = run_queries(chip, wants_all, reading);

    /* What is read rarely is due as soon as the device is back. */
    if (reading->failure)
        chip->details_due_ns = chip->ecc_due_ns = 0;
}

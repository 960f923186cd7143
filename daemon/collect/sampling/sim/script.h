/*
 * What the simulator is told to play: the words of NPUPROF_SIM, then those of the file that
 * NPUPROF_SIM_FILE names. A word is NAME[=VALUE][@DEVICE]; docs/monitoring.md lists them.
 */
#pragma once

#include <stdbool.h>

#include "collect/sampling/dcmi.h"
#include "collect/sampling/sim/models.h"

#define SIM_DEVICES_MAX 64

enum setting {
    /* Of the node, and read at init. */
    SET_CHIP,
    SET_CARDS,
    SET_FIRST_ID,
    SET_INIT_ERROR,
    SET_INIT_DELAY_MS,
    /* Of each device. */
    SET_LOAD,
    SET_PROCESS,
    SET_PROCESSES,
    SET_THROTTLE,
    SET_HEALTH,
    SET_ERROR_CODES,
    SET_ECC,
    SET_DELAY_MS,
    SET_BLOCK,
    SET_HANG,
    SET_CRASH,
    SET_ERROR,
    SET_ONLY,
    SET_VANISH,
    SET_BOOTING,
    SET_SENTINELS,
    SET_PROFILING,
    SET_PASSTHROUGH,
    SET_FROZEN,
    SET_LONG_NAME,
    SET_HCCS_ERRORS,
    SET_HCCS_LINK,
    SET_ROCE_ERRORS,
    SET_ROCE_RETRIES,
    SET_PCIE_ERRORS,
    SET_SIO_ERRORS,
    SET_NARROW_COUNTS,
    SET_LINK_RESETS,
    SETTING_COUNT,
};

/* What `only` can single out. */
enum sim_call {
    CALL_ANY,
    CALL_FREQUENCY,
    CALL_UTILIZATION,
    CALL_MEMORY,
    CALL_POWER,
    CALL_TEMPERATURE,
    CALL_VOLTAGE,
    CALL_HEALTH,
    CALL_FAULTS,
    CALL_PROCESSES,
    CALL_ECC,
    CALL_INFO,
    CALL_HCCS,
    CALL_ROCE,
    CALL_PCIE,
    CALL_SIO,
};

/* Rereads the settings if they changed. Gives their mistake, and then keeps the old; or NULL. */
const char *script_refresh(void);

/* `id` is a physical id; the node's settings are the same for all. */
int script_get(enum setting setting, int id);

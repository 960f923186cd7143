/*
 * What the simulator is told to play: the words of NPUPROF_SIM, then those of the file that
 * NPUPROF_SIM_FILE names. A word is NAME[=VALUE][@DEVICE]. docs/monitoring.md lists those for
 * trying dashboards and alerts. These imitate the rest of the driver's behaviour:
 *
 *     first_id=N        Physical ids start at N, and so differ from the logical ids.
 *     init_error=CODE   The start fails, as with -8005 or -8020.
 *     init_delay_ms=N   The start is slow.
 *     process=PID       A process is on the device.
 *     processes=N       Invented ones are, up to N in all, at most 64.
 *     error=CODE        Calls fail, and leave plausible but wrong values in their outputs.
 *     delay_ms=N        Calls are slow.
 *     block             Calls time out after 60 s, unless the setting is lifted.
 *     only=CALL         Limits those three, hang and crash to one call: frequency, utilization,
 *                       memory, power, temperature, voltage, health, error_codes, processes, ecc,
 *                       info, hccs, roce, pcie or sio.
 *     booting           A reset: calls give -8012.
 *     sentinels         Calls succeed with 0x7FFD, 0x7FFF or all ones for a value.
 *     profiling         Utilisation is a false 0.
 *     passthrough       HBM bandwidth is a false 0.
 *     long_name         The chip's name has 32 bytes and no terminator.
 *     hccs_link=N       The link that has hccs_errors; 1 by default.
 *     narrow_counts     HCCS counts have 32 bits, as in an older driver.
 *     link_resets=N     The links' counts start from 0 whenever N changes.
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

#include "sampling/metrics.h"

#include <stdint.h>

#define CLOCK "MHz", 1, 20000
#define SHARE "%", 0, 100
#define CORES "%", 0, 1e9 /* 100 is one core */
#define HEAT "°C", -100, 200
#define USED "MiB", 0, INT32_MAX
#define SIZE "MiB", 1, INT32_MAX
#define ERRORS "errors", 0, INT32_MAX

const struct metric metrics[METRIC_COUNT] = {
    [METRIC_AICORE_FREQ] = { "npu.aicore_freq_mhz", CLOCK, "AI Core clock",
                             .exporter_name = "npu_chip_info_aicore_current_freq" },
    [METRIC_AICORE_UTIL] = { "npu.aicore_util_pct", SHARE, "AI Core utilisation",
                             .exporter_name = "npu_chip_info_utilization" },
    [METRIC_VECTOR_UTIL] = { "npu.vector_util_pct", SHARE, "Vector core utilisation",
                             .exporter_name = "npu_chip_info_vector_utilization" },
    [METRIC_HBM_USED] = { "npu.hbm_used_mib", USED, "HBM in use, the system's share included",
                          .exporter_name = "npu_chip_info_hbm_used_memory" },
    [METRIC_HBM_TOTAL] = { "npu.hbm_total_mib", SIZE, "HBM size",
                           .exporter_name = "npu_chip_info_hbm_total_memory" },
    [METRIC_HBM_FREQ] = { "npu.hbm_freq_mhz", CLOCK, "HBM clock",
                          .own_name = "npuprof_npu_hbm_frequency_hertz" },
    [METRIC_HBM_BANDWIDTH] = { "npu.hbm_bandwidth_pct", SHARE, "HBM bandwidth in use",
                               .exporter_name = "npu_chip_info_hbm_bandwidth_utilization" },
    [METRIC_HBM_TEMPERATURE] = { "npu.hbm_temperature_c", HEAT, "HBM temperature",
                                 .exporter_name = "npu_chip_info_hbm_temperature" },
    [METRIC_DDR_USED] = { "npu.ddr_used_mib", USED, "Device DDR in use",
                          .exporter_name = "npu_chip_info_used_memory" },
    [METRIC_DDR_TOTAL] = { "npu.ddr_total_mib", SIZE, "Device DDR size",
                           .exporter_name = "npu_chip_info_total_memory" },
    [METRIC_DDR_FREQ] = { "npu.ddr_freq_mhz", CLOCK, "Device DDR clock",
                          .own_name = "npuprof_npu_ddr_frequency_hertz" },
    [METRIC_DDR_BANDWIDTH] = { "npu.ddr_bandwidth_pct", SHARE, "Device DDR bandwidth in use",
                               .own_name = "npuprof_npu_ddr_bandwidth_ratio" },
    [METRIC_POWER] = { "npu.power_w", "W", 0.1, 3000, "Power of the card, on its first chip",
                       .exporter_name = "npu_chip_info_power",
                       .own_name = "npuprof_npu_card_power_watts" },
    [METRIC_TEMPERATURE] = { "npu.temperature_c", HEAT, "Chip temperature",
                             .exporter_name = "npu_chip_info_temperature" },
    [METRIC_VOLTAGE] = { "npu.voltage_v", "V", 0.01, 100, "Chip voltage",
                         .exporter_name = "npu_chip_info_voltage" },
    [METRIC_HEALTH] = { "npu.health", "level", 0, 3, "0 good, 1 minor, 2 major, 3 critical",
                        .own_name = "npuprof_npu_health_level" },
    [METRIC_THROTTLE] = { "npu.throttle_mask", "bits", 0, INT32_MAX,
                          "Why the clock is held down; 0 if it is not, or only idles",
                          .own_name = "npuprof_npu_throttle_mask" },
    [METRIC_ECC_CORRECTED] = { "npu.ecc_corrected", ERRORS,
                               "Single-bit memory errors since the device started",
                               .exporter_name = "npu_chip_info_hbm_ecc_single_bit_error_cnt",
                               .own_name = "npuprof_npu_ecc_corrected_total" },
    [METRIC_ECC_UNCORRECTED] = { "npu.ecc_uncorrected", ERRORS,
                                 "Double-bit memory errors since the device started",
                                 .exporter_name = "npu_chip_info_hbm_ecc_double_bit_error_cnt",
                                 .own_name = "npuprof_npu_ecc_uncorrected_total" },

    [METRIC_HOST_CPU] = { "host.cpu_pct", SHARE, "Busy share of all CPUs" },
    [METRIC_HOST_MEMORY_USED] = { "host.memory_used_mib", USED, "Memory that is not available" },
    [METRIC_HOST_MEMORY_TOTAL] = { "host.memory_total_mib", SIZE, "Memory size" },
    [METRIC_HOST_CPU_PRESSURE] = { "host.cpu_pressure_pct", SHARE,
                                   "Time in which some task waited for a CPU" },
    [METRIC_HOST_MEMORY_PRESSURE] = { "host.memory_pressure_pct", SHARE,
                                      "Time in which some task waited for memory" },
    [METRIC_HOST_IO_PRESSURE] = { "host.io_pressure_pct", SHARE,
                                  "Time in which some task waited for I/O" },

    [METRIC_PROCESS_CPU] = { "process.cpu_pct", CORES, "CPU time of all threads; 100 is one core" },
    [METRIC_PROCESS_RSS] = { "process.rss_mib", USED, "Resident memory" },
    [METRIC_PROCESS_RUNQUEUE_WAIT] = { "process.runqueue_wait_pct", CORES,
                                       "Time its threads waited for a CPU; 100 is one thread" },
    [METRIC_PROCESS_THROTTLED_PERIODS] = { "process.throttled_periods_pct", SHARE,
                                           "Periods in which its cgroup ran out of CPU quota" },
    [METRIC_PROCESS_THROTTLED_TIME] = { "process.throttled_time_pct", CORES,
                                        "Time its cgroup was held back; 100 is one core" },
};

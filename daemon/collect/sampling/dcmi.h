/*
 * The part of the Ascend driver's management interface (libdcmi.so) that npuprof uses.
 *
 * It comes in two families. dcmi_* names a chip by card and index; dcmiv2_*, for the 950, by its
 * logic id. Each chip refuses the other family's init with DCMI_UNSUPPORTED.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    DCMI_BAD_ARGUMENT = -8001,
    DCMI_NOT_PERMITTED = -8002,
    DCMI_INTERNAL = -8005,
    DCMI_TIMED_OUT = -8006,
    DCMI_NO_DEVICE = -8008,
    DCMI_NOT_READY = -8012,
    DCMI_UPGRADING = -8017,
    DCMI_CLAIMED = -8020,
    DCMI_UNSUPPORTED = -8255,
};

enum {
    DCMI_FREQ_AICORE = 7,
    DCMI_FREQ_AICORE_RATED = 9
};
enum {
    DCMI_UTIL_AICORE = 2,
    DCMI_UTIL_DDR_BANDWIDTH = 5,
    DCMI_UTIL_VECTOR = 12
};
enum {
    DCMI_ECC_DDR = 0,
    DCMI_ECC_HBM = 2
};
enum {
    DCMI_DIE_VIRTUAL = 1
};
enum {
    DCMI_INFO_POWER = 8,
    DCMI_INFO_POWER_THROTTLE = 9
};
enum {
    DCMI_INFO_CORES = 11,
    DCMI_INFO_CORES_AI = 0,
    DCMI_INFO_CORES_VECTOR = 1
};
enum {
    DCMI_INFO_HCCS = 16,
    DCMI_INFO_HCCS_COUNTS_32 = 3, /* all that older drivers have */
    DCMI_INFO_HCCS_COUNTS_64 = 5
};
enum {
    DCMI_INFO_PCIE = 55,
    DCMI_INFO_PCIE_ERRORS = 1
};
enum {
    DCMI_INFO_SIO = 56,
    DCMI_INFO_SIO_ERRORS = 0
};

#define DCMI_CARDS_MAX 64
#define DCMI_PROCESSES_MAX 64 /* the call takes no capacity; its manual's 32 is wrong */
#define DCMI_NAME_SIZE 32     /* a full name has no terminator */
#define DCMI_CORE_PROFILED 0xEF
#define DCMI_HEALTH_ABSENT 0xFFFFFFFFu
#define DCMI_THROTTLE_IDLE 1
#define DCMI_HCCS_LINKS 16 /* of which 1 to 7 are wired */
#define DCMI_HCCS_FLIT_BYTES 20
#define DCMI_HCCS_RENEWAL_MS 500 /* the call copies a cache in the kernel */

/* The older chip_info call fills all but the last field. */
struct dcmi_chip {
    char type[DCMI_NAME_SIZE], name[DCMI_NAME_SIZE], version[DCMI_NAME_SIZE];
    uint32_t aicore_count;
    char npu_name[DCMI_NAME_SIZE];
};

struct dcmi_pcie {
    uint32_t vendor, subvendor, product, subproduct;
    int32_t domain;
    uint32_t bus, device, function;
    uint8_t reserved[32];
};

struct dcmi_die {
    uint32_t words[5];
};

struct dcmi_hbm {
    uint64_t size_mib;
    uint32_t mhz;
    uint64_t used_mib;
    int32_t celsius;
    uint32_t bandwidth_pct;
};

struct dcmi_ddr {
    uint64_t size_mib, available_mib;
    uint32_t mhz;
    uint64_t huge_page_kib, huge_pages, free_huge_pages;
    uint32_t used_pct;
    uint8_t reserved[60];
};

struct dcmi_process {
    int32_t pid;
    uint64_t memory_bytes;
};

/* Each pair is single-bit, double-bit. Only some drivers write the last. */
struct dcmi_ecc {
    int32_t is_enabled;
    uint32_t errors[2], lifetime_errors[2], isolated_pages[2], pages_to_isolate[2];
};

/* The links' counts are cumulative. These name their places; HCCS has a run for each of its links.
 */
enum {
    HCCS_TX_FLITS = 0,
    HCCS_RX_FLITS = DCMI_HCCS_LINKS,
    HCCS_CRC_ERRORS = 2 * DCMI_HCCS_LINKS,
    HCCS_RETRIES = 3 * DCMI_HCCS_LINKS,
    HCCS_COUNTS = 4 * DCMI_HCCS_LINKS
};
enum {
    ROCE_TX_PAUSES = 0,
    ROCE_RX_PAUSES = 1,
    ROCE_TX_PFC_FRAMES = 2,
    ROCE_RX_PFC_FRAMES = 11,
    ROCE_TX_BYTES = 21,
    ROCE_TX_BAD_FRAMES = 22,
    ROCE_TX_BAD_BYTES = 23,
    ROCE_RX_BYTES = 25,
    ROCE_RX_BAD_FRAMES = 26,
    ROCE_RX_BAD_BYTES = 27,
    ROCE_RX_FCS_ERRORS = 28,
    ROCE_RX_PACKETS = 30,
    ROCE_RX_BAD_PACKETS = 31,
    ROCE_TX_PACKETS = 33,
    ROCE_TX_BAD_PACKETS = 34,
    ROCE_RX_CNPS = 36,
    ROCE_TX_CNPS = 37,
    ROCE_UNEXPECTED_ACKS = 38,
    ROCE_OUT_OF_ORDER = 39,
    ROCE_VERIFICATION_ERRORS = 40,
    ROCE_QP_ERRORS = 41,
    ROCE_RETRIES = 42,
    ROCE_ECN_MARKS = 43,
    ROCE_COUNTS = 48
};
enum {
    PCIE_TX_ERRORS,
    PCIE_RX_ERRORS,
    PCIE_LCRC_ERRORS,
    PCIE_ECRC_ERRORS,
    PCIE_RETRIES,
    PCIE_COUNTS
};
enum {
    SIO_TX_ERRORS,
    SIO_RX_ERRORS,
    SIO_COUNTS
};

struct dcmi_hccs_32 {
    uint32_t counts[HCCS_COUNTS], reserved[64];
};

struct dcmi_hccs_64 {
    uint64_t counts[HCCS_COUNTS], reserved[64];
};

struct dcmi_roce {
    uint64_t counts[ROCE_COUNTS];
    int64_t seconds, microseconds;
    uint8_t reserved[64];
};

struct dcmi_pcie_errors {
    uint32_t counts[PCIE_COUNTS], reserved[32];
};

/* What a 310P has instead. */
struct dcmi_pcie_lane_errors {
    uint32_t interrupts[4], symbol_unlocks, pcs_rx_errors, lane_errors, states[3];
    uint32_t lcrc_errors, dcrc_errors;
};

/* Of the link between the two chips of an A3. */
struct dcmi_sio_errors {
    uint16_t counts[SIO_COUNTS];
    uint8_t reserved[8];
};

#define DCMI_SIZE(type, size) _Static_assert(sizeof(struct type) == (size), #type)
#define DCMI_AT(type, field, at) _Static_assert(offsetof(struct type, field) == (at), #field)

DCMI_SIZE(dcmi_chip, 132);
DCMI_AT(dcmi_chip, name, 32);
DCMI_AT(dcmi_chip, version, 64);
DCMI_AT(dcmi_chip, aicore_count, 96);
DCMI_AT(dcmi_chip, npu_name, 100);
DCMI_SIZE(dcmi_pcie, 64);
DCMI_AT(dcmi_pcie, product, 8);
DCMI_AT(dcmi_pcie, domain, 16);
DCMI_AT(dcmi_pcie, bus, 20);
DCMI_AT(dcmi_pcie, device, 24);
DCMI_AT(dcmi_pcie, function, 28);
DCMI_SIZE(dcmi_die, 20);
DCMI_SIZE(dcmi_hbm, 32);
DCMI_AT(dcmi_hbm, mhz, 8);
DCMI_AT(dcmi_hbm, used_mib, 16);
DCMI_AT(dcmi_hbm, celsius, 24);
DCMI_AT(dcmi_hbm, bandwidth_pct, 28);
DCMI_SIZE(dcmi_ddr, 112);
DCMI_AT(dcmi_ddr, available_mib, 8);
DCMI_AT(dcmi_ddr, mhz, 16);
DCMI_AT(dcmi_ddr, huge_page_kib, 24);
DCMI_AT(dcmi_ddr, used_pct, 48);
DCMI_SIZE(dcmi_process, 16);
DCMI_AT(dcmi_process, memory_bytes, 8);
DCMI_SIZE(dcmi_ecc, 36);
DCMI_AT(dcmi_ecc, errors, 4);
DCMI_AT(dcmi_ecc, lifetime_errors, 12);
DCMI_AT(dcmi_ecc, isolated_pages, 20);
DCMI_SIZE(dcmi_hccs_32, 512);
DCMI_SIZE(dcmi_hccs_64, 1024);
DCMI_SIZE(dcmi_roce, 464);
DCMI_AT(dcmi_roce, counts[ROCE_RX_PFC_FRAMES], 88);
DCMI_AT(dcmi_roce, counts[ROCE_TX_BYTES], 168);
DCMI_AT(dcmi_roce, counts[ROCE_RX_BYTES], 200);
DCMI_AT(dcmi_roce, counts[ROCE_RX_BAD_PACKETS], 248);
DCMI_AT(dcmi_roce, counts[ROCE_RETRIES], 336);
DCMI_SIZE(dcmi_pcie_errors, 148);
DCMI_SIZE(dcmi_pcie_lane_errors, 48);
DCMI_AT(dcmi_pcie_lane_errors, pcs_rx_errors, 20);
DCMI_AT(dcmi_pcie_lane_errors, lcrc_errors, 40);
DCMI_SIZE(dcmi_sio_errors, 12);

/* Calls that one family has: X(symbol, parameters). The two lists order theirs differently. */
#define DCMI_PLAIN_CALLS(X)                                                        \
    X(dcmi_init, (void))                                                           \
    X(dcmi_get_driver_version, (char *text, unsigned size))                        \
    X(dcmi_get_card_list, (int *count, int *cards, int capacity))                  \
    X(dcmi_get_card_num_list, (int *count, int *cards, int capacity))              \
    X(dcmi_get_device_num_in_card, (int card, int *count))                         \
    X(dcmi_get_device_logic_id, (int *logic_id, int card, int index))              \
    X(dcmi_get_device_phyid_from_logicid, (unsigned logic_id, unsigned *id))       \
    X(dcmi_get_device_chip_info, (int card, int index, struct dcmi_chip *info))    \
    X(dcmi_get_device_memory_info_v3, (int card, int index, struct dcmi_ddr *ddr)) \
    X(dcmi_mcu_get_power_info, (int card, int *deciwatts))                         \
    X(dcmiv2_init, (void))                                                         \
    X(dcmiv2_get_driver_version, (char *text, unsigned size))                      \
    X(dcmiv2_get_device_list, (int *logic_ids, int *count, int capacity))          \
    X(dcmiv2_get_chip_phy_id_by_dev_id, (int logic_id, unsigned *id))

/* Calls that both have: X(our name, symbol, v2 symbol, parameters after the chip's, arguments). */
#define DCMI_CHIP_CALLS(X)                                                                         \
    X(identity, dcmi_get_device_chip_info_v2, dcmiv2_get_device_chip_info,                         \
      (struct dcmi_chip * info), (info))                                                           \
    X(pcie, dcmi_get_device_pcie_info_v2, dcmiv2_get_device_pcie_info, (struct dcmi_pcie * pcie),  \
      (pcie))                                                                                      \
    X(die, dcmi_get_device_die_v2, dcmiv2_get_device_die_id, (int type, struct dcmi_die *die),     \
      (type, die))                                                                                 \
    X(frequency, dcmi_get_device_frequency, dcmiv2_get_device_frequency,                           \
      (int type, unsigned *mhz), (type, mhz))                                                      \
    X(utilization, dcmi_get_device_utilization_rate, dcmiv2_get_device_utilization_rate,           \
      (int type, unsigned *percent), (type, percent))                                              \
    X(hbm, dcmi_get_device_hbm_info, dcmiv2_get_device_hbm_info, (struct dcmi_hbm * hbm), (hbm))   \
    X(power, dcmi_get_device_power_info, dcmiv2_get_device_power_info, (int *deciwatts),           \
      (deciwatts))                                                                                 \
    X(temperature, dcmi_get_device_temperature, dcmiv2_get_device_temperature, (int *celsius),     \
      (celsius))                                                                                   \
    X(voltage, dcmi_get_device_voltage, dcmiv2_get_device_voltage, (unsigned *centivolts),         \
      (centivolts))                                                                                \
    X(health, dcmi_get_device_health, dcmiv2_get_device_health, (unsigned *health), (health))      \
    X(faults, dcmi_get_device_errorcode_v2, dcmiv2_get_device_error_code_list,                     \
      (int *count, unsigned *codes, unsigned capacity), (count, codes, capacity))                  \
    X(fault_text, dcmi_get_device_errorcode_string, dcmiv2_get_device_error_info,                  \
      (unsigned code, char *text, int size), (code, text, size))                                   \
    X(processes, dcmi_get_device_resource_info, dcmiv2_get_device_proc_mem_info,                   \
      (struct dcmi_process * processes, int *count), (processes, count))                           \
    X(ecc, dcmi_get_device_ecc_info, dcmiv2_get_device_ecc_info, (int type, struct dcmi_ecc *ecc), \
      (type, ecc))                                                                                 \
    X(roce, dcmi_get_netdev_pkt_stats_info, dcmiv2_get_netdev_pkt_stats_info,                      \
      (int port, struct dcmi_roce *roce), (port, roce))                                            \
    X(pcie_lane_errors, dcmi_get_device_pcie_error_cnt, dcmiv2_get_device_pcie_error_cnt,          \
      (struct dcmi_pcie_lane_errors * errors), (errors))                                           \
    X(info, dcmi_get_device_info, dcmiv2_get_device_info,                                          \
      (int topic, unsigned item, void *buffer, unsigned *size), (topic, item, buffer, size))

#define DCMI_UNWRAP(...) __VA_ARGS__

/* Only the simulator exports this. Gives what is wrong with its settings, or NULL. */
const char *npuprof_dcmi_simulator(void);

static inline const char *dcmi_code_text(int code)
{
    switch (code) {
    case DCMI_BAD_ARGUMENT:
    case DCMI_NO_DEVICE:
        return "no such device";
    case DCMI_NOT_PERMITTED:
        return "not permitted";
    case DCMI_TIMED_OUT:
        return "timed out";
    case DCMI_NOT_READY:
        return "booting";
    case DCMI_UPGRADING:
        return "upgrading";
    case DCMI_CLAIMED:
        return "held by another container";
    case DCMI_UNSUPPORTED:
        return "not supported";
    default:
        return "internal error";
    }
}

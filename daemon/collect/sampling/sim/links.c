/* The links' counts, which grow at the rates that the settings give. */
#include "base/auto.h"
#include "collect/sampling/sim/sensors.h"
#include "proto/clock.h"

#define MIB (1024.0 * 1024)
#define HCCS_WIRED_LINKS 7
#define ROCE_PACKET_BYTES 4096
#define FLITS_AT_BOOT 1000 /* so that an idle link is not taken for an unused one */

/* At full load; those of HCCS are for each link. */
#define HCCS_TX_MIB_PER_S 8000
#define HCCS_RX_MIB_PER_S 6000
#define ROCE_TX_MIB_PER_S 4000
#define ROCE_RX_MIB_PER_S 3000

struct totals {
    int64_t time_ns;
    int resets;
    double counts[HCCS_COUNTS];
};

static struct totals all_totals[SIM_DEVICES_MAX][CALL_SIO - CALL_HCCS + 1];

static int get(const struct sim_device *device, enum setting setting)
{
    return script_get(setting, device->id);
}

static bool is_traffic(enum sim_call call, size_t place)
{
    if (call == CALL_ROCE)
        return place == ROCE_TX_BYTES || place == ROCE_RX_BYTES || place == ROCE_TX_PACKETS ||
               place == ROCE_RX_PACKETS;
    return call == CALL_HCCS && place < HCCS_CRC_ERRORS;
}

/* The counts at that time. Traffic is taken to have flowed since boot, so that processes agree. */
static const double *advance(const struct sim_device *device, enum sim_call call, int64_t now_ns,
                             const double rates[static HCCS_COUNTS])
{
    struct totals *totals = &all_totals[device->id][call - CALL_HCCS];

    if (!totals->time_ns || totals->resets != get(device, SET_LINK_RESETS)) {
        *totals = (struct totals){ now_ns, get(device, SET_LINK_RESETS) };
        for (size_t i = 0; i < HCCS_COUNTS && !totals->resets; i++)
            totals->counts[i] = is_traffic(call, i) ? rates[i] * (double)now_ns / NS_PER_S : 0;
    }
    for (size_t i = 0; i < HCCS_COUNTS; i++)
        totals->counts[i] += rates[i] * (double)(now_ns - totals->time_ns) / NS_PER_S;
    totals->time_ns = now_ns;
    return totals->counts;
}

static double bytes_per_s(const struct sim_device *device, double full_mib_per_s)
{
    return full_mib_per_s * MIB * get(device, SET_LOAD) / 100;
}

static void count_hccs(const struct sim_device *device, struct dcmi_hccs_64 *hccs)
{
    int64_t now_ns = monotonic_ns();
    double rates[HCCS_COUNTS] = { 0 };

    for (int link = 1; link <= HCCS_WIRED_LINKS; link++) {
        rates[HCCS_TX_FLITS + link] = bytes_per_s(device, HCCS_TX_MIB_PER_S) / DCMI_HCCS_FLIT_BYTES;
        rates[HCCS_RX_FLITS + link] = bytes_per_s(device, HCCS_RX_MIB_PER_S) / DCMI_HCCS_FLIT_BYTES;
    }
    rates[HCCS_CRC_ERRORS + get(device, SET_HCCS_LINK)] = get(device, SET_HCCS_ERRORS);

    const double *counts =
        advance(device, CALL_HCCS, now_ns - now_ns % (DCMI_HCCS_RENEWAL_MS * NS_PER_MS), rates);
    for (size_t i = 0; i < HCCS_COUNTS; i++)
        hccs->counts[i] = (uint64_t)counts[i];
    for (int link = 1; link <= HCCS_WIRED_LINKS && !get(device, SET_LINK_RESETS); link++) {
        hccs->counts[HCCS_TX_FLITS + link] += FLITS_AT_BOOT;
        hccs->counts[HCCS_RX_FLITS + link] += FLITS_AT_BOOT;
    }
}

static int give(const void *answer, unsigned needed, void *buffer, unsigned *size)
{
    if (*size < needed)
        return DCMI_BAD_ARGUMENT;
    memcpy(buffer, answer, *size = needed);
    return 0;
}

static int read_hccs(const struct sim_device *device, unsigned item, void *buffer, unsigned *size)
{
    struct dcmi_hccs_64 wide = { 0 };
    struct dcmi_hccs_32 narrow = { 0 };
    bool is_wide = item == DCMI_INFO_HCCS_COUNTS_64 && !get(device, SET_NARROW_COUNTS);

    if (!is_wide && item != DCMI_INFO_HCCS_COUNTS_32)
        return DCMI_UNSUPPORTED;

    int code = sim_reach(device, CALL_HCCS);
    count_hccs(device, &wide);
    for (size_t i = 0; i < HCCS_COUNTS; i++)
        narrow.counts[i] = (uint32_t)wide.counts[i];
    return (is_wide ? give(&wide, sizeof(wide), buffer, size)
                    : give(&narrow, sizeof(narrow), buffer, size))
               ?: code;
}

static uint32_t count_errors(const struct sim_device *device, enum sim_call call,
                             enum setting setting)
{
    return (uint32_t)(uint64_t)*advance(device, call, monotonic_ns(),
                                        (double[HCCS_COUNTS]){ get(device, setting) });
}

static int read_pcie(const struct sim_device *device, void *buffer, unsigned *size)
{
    struct dcmi_pcie_errors errors = { 0 };
    int code = sim_reach(device, CALL_PCIE);

    errors.counts[PCIE_LCRC_ERRORS] = count_errors(device, CALL_PCIE, SET_PCIE_ERRORS);
    return give(&errors, sizeof(errors), buffer, size) ?: code;
}

static int read_sio(const struct sim_device *device, void *buffer, unsigned *size)
{
    struct dcmi_sio_errors errors = { 0 };
    int code = sim_reach(device, CALL_SIO);

    errors.counts[SIO_RX_ERRORS] = (uint16_t)count_errors(device, CALL_SIO, SET_SIO_ERRORS);
    return give(&errors, sizeof(errors), buffer, size) ?: code;
}

int sim_link_info(const struct sim_device *device, int topic, unsigned item, void *buffer,
                  unsigned *size)
{
    if (!device->model->has_links)
        return DCMI_UNSUPPORTED;
    if (topic == DCMI_INFO_HCCS)
        return read_hccs(device, item, buffer, size);
    if (topic == DCMI_INFO_PCIE && item == DCMI_INFO_PCIE_ERRORS)
        return read_pcie(device, buffer, size);
    if (topic == DCMI_INFO_SIO && item == DCMI_INFO_SIO_ERRORS && device->model->chips_per_card > 1)
        return read_sio(device, buffer, size);
    return DCMI_UNSUPPORTED;
}

int sim_pcie_lane_errors(const struct sim_device *device, struct dcmi_pcie_lane_errors *errors)
{
    if (device->model->hbm_mib) /* all but a 310P */
        return DCMI_UNSUPPORTED;

    int code = sim_reach(device, CALL_PCIE);
    *errors = (struct dcmi_pcie_lane_errors){
        .lcrc_errors = count_errors(device, CALL_PCIE, SET_PCIE_ERRORS),
    };
    return code;
}

int sim_roce(const struct sim_device *device, int port, struct dcmi_roce *roce)
{
    if (port != 0)
        return DCMI_BAD_ARGUMENT;
    if (!device->model->has_links)
        return DCMI_UNSUPPORTED;

    int code = sim_reach(device, CALL_ROCE);
    const double rates[HCCS_COUNTS] = {
        [ROCE_TX_BYTES] = bytes_per_s(device, ROCE_TX_MIB_PER_S),
        [ROCE_RX_BYTES] = bytes_per_s(device, ROCE_RX_MIB_PER_S),
        [ROCE_TX_PACKETS] = bytes_per_s(device, ROCE_TX_MIB_PER_S) / ROCE_PACKET_BYTES,
        [ROCE_RX_PACKETS] = bytes_per_s(device, ROCE_RX_MIB_PER_S) / ROCE_PACKET_BYTES,
        [ROCE_RX_BAD_FRAMES] = get(device, SET_ROCE_ERRORS),
        [ROCE_RX_FCS_ERRORS] = get(device, SET_ROCE_ERRORS),
        [ROCE_RETRIES] = get(device, SET_ROCE_RETRIES),
    };
    const double *counts = advance(device, CALL_ROCE, monotonic_ns(), rates);

    *roce = (struct dcmi_roce){ 0 };
    for (size_t i = 0; i < ROCE_COUNTS; i++)
        roce->counts[i] = (uint64_t)counts[i];
    return code;
}

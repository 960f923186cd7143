#include "server/monitor/links.h"

#include <math.h>

#define GIB (1024.0 * 1024 * 1024)

static const struct {
    enum link_kind kind;
    size_t place;
    const char *name, *help;
} link_counts[] = {
    { LINK_ROCE, ROCE_RX_PAUSES, "npu_chip_mac_rx_pause_num", "Pause frames received" },
    { LINK_ROCE, ROCE_TX_PAUSES, "npu_chip_mac_tx_pause_num", "Pause frames sent" },
    { LINK_ROCE, ROCE_RX_PFC_FRAMES, "npu_chip_mac_rx_pfc_pkt_num", "PFC frames received" },
    { LINK_ROCE, ROCE_TX_PFC_FRAMES, "npu_chip_mac_tx_pfc_pkt_num", "PFC frames sent" },
    { LINK_ROCE, ROCE_RX_BAD_FRAMES, "npu_chip_mac_rx_bad_pkt_num", "Bad frames received" },
    { LINK_ROCE, ROCE_TX_BAD_FRAMES, "npu_chip_mac_tx_bad_pkt_num", "Bad frames sent" },
    { LINK_ROCE, ROCE_RX_BAD_BYTES, "npu_chip_mac_rx_bad_oct_num", "Bad bytes received" },
    { LINK_ROCE, ROCE_TX_BAD_BYTES, "npu_chip_mac_tx_bad_oct_num", "Bad bytes sent" },
    { LINK_ROCE, ROCE_RX_FCS_ERRORS, "npu_chip_info_rx_fcs_num", "Frames with a wrong checksum" },
    { LINK_ROCE, ROCE_ECN_MARKS, "npu_chip_info_rx_ecn_num", "Congestion marks received" },
    { LINK_ROCE, ROCE_RX_PACKETS, "npu_chip_roce_rx_all_pkt_num", "Packets received" },
    { LINK_ROCE, ROCE_TX_PACKETS, "npu_chip_roce_tx_all_pkt_num", "Packets sent" },
    { LINK_ROCE, ROCE_RX_BAD_PACKETS, "npu_chip_roce_rx_err_pkt_num", "Bad packets received" },
    { LINK_ROCE, ROCE_TX_BAD_PACKETS, "npu_chip_roce_tx_err_pkt_num", "Bad packets sent" },
    { LINK_ROCE, ROCE_RX_CNPS, "npu_chip_roce_rx_cnp_pkt_num", "Congestion notices received" },
    { LINK_ROCE, ROCE_TX_CNPS, "npu_chip_roce_tx_cnp_pkt_num", "Congestion notices sent" },
    { LINK_ROCE, ROCE_RETRIES, "npu_chip_roce_new_pkt_rty_num", "Packets sent again" },
    { LINK_ROCE, ROCE_OUT_OF_ORDER, "npu_chip_roce_out_of_order_num", "Packets out of order" },
    { LINK_ROCE, ROCE_QP_ERRORS, "npu_chip_roce_qp_status_err_num", "Queue pair errors" },
    { LINK_ROCE, ROCE_UNEXPECTED_ACKS, "npu_chip_roce_unexpected_ack_num", "Unexpected ACKs" },
    { LINK_ROCE, ROCE_VERIFICATION_ERRORS, "npu_chip_roce_verification_err_num",
      "Packets that failed verification" },
    { LINK_SIO, SIO_TX_ERRORS, "npu_chip_info_sio_crc_tx_err_cnt", "CRC errors to the other chip" },
    { LINK_SIO, SIO_RX_ERRORS, "npu_chip_info_sio_crc_rx_err_cnt",
      "CRC errors from the other chip" },
};

static double link_count(const struct labelled_chip *chip, enum link_kind kind, size_t place)
{
    return chip->links[kind] ? (double)chip->links[kind]->counts.values[place] : NAN;
}

static double link_rate(const struct labelled_chip *chip, enum link_kind kind, size_t place)
{
    return chip->links[kind] && chip->links[kind]->has_rates ? chip->links[kind]->rates[place]
                                                             : NAN;
}

static double hccs_count(const struct labelled_chip *chip, size_t place)
{
    return link_count(chip, LINK_HCCS, place);
}

/* What the driver's own bandwidth call, and so npu-exporter, calls a GB is a GiB. */
static double hccs_gib_per_s(const struct labelled_chip *chip, size_t place)
{
    return link_rate(chip, LINK_HCCS, place) * DCMI_HCCS_FLIT_BYTES / GIB;
}

static double hccs_total_gib_per_s(const struct labelled_chip *chip, size_t first)
{
    const struct link_meter *meter = chip->links[LINK_HCCS];

    return meter && meter->has_rates ? link_meter_hccs_bytes(meter, first) / GIB : NAN;
}

static double roce_mb_per_s(const struct labelled_chip *chip, size_t place)
{
    return link_rate(chip, LINK_ROCE, place) / 1e6;
}

static double pcie_errors(const struct labelled_chip *chip, size_t first)
{
    double sum = 0;

    for (size_t place = first; place < PCIE_COUNTS; place++)
        sum += link_count(chip, LINK_PCIE, place);
    return sum;
}

#define HCCS "npu_chip_info_hccs_"

/* A name that ends in an underscore stands for a family for each HCCS link. */
static const struct link_family {
    const char *name;
    double (*value)(const struct labelled_chip *chip, size_t place);
    size_t place;
    const char *help;
} link_families[] = {
    { HCCS "statistic_info_tx_cnt_", hccs_count, HCCS_TX_FLITS, "Flits of 20 bytes sent" },
    { HCCS "statistic_info_rx_cnt_", hccs_count, HCCS_RX_FLITS, "Flits of 20 bytes received" },
    { HCCS "statistic_info_crc_err_cnt_", hccs_count, HCCS_CRC_ERRORS, "CRC errors" },
    { HCCS "bandwidth_info_tx_", hccs_gib_per_s, HCCS_TX_FLITS, "Sent (GiB/s)" },
    { HCCS "bandwidth_info_rx_", hccs_gib_per_s, HCCS_RX_FLITS, "Received (GiB/s)" },
    { HCCS "bandwidth_info_total_tx", hccs_total_gib_per_s, HCCS_TX_FLITS, "Sent in all (GiB/s)" },
    { HCCS "bandwidth_info_total_rx", hccs_total_gib_per_s, HCCS_RX_FLITS,
      "Received in all (GiB/s)" },
    { "npu_chip_info_bandwidth_tx", roce_mb_per_s, ROCE_TX_BYTES, "Sent over RoCE (MB/s)" },
    { "npu_chip_info_bandwidth_rx", roce_mb_per_s, ROCE_RX_BYTES, "Received over RoCE (MB/s)" },
    { "npuprof_npu_pcie_errors_total", pcie_errors, 0, "Errors and retries of the PCIe link" },
};

static void expose_link_family(struct exposition *out, const chips *all,
                               const struct link_family *family)
{
    bool is_of_each = family->name[strlen(family->name) - 1] == '_';
    char name[64];

    for (int link = is_of_each ? HCCS_FIRST_LINK : 0; link <= (is_of_each ? HCCS_LAST_LINK : 0);
         link++) {
        snprintf(name, sizeof(name), "%s%.0d", family->name, link); /* 0 prints as nothing */
        exposition_family(out, name, family->help);
        VECTOR_FOREACH (chip, all)
            chip_sample(out, chip, NULL, family->value(chip, family->place + link));
    }
}

void links_expose(struct exposition *out, chips *all, struct links *links)
{
    links_note_scrape(links);
    VECTOR_FOREACH (chip, all)
        for (enum link_kind kind = 0; kind < LINK_KIND_COUNT && chip->npu.state == NPU_OK; kind++)
            chip->links[kind] = links_meter(links, chip->npu.device.id, kind);

    for (size_t i = 0; i < LENGTH(link_families); i++)
        expose_link_family(out, all, &link_families[i]);
    for (size_t i = 0; i < LENGTH(link_counts); i++) {
        exposition_family(out, link_counts[i].name, link_counts[i].help);
        VECTOR_FOREACH (chip, all)
            chip_sample(out, chip, NULL,
                        link_count(chip, link_counts[i].kind, link_counts[i].place));
    }
}

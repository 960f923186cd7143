/* The links' cumulative counts. The driver's bandwidth calls are not used, since they sleep. */
#include "collect/sampling/child/chip.h"

#include "base/auto.h"

_Static_assert(HCCS_COUNTS <= WIRE_COUNTS_MAX && ROCE_COUNTS <= WIRE_COUNTS_MAX, "counts fit");

#define READ_INFO(chip, topic, item, buffer) \
    library_info(&(chip)->address, topic, item, buffer, &(unsigned){ sizeof(*(buffer)) })

#define COPY_COUNTS(to, from)                          \
    for (size_t i = 0; i < LENGTH((from).counts); i++) \
    (to)->values[i] = (from).counts[i]

static int count_hccs_64(struct chip *chip, struct wire_counts *counts)
{
    struct dcmi_hccs_64 hccs = { 0 };
    int code = READ_INFO(chip, DCMI_INFO_HCCS, DCMI_INFO_HCCS_COUNTS_64, &hccs);

    COPY_COUNTS(counts, hccs);
    return code;
}

static int count_hccs_32(struct chip *chip, struct wire_counts *counts)
{
    struct dcmi_hccs_32 hccs = { 0 };
    int code = READ_INFO(chip, DCMI_INFO_HCCS, DCMI_INFO_HCCS_COUNTS_32, &hccs);

    COPY_COUNTS(counts, hccs);
    counts->is_narrow = true;
    return code;
}

/* Keeps to the form that has worked: the driver logs each call that fails. */
static int count_hccs(struct chip *chip, struct wire_counts *counts)
{
    int code = chip->hccs_bits == 32 ? count_hccs_32(chip, counts) : count_hccs_64(chip, counts);

    if (code != 0 && chip->hccs_bits == 0)
        code = count_hccs_32(chip, counts);
    if (code == 0)
        chip->hccs_bits = counts->is_narrow ? 32 : 64;
    return code;
}

static int count_roce(struct chip *chip, struct wire_counts *counts)
{
    struct dcmi_roce roce = { 0 };
    int code = library_roce(&chip->address, 0, &roce);

    COPY_COUNTS(counts, roce);
    return code;
}

static int count_pcie_lanes(struct chip *chip, struct wire_counts *counts)
{
    struct dcmi_pcie_lane_errors errors = { 0 };
    int code = library_pcie_lane_errors(&chip->address, &errors);

    counts->values[PCIE_RX_ERRORS] = errors.pcs_rx_errors;
    counts->values[PCIE_LCRC_ERRORS] = (uint64_t)errors.lcrc_errors + errors.dcrc_errors;
    return code;
}

static int count_pcie(struct chip *chip, struct wire_counts *counts)
{
    struct dcmi_pcie_errors errors = { 0 };
    int code = READ_INFO(chip, DCMI_INFO_PCIE, DCMI_INFO_PCIE_ERRORS, &errors);

    if (code == DCMI_UNSUPPORTED)
        return count_pcie_lanes(chip, counts);
    COPY_COUNTS(counts, errors);
    return code;
}

static int count_sio(struct chip *chip, struct wire_counts *counts)
{
    struct dcmi_sio_errors errors = { 0 };
    int code = READ_INFO(chip, DCMI_INFO_SIO, DCMI_INFO_SIO_ERRORS, &errors);

    COPY_COUNTS(counts, errors);
    return code;
}

int chip_count_link(struct chip *chip, enum link_kind link, struct wire_counts *counts)
{
    static int (*const calls[LINK_KIND_COUNT])(struct chip *, struct wire_counts *) = {
        [LINK_HCCS] = count_hccs,
        [LINK_ROCE] = count_roce,
        [LINK_PCIE] = count_pcie,
        [LINK_SIO] = count_sio,
    };

    return link < LINK_KIND_COUNT ? calls[link](chip, counts) : DCMI_UNSUPPORTED;
}

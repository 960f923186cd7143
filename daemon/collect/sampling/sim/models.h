/* The chips that the simulator plays. Figures follow published npu-smi listings, if any. */
#pragma once

#include <stdbool.h>

struct load_range {
    double idle, busy;
};

struct model {
    const char *key; /* as the `chip` setting names it */
    const char *name, *npu_name;
    unsigned pci_product;
    int cards, chips_per_card;
    int first_card, card_stride;
    unsigned aicores;
    struct load_range mhz, watts, celsius, used_mib;
    unsigned hbm_mib, hbm_mhz, ddr_mib, ddr_mhz; /* 0 where it has none */
    bool is_v2;
    bool has_info;      /* throttle reasons and the use of each core */
    bool has_vector;    /* vector core utilisation */
    bool has_links;     /* HCCS and RoCE counters, and PCIe's in their newer form */
    bool has_mcu_power; /* instead of the chip's own */
};

/* The default comes first. Ends with a row that has no key. */
extern const struct model models[];

/* libdcmi.so, loaded at run time. Any symbol may be missing: calling it gives DCMI_UNSUPPORTED. */
#pragma once

#include <stdbool.h>

#include "collect/sampling/dcmi.h"
#include "collect/sampling/wire.h"

struct chip_address {
    int card, index; /* -1 in the v2 family */
    int logic_id;
};

/*
 * Loads and starts the library at `path`, or with NULL at the driver's usual paths. Fills `hello`,
 * and an address for each of its devices. On failure hello->problem says why.
 */
bool library_open(const char *path, const char *root, struct wire_hello *hello,
                  struct chip_address addresses[static WIRE_DEVICES_MAX]);

#define X(name, symbol, v2_symbol, parameters, arguments) \
    int library_##name(const struct chip_address *address, DCMI_UNWRAP parameters);
DCMI_CHIP_CALLS(X)
#undef X

int library_ddr(const struct chip_address *address, struct dcmi_ddr *ddr);
int library_card_power(const struct chip_address *address, int *deciwatts);

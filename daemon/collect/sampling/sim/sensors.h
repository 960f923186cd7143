/* What a simulated device answers. Each function is the body of one call in dcmi.h. */
#pragma once

#include "collect/sampling/sim/script.h"

struct sim_device {
    const struct model *model;
    int id, card, index;
    bool failed_at_init;
};

#define X(name, symbol, v2_symbol, parameters, arguments) \
    int sim_##name(const struct sim_device *device, DCMI_UNWRAP parameters);
DCMI_CHIP_CALLS(X)
#undef X

int sim_ddr(const struct sim_device *device, struct dcmi_ddr *ddr);
int sim_card_power(const struct sim_device *device, int *deciwatts);

/* The topics of sim_info() that are about links. */
int sim_link_info(const struct sim_device *device, int topic, unsigned item, void *buffer,
                  unsigned *size);

/* Plays the faults that any call to the device can meet. Gives the call's code. */
int sim_reach(const struct sim_device *device, enum sim_call call);

void sim_sleep_ms(int ms);

/* The host's CPU, memory and pressure stalls. */
#pragma once

#include "collect/sampling/round.h"

/* Starts as all zeroes. */
struct machine {
    struct ratio cpu, pressure[3];
};

void machine_sample(struct machine *machine, struct round *round);

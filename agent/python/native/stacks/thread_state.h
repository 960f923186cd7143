/* Whether a thread of this process is running, or what it waits for. */
#pragma once

#include <stdint.h>
#include <time.h>

#include "agent/lib/descriptor.h"
#include "proto/records.h"

/* Empty when all but `tid` and `clock` is zero. */
struct state_probe {
    uint32_t tid;
    clockid_t clock;                            /* of its processor time */
    struct descriptor stat, schedstat, syscall; /* in /proc, opened at first need */
    uint64_t ran_ns, queued_ns;                 /* in all, when schedstat was last read */
};

/* `gil` is its address, or 0. `chance` is a random number from 0 to 1. */
enum record_state state_probe_read(struct state_probe *probe, uintptr_t gil, double chance);
void state_probe_close(struct state_probe *probe);

/*
 * CANN's MSPTI, loaded at run time. It reports each kernel and collective that has ended, in
 * buffers that it asks us for. Only one thread may call these.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/control.h"

enum mspti_kind {
    MSPTI_KERNEL = 2,
    MSPTI_COMMUNICATION = 9,
};

/* Times are of CLOCK_REALTIME. The texts are the library's, and last as long as the process. */
struct __attribute__((packed)) mspti_kernel {
    uint32_t kind;
    uint64_t start, end;
    uint32_t device, stream;
    uint64_t correlation;
    const char *type, *name;
};

struct __attribute__((packed)) mspti_communication {
    uint32_t kind, data_type;
    uint64_t count;
    uint32_t device, stream;
    uint64_t start, end;
    const char *algorithm, *name, *group;
    uint64_t correlation;
};

union mspti_record {
    struct mspti_kernel kernel;
    struct mspti_communication communication;
};

/* Whether kernels will come. `problem` says why not, or what else will be missing, or is empty. */
bool mspti_start(char problem[static CONTROL_PROBLEM_MAX]);

/* Makes the records so far ready to be read. */
void mspti_flush(void);
/* The same with those that are still on the device. No more come after them. */
void mspti_stop(void);
/* After the last reading. It ends the device's collection, which can take a second. */
void mspti_release(void);

/* Hands the records of the oldest buffer to `take`. False if none is ready. */
bool mspti_read(void (*take)(const union mspti_record *record));

/* How many records found no buffer to wait in, since the last call. */
uint64_t mspti_take_drops(void);

bool mspti_is_preloaded(void);

void mspti_forget(void); /* in a forked child */

/*
 * level=kernel. Kernels arrive as they end, and often before the times of their step do. So each
 * is held until its place is certain, and enters the receipt only as it is written.
 */
#pragma once

#include "session/record/kernel_rows.h"

/* Begins as zeroes but for the writer in `tables`. */
struct kernels {
    struct kernel_tables tables;
    VECTOR(struct kernel_device *) devices; /* a profile each */
    struct kernel_device *latest;
    size_t held;
    int64_t closed_ns; /* when the last step of a window in steps ended; else UNKNOWN */
    bool is_complete;  /* nothing more will come, so nothing is held back */
};

/* False past the limit on devices, and without memory. */
bool kernels_hold(struct kernels *kernels, struct source *source, uint16_t device,
                  const struct live_kernel *kernel);

/* After the steps have got their batches. */
void kernels_write(struct kernels *kernels, int64_t now_ns);
void kernels_clear(struct kernels *kernels);

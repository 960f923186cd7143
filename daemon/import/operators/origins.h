/*
 * What a trace knows of the operator that starts at a time: where it ran, and who launched it.
 * A launch is told by an arrow, whose tail and head are separate events with one id.
 */
#pragma once

#include "import/operators/kernels.h"

enum origin_kind {
    ORIGIN_PLACE,
    ORIGIN_LAUNCH, /* by the framework */
    ORIGIN_CALL,   /* by CANN */
};

struct arrow_end {
    uint64_t id;
    int64_t time_ns;
    int32_t track; /* of a tail */
    uint8_t kind;  /* enum origin_kind */
    bool is_head;
};

void origins_add_arrow_end(struct loader *loader, struct arrow_end end);
void origins_add_place(struct loader *loader, int64_t start_ns, int64_t track, int64_t stream);

/* After an output's last trace. */
void origins_prepare(struct loader *loader);

/* Fills in what is unknown of the kernel's place and launches. */
void origins_recall(struct loader *loader, struct kernel *kernel);

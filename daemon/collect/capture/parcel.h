/* What the event loop hands to a capture's scribe. Times are on the monotonic clock. */
#pragma once

#include <sys/queue.h>

#include "collect/agents/tap.h"
#include "collect/sampling/sampler.h"
#include "session/record/replay.h"

enum parcel_type {
    PARCEL_OPEN,      /* time_ns, unix_ns */
    PARCEL_CLOSE,     /* time_ns; text: why */
    PARCEL_ROUND,     /* time_ns: before the rings were read; ended */
    PARCEL_MARK,      /* time_ns, text */
    PARCEL_WARNING,   /* text: the code; detail: the message */
    PARCEL_HOST_FACT, /* text, detail */
    PARCEL_DEVICE,    /* data: a struct device */
    PARCEL_SAMPLES,   /* data: an array of struct sample */

    /* About one source. They are numbered from 0 in the order of their joining. */
    PARCEL_JOIN,         /* time_ns, join */
    PARCEL_LEAVE,        /* time_ns */
    PARCEL_CATALOG,      /* data: its next entries */
    PARCEL_FACT,         /* text, detail: one that the daemon states */
    PARCEL_PLACEMENT,    /* device */
    PARCEL_SEGMENT,      /* segment, which is handed over; size: its bytes */
    PARCEL_DROPS,        /* drops */
    PARCEL_UNENDED_SPAN, /* span */
    PARCEL_TYPE_COUNT,
};

/* Begins a block from malloc() that threads share and nobody changes. Its last holder frees it. */
struct loan {
    _Atomic unsigned holders;
};

static inline void loan_return(struct loan *loan)
{
    if (loan && --loan->holders == 0)
        free(loan);
}

struct parcel {
    enum parcel_type type;
    uint32_t source;
    int64_t time_ns;
    const char *text, *detail; /* these and `data` are copied when the parcel is posted */
    const void *data;
    size_t size;
    struct loan *loan; /* if set, `segment` is only lent, and lies in this */
    union {
        int64_t unix_ns;
        struct clock_pair ended;
        struct {
            pid_t pid;
            bool has_counter_ticks;
            int64_t clock_offset_ns;
        } join;
        int device;
        struct segment *segment;
        struct {
            int cause; /* enum drop_cause */
            int64_t events;
        } drops;
        struct unended_span span;
    };
    STAILQ_ENTRY(parcel) link;
};

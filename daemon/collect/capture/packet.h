/* What the event loop hands to a capture's consumer. Times are on the monotonic clock. */
#pragma once

#include <sys/queue.h>

#include "collect/agents/arena_reader.h"
#include "collect/sampling/sampler.h"
#include "session/record/replay.h"

enum packet_type {
    PACKET_OPEN,      /* time_ns, unix_ns */
    PACKET_MIDSTREAM, /* the agents were recording already, for the flight recorder */
    PACKET_CLOSE,     /* time_ns; text: why */
    PACKET_ROUND,     /* time_ns: before the rings were read; ended */
    PACKET_MARK,      /* time_ns, text */
    PACKET_WARNING,   /* text: the code; detail: the message */
    PACKET_HOST_FACT, /* text, detail */
    PACKET_DEVICE,    /* data: a struct device */
    PACKET_SAMPLES,   /* data: an array of struct sample */

    /* About one source. They are numbered from 0 in the order of their joining. */
    PACKET_JOIN,         /* time_ns, join */
    PACKET_LEAVE,        /* time_ns */
    PACKET_CATALOG,      /* data: its next entries */
    PACKET_FACT,         /* text, detail: one that the daemon states */
    PACKET_PLACEMENT,    /* device */
    PACKET_SEGMENT,      /* segment, which is handed over; size: its bytes */
    PACKET_DROPS,        /* drops */
    PACKET_UNENDED_SPAN, /* span */
    PACKET_TYPE_COUNT,
};

/* Begins a block from malloc() that threads share and nobody changes. Its last holder frees it. */
struct refcount {
    _Atomic unsigned holders;
};

static inline void refcount_drop(struct refcount *refcount)
{
    if (refcount && --refcount->holders == 0)
        free(refcount);
}

struct packet {
    enum packet_type type;
    uint32_t source;
    int64_t time_ns;
    const char *text, *detail; /* these and `data` are copied when the packet is enqueued */
    const void *data;
    size_t size;
    struct refcount *refcount; /* if set, `segment` is shared, and lies in what this counts */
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
    STAILQ_ENTRY(packet) link;
};

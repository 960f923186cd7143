/*
 * The records that an agent writes to its rings. One record is one event in the receipt.
 *
 * Agents outlive daemons, so this layout only ever grows: a new need gets a new kind. A daemon
 * skips kinds that it does not know, and counts them.
 *
 * Times are nanoseconds of the agent's CLOCK_MONOTONIC, except where a field says ticks.
 */
#pragma once

#include <stdint.h>

#define RECORD_ALIGN 8u
#define RECORD_ID_MAX 256u    /* bytes of a request id */
#define RECORD_TEXT_MAX 1024u /* bytes of an attribute's text */
#define RECORD_REASON_MAX 32u /* bytes of a finish reason */
#define RECORD_UNKNOWN UINT32_MAX

enum record_kind {
    RECORD_PADDING = 1, /* fills the end of a ring; no event */
    RECORD_THREAD,      /* names the thread that writes what follows; no event */
    RECORD_NESTED_SPAN,
    RECORD_SPAN,
    RECORD_COUNTER,
    RECORD_REQUEST,
    RECORD_TOKENS,
    RECORD_BATCH,
    RECORD_BATCH_END,
    RECORD_PROXY_SPAN,
    RECORD_PROXY_COUNTER,
    RECORD_STEP,
    RECORD_KERNEL,
    RECORD_COLLECTIVE,
    RECORD_STACK, /* no event: samples have a receipt of their own */
};

struct record {
    uint32_t kind_and_size; /* size in bytes, header included, above the kind's 8 bits */
    uint32_t argument;      /* each kind says what it is */
};

/* Argument: the thread's id. */
struct record_thread {
    struct record header;
    char name[16];
};

/* Argument: the name. Without attributes, a RECORD_SPAN has this layout too. */
struct record_span {
    struct record header;
    uint64_t start, end; /* ticks in a RECORD_NESTED_SPAN */
    /* A RECORD_SPAN goes on with attributes, up to its size. */
};

/* A span of another thread than the one that writes it. Attributes follow here too. */
struct record_proxy_span {
    struct record_span span;
    uint64_t tid;
};

enum attribute_type {
    ATTRIBUTE_INTEGER,
    ATTRIBUTE_NUMBER,
    ATTRIBUTE_TEXT
};

struct record_attribute {
    uint32_t name, type;
    union {
        int64_t integer;
        double number;
        uint64_t text_size; /* the text follows, padded to RECORD_ALIGN */
    };
};

/* Argument: the name. */
struct record_counter {
    struct record header;
    uint64_t ticks; /* nanoseconds in a RECORD_PROXY_COUNTER */
    double value;
};

/*
 * The kinds below tell one story from many rings. The daemon replays them in the order in which
 * they were written, which respects cause and effect; `time` may be back-dated.
 */
struct record_stamp {
    uint64_t written, time;
};

enum request_event {
    REQUEST_ARRIVED,
    REQUEST_SCHEDULED,
    REQUEST_PREEMPTED,
    REQUEST_FINISHED,
    REQUEST_UPDATED,
    REQUEST_SUBMITTED,
    REQUEST_QUEUED,
    REQUEST_EVENT_COUNT,
};

/* Argument: the enum request_event. Counts may be RECORD_UNKNOWN. */
struct record_request {
    struct record header;
    struct record_stamp stamp;
    uint64_t remote_kv_ns;
    uint32_t input_tokens, output_tokens, cached_tokens;
    uint16_t id_size, reason_size, caller_id_size, reserved[3];
    /* The id, the reason and the caller's id follow, with no terminators. */
};

/* Argument: how many outputs follow. */
struct record_tokens {
    struct record header;
    struct record_stamp stamp;
};

struct record_output {
    uint32_t tokens, id_size; /* the id follows, padded to four bytes */
};

enum graph_mode {
    GRAPH_UNKNOWN,
    GRAPH_EAGER,
    GRAPH_REPLAYED
};

/* Argument: how many members follow. Counts may be RECORD_UNKNOWN. */
struct record_batch {
    struct record header;
    struct record_stamp stamp;
    uint64_t handle;      /* pairs it with its end, within the process */
    uint64_t engine_step; /* counted from 1 at the engine's start; 0 if unknown */
    double kv_usage;      /* 0 to 1; negative if unknown */
    uint32_t scheduler;   /* tells apart the schedulers of one process */
    uint32_t running, waiting, kv_blocks, draft_tokens, graph_mode;
};

/* What kept the head of the queue out of a batch. */
enum hold {
    HOLD_UNKNOWN,
    HOLD_SEQUENCES,
    HOLD_TOKENS,
    HOLD_KV_BLOCKS,
    HOLD_REMOTE_KV,
    HOLD_ADAPTER,
    HOLD_GRAMMAR,
    HOLD_POLICY,
    HOLD_COUNT
};

/* It ends a RECORD_BATCH if there is room for it after the members and their padding. */
struct record_batch_hold {
    uint32_t held_by, reserved;
};

struct record_member {
    uint32_t tokens, sequence_length;
    uint16_t is_prefill, id_size; /* the id follows, padded to four bytes */
};

/* Argument: the draft tokens that were accepted, or RECORD_UNKNOWN. */
struct record_batch_end {
    struct record header;
    struct record_stamp stamp;
    uint64_t handle;
};

/*
 * Argument: the padded size, or RECORD_UNKNOWN. Each record of a rank's step says all that is known
 * of it so far, and `host_start` tells which step it is. The other times are 0 while unknown.
 */
struct record_step {
    struct record header;
    uint64_t engine_step; /* its batch's, or 0 */
    uint64_t host_start, host_prepared, host_launched, host_end;
    uint64_t device_start, device_launched, device_end;
    uint32_t graph_mode, is_dummy;
};

/* Argument: the name. */
struct record_kernel {
    struct record header;
    uint64_t start, end;
    uint32_t task_type; /* a name, such as KERNEL_AICORE */
    uint16_t device, stream;
};

struct record_collective {
    struct record_kernel kernel; /* with no task type */
    uint64_t count;              /* of its elements */
    uint32_t data_type;          /* MSPTI's number for theirs */
    uint32_t group;              /* a name */
};

enum record_state {
    THREAD_UNKNOWN,
    THREAD_RUNNING,
    THREAD_AWAITING_GIL,
    THREAD_RUNNABLE,
    THREAD_BLOCKED,
    THREAD_STATE_COUNT,
};

enum gil_hold {
    GIL_UNKNOWN,
    GIL_NOT_HELD,
    GIL_HELD
};

/*
 * A sample of a thread's Python stack. Argument: the thread's id. Its frames follow, outermost
 * first; there are none if it was torn. It refers to no other record, so any may be forgotten.
 */
struct record_stack {
    struct record header;
    uint64_t start;                  /* of the time that it stands for */
    uint32_t duration_ns, offset_ns; /* that time, and the moment in it when it was taken */
    uint32_t serial;                 /* counts the process's samples: a gap is a loss */
    uint32_t missed;                 /* periods just before it, in which the sampler did not run */
    uint32_t span;                   /* the name of the innermost, or RECORD_UNKNOWN */
    uint16_t hz;
    uint8_t state, gil_hold;
    char thread_name[16];
};

struct record_frame {
    uint16_t function, file; /* each a CATALOG_FRAME_NAME */
    uint32_t line;           /* 0 if unknown */
};

#define RECORD_FRAMES_MAX 256u
#define RECORD_STACK_SIZE_MAX \
    (sizeof(struct record_stack) + RECORD_FRAMES_MAX * sizeof(struct record_frame))

#define RECORD_SIZE_MAX 0xfffff8u

static inline struct record record_header(enum record_kind kind, uint32_t size, uint32_t argument)
{
    return (struct record){ size << 8 | kind, argument };
}

static inline enum record_kind record_kind(const struct record *record)
{
    return (enum record_kind)(record->kind_and_size & 0xff);
}

static inline uint32_t record_size(const struct record *record)
{
    return record->kind_and_size >> 8;
}

static inline uint64_t record_pad(uint64_t size, uint64_t alignment)
{
    return (size + alignment - 1) & ~(alignment - 1);
}

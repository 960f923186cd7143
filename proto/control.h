/*
 * Control messages, one to a SOCK_SEQPACKET datagram.
 *
 * A connection is either an agent's or a single request:
 *
 *     agent                       daemon        requester                  daemon
 *     HELLO + arena       ---->                 OPEN_ or CLOSE_WINDOW --->
 *                         <----   OPERATOR_ORDER                      <--- REPLY (+ session file)
 *                         <----   SET_WINDOW
 *     ACKNOWLEDGE         ---->                 or FETCH_TABLE        --->
 *     FACTS_CHANGED       ---->                                       <--- REPLY (+ CSV file)
 *                         <----   ASK_FOR_STACKS
 *     STACKS              ---->                 or OPERATOR_REPORT  ---> (+ result file)
 *                                                                   <--- REPLY
 *
 * Messages may grow at their ends. Either side ignores types that it does not know.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CONTROL_VERSION 1u
#define CONTROL_DEFAULT_SOCKET "/run/npuprof/agent.sock"
#define CONTROL_TEXT_MAX (60u << 10)
#define CONTROL_INSTANCE_MAX 256u
#define CONTROL_ORDER_MAX 1024u
#define CONTROL_PROBLEM_MAX 512u

enum control_type {
    CONTROL_HELLO = 1,
    CONTROL_SET_WINDOW,
    CONTROL_ACKNOWLEDGE,
    CONTROL_FACTS_CHANGED,
    CONTROL_OPEN_WINDOW,
    CONTROL_CLOSE_WINDOW,
    CONTROL_REPLY,
    CONTROL_FETCH_TABLE, /* of a window that it closed: {"session", "table"}. Gives a CSV file */
    CONTROL_OPERATOR_ORDER,
    CONTROL_OPERATOR_REPORT, /* {"ticket", "state", "steps", "pause_ns", "file", "message"} */
    CONTROL_ASK_FOR_STACKS,  /* only of an agent with FACT_REPORTS_STACKS */
    CONTROL_STACKS,
};

enum tick_source {
    TICKS_MONOTONIC,
    TICKS_COUNTER
};

struct control_hello {
    uint32_t type, version;
    uint32_t ring_size, tick_source;
    int64_t clock_offset_ns; /* of the agent's time namespace */
};

/* SET_WINDOW and its ACKNOWLEDGE. */
struct control_window {
    uint32_t type;
    uint32_t window;   /* 0: do not record. Otherwise differs from the one before */
    uint32_t detail;   /* enum npuprof_detail bits, and the CONTROL_DETAIL ones */
    uint32_t stack_hz; /* the first release ends before this */
};
#define CONTROL_WINDOW_SIZE_MIN offsetof(struct control_window, stack_hz)
#define CONTROL_STACK_HZ_MAX 1000

#define FACT_REPORTS_STACKS "reports_stacks"
struct control_stacks {
    uint32_t type, reserved;
    /* A RECORD_STACK follows for each thread, with no times. */
};

/* No session takes this window's events: it is open for the flight recorder alone. */
#define CONTROL_DETAIL_RECORDER_ONLY (1u << 30)

/*
 * Record MSPTI's kernels. Where this changes, the ACKNOWLEDGE waits until MSPTI has started, or
 * until its last kernels are in the ring, and then has this layout.
 */
#define CONTROL_DETAIL_KERNELS (1u << 29)
struct control_acknowledgement {
    struct control_window window;
    uint32_t records_kernels;
    char kernel_problem[CONTROL_PROBLEM_MAX]; /* what is missing, why, and the remedy; or empty */
};

/*
 * Only to an agent with the fact "takes_operator_orders". It holds from the next SET_WINDOW, for as
 * long as that has CONTROL_DETAIL_OPERATORS.
 */
#define CONTROL_DETAIL_OPERATORS (1u << 31)
struct control_order {
    uint32_t type;
    /* {"ticket", "level", "aic_metrics", "stacks", "shapes", "memory", "steps", "seconds"} */
    char json[CONTROL_ORDER_MAX]; /* terminated */
};

struct control_request {
    uint32_t type, version;
    char instance[CONTROL_INSTANCE_MAX], instance_id[CONTROL_INSTANCE_MAX]; /* terminated */
    /* Parameters follow, as a JSON object or nothing. */
};

struct control_reply {
    uint32_t type, http_status;
    /* The JSON that the HTTP route would answer follows. */
};

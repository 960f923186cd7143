/* The devices of one machine, as a log of tasks whose times are computed, never measured.
 *
 * All processes that name one file in $STANDIN_NPU_TIMELINE share it, and it is the ground truth
 * that tests read. A task's times are filled in as soon as they follow from what has been launched,
 * so they usually lie ahead. Times are nanoseconds of CLOCK_MONOTONIC, and 0 while unknown. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum standin_kind {
    /* On a device. */
    STANDIN_KERNEL,
    STANDIN_COLLECTIVE, /* starts when its rank arrives, and ends on all ranks at once */
    STANDIN_RECORD,     /* of an event */
    STANDIN_WAIT,       /* of a stream for an event */
    STANDIN_STALL,      /* a kernel that runs until standin_resume() */
    /* On the host, named "CALL CALLER". */
    STANDIN_SYNC,
    STANDIN_DRAIN,
    STANDIN_ILLEGAL,
    STANDIN_CAPTURED, /* an event's record went into a graph */
};

/* tests/e2e/helpers/npu_standin.py reads this layout. */
struct standin_task {
    int64_t queued_ns;   /* the host made the call */
    int64_t launched_ns; /* it left the host's task queue */
    int64_t start_ns, end_ns;
    int64_t duration_ns; /* without any wait for other ranks */
    uint64_t elements;   /* of a collective */
    uint32_t name;
    uint32_t group, group_size; /* of a collective; the group is a name */
    uint32_t graph;             /* the one whose replay this is part of, or 0 */
    uint32_t step;              /* from standin_set_step() */
    uint32_t awaited;           /* the record that a wait is for */
    uint32_t next;              /* in its stream */
    uint16_t stream;
    uint8_t device, kind;
};

int64_t standin_now_ns(void);
void standin_sleep_until(int64_t time_ns);

uint32_t standin_intern(const char *text);
const char *standin_name(uint32_t name); /* valid for the life of the process */

uint16_t standin_add_stream(void);

/* Returns the task's index, which is never 0. It is launched `delay_ns` after the later of now and
 * `after_ns`. */
uint32_t standin_append(struct standin_task task, int64_t after_ns, int64_t delay_ns);
struct standin_task standin_task_at(uint32_t index);
uint32_t standin_last_of(uint16_t stream);
bool standin_has_ended(uint32_t index);
void standin_await(uint32_t index);

/* Ends the stalls of all devices. */
void standin_resume(void);

/* For a profiler: start with `*cursor = standin_task_count()`. Gives the device's kernels and
 * collectives in the order of their launch, each only once it has ended. Any thread may call it. */
uint32_t standin_task_count(void);
bool standin_next_finished(int device, uint32_t *cursor, struct standin_task *task);

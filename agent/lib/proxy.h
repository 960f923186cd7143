/*
 * For a library that has the agent built in, and records on one thread what others did earlier.
 * None of this is exported.
 */
#pragma once

#include <pthread.h>

#include "agent/npuprof.h"
#include "proto/arena.h"
#include "proto/control.h"
#include "proto/records.h"

/*
 * `watcher` is called once a window is open, and again before it closes. The daemon gets its answer
 * only afterwards, so the second call may still record. Set it before npuprof_open().
 */
void proxy_watch_windows(void (*watcher)(bool is_open));

/* As npuprof_enabled(), but false while only the flight recorder listens. */
bool proxy_is_in_session(void);

/* With every signal blocked. Returns 0 or a negative errno. */
int proxy_start_thread(pthread_t *thread, void *(*run)(void *));

void proxy_record_span(uint32_t tid, uint32_t name, uint64_t start_ns, uint64_t end_ns,
                       const struct npuprof_attribute *attributes, size_t count);
void proxy_record_counter(uint32_t name, uint64_t time_ns, double value);

/* As npuprof_window_close(), for CONTROL_FETCH_TABLE: the reply's file is the table. */
int proxy_fetch_table(const char *parameters, struct npuprof_reply *reply);

/* The JSON of the open window's CONTROL_OPERATOR_ORDER. False if there is none. */
bool proxy_get_order(char order[static CONTROL_ORDER_MAX]);
/* As npuprof_window_open(), for CONTROL_OPERATOR_REPORT. `file` may be -1, and stays open. */
int proxy_report_order(const char *parameters, int file, struct npuprof_reply *reply);

/* Events that were lost before they reached the agent, for the receipt. */
void proxy_count_drops(enum agent_drop cause, uint64_t count);

/* Its functions run on the agent's own thread, which needs nothing of the program's. */
struct stack_sampler {
    /* Takes the samples that are due. Returns when to call it next, or 0 if `hz` is. */
    int64_t (*run)(uint32_t hz);
    /* Writes a RECORD_STACK for each thread, in at most CONTROL_TEXT_MAX bytes. Returns how many.
     */
    size_t (*report)(char *out);
};

/* `sampler` must last. */
void proxy_sample_stacks(const struct stack_sampler *sampler);
/* As npuprof_intern(), for a CATALOG_FRAME_NAME. */
uint32_t proxy_intern_frame_name(const char *name);
/* Copies a record that is no event. If there is no room, it is lost uncounted. */
void proxy_record_aside(const struct record *record);

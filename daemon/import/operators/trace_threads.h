/*
 * A trace's processes and threads, which become tracks. Their names may come after their events, or
 * be cut off with the file's end, so a track is named last.
 */
#pragma once

#include "import/operators/trace_events.h"

#define TRACE_NAME_SIZE 128

struct trace_process {
    const char *layer; /* once its name has told */
    int64_t device;
};

struct trace_thread {
    struct trace_process *process;
    int64_t tid;
    char name[TRACE_NAME_SIZE];
    const char *layer; /* as its events suggest */
    /* Python's stack crosses the calls that it makes, so it has a track of its own. */
    int64_t track, stack_track;
};

struct trace_threads {
    struct loader *loader;
    struct dictionary processes, threads;
    bool is_overfull;
    bool has_decimal_pids; /* which do not tell the device */
};

struct trace_threads trace_threads_make(struct loader *loader);
void trace_threads_clear(struct trace_threads *threads);

/* NULL if there are too many, or without memory. */
struct trace_thread *trace_threads_find(struct trace_threads *threads,
                                        const struct trace_event *event);

void trace_thread_describe(struct trace_threads *threads, struct trace_thread *thread,
                           const struct trace_event *metadata);
int64_t trace_thread_track(struct loader *loader, struct trace_thread *thread, bool is_stack);
int64_t trace_thread_stream(const struct trace_thread *thread);

/* Stores the tracks. */
void trace_threads_finish(struct trace_threads *threads);

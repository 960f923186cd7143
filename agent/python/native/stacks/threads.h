/* The threads whose stacks are sampled. They are changed under the GIL, and read without it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define SAMPLED_THREADS_MAX 16
#define OPEN_SPANS_MAX 32

struct thread_identity {
    uintptr_t state; /* its PyThreadState */
    uint32_t tid;
    clockid_t clock;
    char name[16];
};

struct sampled_thread {
    _Atomic uintptr_t state; /* set last, and cleared first */
    _Atomic uint32_t tid;
    _Atomic clockid_t clock;
    _Atomic uint64_t name[2];
    _Atomic uint64_t innermost_span; /* its name, below the window that it began in */
    uint32_t window, span_count;
    struct {
        const void *key;
        uint32_t name;
    } spans[OPEN_SPANS_MAX];
};

extern struct sampled_thread sampled_threads[SAMPLED_THREADS_MAX];

/* From any thread. All zeroes if the slot is vacant. */
struct thread_identity sampled_thread_identify(struct sampled_thread *thread);
/* From any thread. Its name, or RECORD_UNKNOWN. */
uint32_t sampled_thread_span(struct sampled_thread *thread);

/* The rest need the GIL, and never fail. */

/* Has the calling thread sampled, unless the program has ruled that out or there is no room. */
void sample_by_default(void);
/* The program's own choice for the calling thread. False if there is no room. */
bool sample_by_choice(bool is_wanted);

/*
 * Spans of interleaved tasks end in any order, so each has a key. That of a nested span is NULL,
 * and the latest of those ends first.
 */
void note_span_begin(const void *key, uint32_t name);
void note_span_end(const void *key);

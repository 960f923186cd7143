/* Follows the frames of a thread that goes on running meanwhile. */
#pragma once

#include "copier.h"
#include "cpython.h"
#include "proto/records.h"

#define WALK_STEPS_MAX (3 * RECORD_FRAMES_MAX) /* some frames are the interpreter's own */

struct raw_frame {
    uintptr_t code;
    uint64_t instruction; /* as the frame has it */
    bool is_generator;
};

struct walk {
    size_t depth;
    bool is_cut;                                /* it has more frames than these */
    bool is_piecemeal;                          /* some were read later than the rest */
    struct raw_frame frames[RECORD_FRAMES_MAX]; /* innermost first */
    enum gil_hold gil_hold;
};

/* The addresses of the frames that the last walk of a thread met outside its data stack. */
struct trail {
    size_t count;
    uintptr_t frames[WALK_STEPS_MAX];
};

/* A freed object keeps its type, but its count is 0 or the allocator's link to the next. */
static inline bool is_living(const char *object)
{
    uint64_t references = word_at(object, 0) << 16 >> 16; /* from 3.14, flags are above it */

    return references > 0 && references < UINT64_C(1) << 33;
}

/* False if the read was torn. The code objects are yet to be checked. */
bool walk_thread(struct walk *ret, struct copier *copier, const struct cpython *python,
                 uintptr_t thread_state, struct trail *trail);

/* Samples of Python stacks: their frames, their call tree and each thread's log. */
#pragma once

#include "base/dictionary.h"
#include "session/record/spans.h"

struct stacks {
    struct spans *spans; /* which has the threads, the names and the writer */
    bool is_unwanted;    /* the flight recorder's samples would reach a window that wants none */
    struct dictionary frames, nodes, kinds; /* each item is its row's id */
    struct dictionary receipts, logs;       /* by source, and by its thread */
};

extern const char *const record_state_names[THREAD_STATE_COUNT];

/* Its frames, outermost first, and how many they are. NULL if the record is unsound. */
const struct record_frame *stack_frames(const struct record *record, size_t *ret_depth);

void stacks_init(struct stacks *stacks, struct spans *spans, bool is_wanted);
void stacks_clear(struct stacks *stacks);

/* Counts the samples that were lost before this one. Call it for each, in the window or not. */
void stacks_follow(struct stacks *stacks, struct source *source, const struct record_stack *sample);
/* `start_ns` is the sample's, since the window opened; or UNKNOWN. */
void stacks_add(struct stacks *stacks, struct source *source, const struct record_stack *sample,
                int64_t start_ns);

/* Writes what is pending, before a commit. */
void stacks_flush(struct stacks *stacks);

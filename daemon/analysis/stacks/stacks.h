/* A session's stack samples, for each process in time order. */
#pragma once

#include "analysis/stacks/calls.h"
#include "base/spool.h"

#define STACKS_KINDS_MAX 2097152
#define STACKS_THREADS_MAX 65536

enum thread_state {
    STATE_RUNNING,
    STATE_GIL,
    STATE_RUNNABLE,
    STATE_BLOCKED,
    STATE_UNKNOWN,
    STATE_COUNT
};

extern const char *const thread_state_names[STATE_COUNT];

/* What samples share that differ only in their thread and time. */
struct stack_kind {
    int64_t id;
    const char *span; /* the innermost that was open, or NULL */
    int32_t call;
    enum thread_state state : 8;
    bool holds_gil;
};

struct stack_sample {
    int64_t time_ns;
    int32_t weight_ns; /* the time that it stands for */
    int32_t kind, thread;
};

typedef SPOOL(struct stack_sample) stack_samples;

struct sampled_thread {
    int64_t id, tid;
    char *name; /* may be empty */
    int32_t process;
    bool has_samples;
};

struct sampled_process {
    int64_t id;
    stack_samples samples;
};

struct span_name {
    int64_t id;
    char *text;
};

struct stacks {
    struct call_tree tree;
    VECTOR(struct span_name) spans;
    VECTOR(struct stack_kind) kinds;
    VECTOR(struct sampled_thread) threads;
    VECTOR(struct sampled_process) processes;
    int64_t sample_count;
    int64_t unreadable_count; /* of further samples, whose stack or thread the session lacks */
};

/* Quick for a session without samples. */
int stacks_load(struct stacks **ret, struct session *session, struct error *error);
void stacks_free(struct stacks *stacks);
DEFINE_AUTO(stacks)

/* Never NULL. */
const stack_samples *stacks_of_process(const struct stacks *stacks, int64_t process_id);

/* Whether the user's own code ran, or a library that it had called. */
static inline bool stack_is_users(const struct call_tree *tree, const struct stack_kind *kind)
{
    int32_t culprit = tree->calls.items[kind->call].culprit;

    return culprit != CALL_NONE && call_function(tree, culprit)->owner == OWNER_USER;
}

/* The same, and the engine had called that code. */
static inline bool stack_is_plugged_in(const struct call_tree *tree, const struct stack_kind *kind)
{
    return tree->calls.items[kind->call].is_in_engine && stack_is_users(tree, kind);
}

static inline bool stack_may_be_blocked(const struct stack_kind *kind)
{
    return kind->state == STATE_BLOCKED || (kind->state == STATE_UNKNOWN && !kind->holds_gil);
}

/* Where a device's time goes, from its operators in the order of their starts. No I/O. */
#pragma once

#include "base/overlap.h"

enum operator_role {
    ROLE_COMPUTING,
    ROLE_COMMUNICATION,
    ROLE_BUBBLE,  /* communication that waits for a pipeline's previous stage */
    ROLE_SERVING, /* a kernel that carries out a collective, whose time is counted already */
};

static inline bool role_is_communication(enum operator_role role)
{
    return role == ROLE_COMMUNICATION || role == ROLE_BUBBLE;
}

/* As in step_rows. */
struct stretch_times {
    int64_t start_ns, end_ns;
    int64_t computing_ns, communication_ns, overlapped_ns, free_ns, bubble_ns;
};

/* Adjoining operators of one step or batch. All zeroes is an empty one. */
struct stretch {
    struct stretch_times times;
    struct overlap overlap;
};

static inline bool stretch_is_empty(const struct stretch *stretch)
{
    return !stretch->overlap.has_begun;
}

/* Of any role but ROLE_SERVING, as in what follows. */
void stretch_add(struct stretch *stretch, enum operator_role role, int64_t start_ns,
                 int64_t end_ns);

/* From its first operator to its last so far. */
struct stretch_times stretch_measure(const struct stretch *stretch);

/* Finds the time in which the AI CPU works alone. Begins as zeroes but for the first two. */
struct ai_cpu_watch {
    void (*take)(void *context, int64_t kind, int64_t alone_ns);
    void *context;
    int64_t kind, end_ns; /* of its kernels so far, the one that ends last */
    struct overlap overlap;
};

void ai_cpu_watch_add(struct ai_cpu_watch *watch, int64_t kind, bool is_on_ai_cpu, int64_t start_ns,
                      int64_t end_ns);
void ai_cpu_watch_finish(struct ai_cpu_watch *watch);

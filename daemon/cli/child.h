/* A program that the command runs and outlives, whatever signal comes. */
#pragma once

#include "base/program.h"

/* As a shell has them. */
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNALLED 128

struct signals {
    sigset_t interrupts;
    sigset_t before; /* the mask to start a child with */
};

/* From here on, interrupts wait until child_await() or the caller reads them. */
void child_block_signals(struct signals *signals);

/* Passes interrupts on. Returns the exit status, as a shell would. */
int child_await(pid_t pid, const struct signals *signals);

/* The same for a child that runs the command in its turn. `find` says who gets each interrupt. */
typedef pid_t child_addressee(pid_t child, const void *context);
int child_await_for(pid_t pid, const struct signals *signals, child_addressee *find,
                    const void *context);

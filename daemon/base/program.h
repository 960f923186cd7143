/* Starts a program that is somebody else's, found on PATH and given our environment. */
#pragma once

#include <signal.h>
#include <stdbool.h>

#define PROGRAM_NO_INPUT (-1)

struct program {
    char *const *arguments;
    bool prints_to_stderr;
    int input;     /* its stdin; ours if 0. If positive, Ctrl-C does not reach the program */
    bool is_quiet; /* its stderr goes nowhere */
};

/* `mask` is the signals that it has blocked, or NULL for ours. Returns an errno. */
int program_start(const struct program *program, const sigset_t *mask, pid_t *ret);

/* Starts a program, found on PATH unless its path is given, with our environment. */
#pragma once

#include <limits.h>
#include <signal.h>
#include <stdbool.h>

#include "base/error.h"

#define PROGRAM_NO_INPUT (-1)

struct program {
    char *const *arguments;
    bool prints_to_stderr;
    int input;     /* its stdin; ours if 0. If positive, Ctrl-C does not reach the program */
    bool is_quiet; /* its stderr goes nowhere */
    int output;    /* its stdout; ours if 0 */
};

/* `mask` is the signals that it has blocked, or NULL for ours. Returns an errno. */
int program_start(const struct program *program, const sigset_t *mask, pid_t *ret);

/* Where the helpers that were installed with the running program are. */
int program_private_folder(char folder[static PATH_MAX], struct error *error);

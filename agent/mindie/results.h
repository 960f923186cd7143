/* A window that MindIE's own switch opens, and the folder that it leaves in prof_dir. */
#pragma once

#include "config.h"

struct results {
    char parent[PATH_MAX]; /* prof_dir, as an absolute path */
    char name[16];         /* MMDD-HHMM, as the vendor has it */
    char problem[1024];
};

/* These wait for the daemon. After false, `problem` says why. */
bool results_open_window(struct results *results, const struct config *config);
bool results_close_window(struct results *results);

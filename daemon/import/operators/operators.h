/* The output of torch_npu.profiler, msprof or torch.profiler, added to a session file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct operator_import {
    /* A *_ascend_pt or PROF_* folder, any folder above those or above traces, or one file. */
    const char *path;
    const char *session; /* a finished session file */

    bool has_rank; /* `rank` then replaces whatever the files say */
    int rank;
    int pid; /* of the profiled process, as in `processes`; or 0, to find it by its rank */

    /*
     * Whether the session is to hold nothing else. Its window then becomes that of the operators,
     * and ranks that are missing are named.
     */
    bool is_whole_session;

    /* Called often, with a share from 0 to 1. False cancels the import. May be NULL. */
    bool (*progress)(void *context, double done);
    void *context;
};

/*
 * Operators are aligned by the wall clock, and traced to the batches that launched them. The
 * session's level becomes "operator", and whatever is amiss but bearable becomes a warning in it.
 *
 * This works on a copy, which then replaces the session file: readers are not held up, and a
 * failure changes nothing. It blocks, and may run on any thread; the caller must see to it that
 * nothing else writes to that session meanwhile. It starts no other program.
 *
 * -ECANCELED if cancelled; -ENOENT if `path` holds no profile; -ENODATA if it holds only raw data
 * that the vendor's parser has yet to read; -EBADMSG if a file cannot be understood.
 */
int operators_import(const struct operator_import *import, struct error *error);

/*
 * The files that `export` writes into one folder: a session's trace and tables, or the overview
 * of several. A hidden stamp, written last, says what they were made from, and so whether they
 * need making again.
 */
#pragma once

#include <stdbool.h>

#include "store/session.h"

struct bundle {
    const char *folder;
    struct session *const *sessions;
    size_t session_count;
    bool is_overview, is_gzipped, is_forced;
    const json_t *trace_params;
};

/* Gives {"folder", "skipped", "files":[{"name", "size_bytes", "why_empty"}]}. */
int bundle_write(const struct bundle *bundle, json_t **ret, struct error *error);

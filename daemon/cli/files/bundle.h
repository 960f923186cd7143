/*
 * The files that `export` writes into one folder: a session's trace and tables, or the overview
 * of several. A hidden stamp, written last, says what they were made from, and so whether they
 * need making again. It also lists them: no other file is replaced without `is_forced`.
 */
#pragma once

#include <stdbool.h>

#include "cli/files/staging.h"
#include "session/session.h"

#define BUNDLE_OVERVIEW_NAME "overview_trace_view.json"

struct bundle {
    const char *folder;
    struct session *const *sessions;
    size_t session_count;
    bool is_overview, is_gzipped, is_forced;
    const json_t *trace_params;
    const char *phase;       /* of the operator tables; NULL for all */
    struct staging *staging; /* files in the same folder to commit with these, or NULL */
};

/* Whether an overview may be written there, for asking before its sessions exist. */
int bundle_check_overview(const struct bundle *bundle, struct error *error);

/* Gives {"folder", "skipped", "files":[{"name", "size_bytes", "why_empty"}]}. */
int bundle_write(const struct bundle *bundle, json_t **ret, struct error *error);

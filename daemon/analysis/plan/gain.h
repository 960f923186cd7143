/* Gives the findings that blame a setting its new value, and what that would gain. */
#pragma once

#include "analysis/workload.h"

/*
 * Sets each finding's "gain", to null where a plan cannot tell. An answer that a stop awaits gets
 * them only for a small load.
 */
int gain_add_to_findings(json_t *findings, struct session *session, const struct workload *workload,
                         bool is_awaited, struct error *error);

/* Whether an awaited answer with those findings lacks a gain that another might have. */
bool gain_is_withheld(const json_t *findings, const struct workload *workload);

/* The web page, and the report: that same page, followed by one session's data. */
#pragma once

#include <stdio.h>

#include "session/session.h"

/* From bundle.py. The policy is the value of the page's Content-Security-Policy header. */
extern const char web_page[], web_policy[];

/* Fails in a build that had no uPlot. */
int web_check_page(struct error *error);

int report_write(struct session *session, const json_t *params, FILE *out, struct error *error);

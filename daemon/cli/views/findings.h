/* Findings, for people. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* The severity, title and cost of each; then, if `has_details`, its evidence and advice. */
void findings_print(const json_t *findings, const json_t *session, bool has_details);

/* The verdict, the ledger, the phases and changes, the findings, and what was not checked. */
void diagnosis_print(const json_t *diagnosis, const json_t *session);

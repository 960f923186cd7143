/* What a diagnosis comes to, for a reader in a hurry. Each function is negative without memory. */
#pragma once

#include <jansson.h>

/* Sets "state" and "verdict" of an object that has a "ledger", by these ranked findings. */
int conclusion_add_verdict(json_t *object, const json_t *findings);

/* Sets "checked", "not_checked" and "record_next", from each rule's reason or null. */
int conclusion_add_checks(json_t *object, json_t *reasons);

#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/error.h"

/* Prints JSON for a person: indented, but with each short row of numbers on one line. */
int answer_write(const json_t *answer, FILE *out, struct error *error);

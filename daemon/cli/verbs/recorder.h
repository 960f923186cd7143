#pragma once

#include <jansson.h>

/* One line. `recorder` is NULL if it is off. */
void recorder_print_state(const json_t *recorder);

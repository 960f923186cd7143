#pragma once

#include <jansson.h>

/* A ranking, or a difference. */
void hotspots_print(const json_t *hotspots);

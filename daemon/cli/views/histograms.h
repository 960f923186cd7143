/* A summary's histograms, a line each. */
#pragma once

#include <jansson.h>

void histograms_print(const json_t *histograms);

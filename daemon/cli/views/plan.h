#pragma once

#include <jansson.h>

void plan_print(const json_t *plan);

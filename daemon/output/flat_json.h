#pragma once

#include <stdbool.h>

/*
 * Whether `text` is a JSON object of strings, numbers, booleans and nulls, and so may be copied
 * into other JSON. For a span's attributes, where parsing would take ten times as long as the rest.
 */
bool flat_json_is_valid(const char *text);

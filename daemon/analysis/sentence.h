/* A sentence with its parts, so that a reader can give it in another language. */
#pragma once

#include <jansson.h>
#include <stdarg.h>

#include "base/auto.h"

/*
 * {"text", "template", "values"}: the template has "{}" for each conversion of the format, and the
 * values are the texts that stand there. NULL without memory.
 */
json_t *sentence_new(const char *format, ...) PRINTF(1);
json_t *sentence_vnew(const char *format, va_list arguments);

/*
 * Sets KEY to an array's sentences as one text, and KEY_parts to the template and the values of
 * each. Negative without memory, as when `sentences` is NULL.
 */
int sentences_set(json_t *object, const char *key, const json_t *sentences);

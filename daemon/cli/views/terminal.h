/*
 * What the command prints. Names, ids and messages come from engines, their clients and foreign
 * files, so all of them pass through here: a control character is shown, never obeyed. Words are
 * given in English, and are printed in the user's language.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

/* A copy with each control character spelt out as JSON would. NULL without memory. */
char *terminal_escape(const char *text);

/* The columns that escaped text takes: two for a Chinese character, none for an accent. */
size_t terminal_width(const char *text);

/* How many of its bytes fit in so many columns. */
size_t terminal_fit(const char *text, size_t columns);

/* One line, escaped. With a format that has no words of its own, it is not translated. */
void say(FILE *out, const char *format, ...) PRINTF(2);

/* A paragraph on stdout, whose first line has been begun up to `indent`. */
void terminal_wrap(const char *text, int indent);
void terminal_wrap_untranslated(const char *text, int indent);

#define LABEL_WIDTH 12 /* the usual one */

/* Begins a line with a label, padded to `width` columns. Returns how many it took. */
int terminal_label(const char *label, int width);

/* `lead`, then a paragraph beside it, for each string of the array. */
void terminal_list(const char *lead, const json_t *texts);

void terminal_error(const struct error *error);

/* Each string of the array, on stderr. */
void terminal_warnings(const json_t *warnings);

/* On stdout, with a newline; or on one line, without. */
void terminal_json(const json_t *value);
void terminal_json_compact(const json_t *value);

/* A line on stderr that the next output replaces. Shown only on a terminal. */
void terminal_progress(const char *format, ...) PRINTF(1);
void terminal_progress_end(void);

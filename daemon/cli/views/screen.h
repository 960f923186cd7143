/* The whole terminal, for a live view. Any signal that can be caught gives it back as it was. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Whether stdout is a terminal that can be drawn on, and this is its foreground job. */
bool screen_is_available(void);

void screen_enter(void);
void screen_leave(void);

/* Replaces what is shown with what `print` writes to stdout, cut to fit. */
void screen_draw(void (*print)(const json_t *value), const json_t *value);

/* Ends early for a key, a resize or a resume. False if the user wants to quit. */
bool screen_wait(int timeout_ms);

/* A session's id, such as 20260131-120000-1234f9c-engine: a time, a random part, and its opener. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SESSION_ID_SIZE 64

enum session_opener {
    OPENER_OPERATOR,
    OPENER_ENGINE,
    OPENER_TRIGGER
};

/* Ids sort by their times. The random part keeps nodes apart. */
void session_id_make(char id[static SESSION_ID_SIZE], int64_t unix_ms, enum session_opener opener);

/* The size of the id that `text` starts with. 0 if there is none, or it is too long. */
size_t session_id_span(const char *text);

/* -1 for a file that was brought in under a name of its own. */
int64_t session_id_unix_ms(const char *id);
enum session_opener session_id_opener(const char *id);

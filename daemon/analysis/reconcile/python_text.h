/*
 * The text of JSON as Python writes it, in small pieces that a strict parser takes. It is where
 * prompts and outputs stop: each string is cut short.
 */
#pragma once

#include "base/parse/input.h"

#define PYTHON_TEXT_MAX 256 /* bytes of a string that are kept: enough for an id */

struct python_text {
    struct input *input;
    struct error *error;
    int failure; /* to read; the text then ends */
    struct strview unread;
    int next; /* a byte, or EOF */
    size_t line, column;

    /* The last piece: a string, a word or a number, or one mark. */
    size_t piece_line, piece_column, size;
    char piece[PYTHON_TEXT_MAX + 16];
};

void python_text_begin(struct python_text *text, struct input *input, struct error *error);

/* False at the end of the file. NaN and the infinities become "". */
bool python_text_advance(struct python_text *text);

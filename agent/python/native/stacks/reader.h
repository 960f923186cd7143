/* Reads a thread's Python stack as functions, files and lines, without the GIL. */
#pragma once

#include "walk.h"

struct reader;

/* Gives a function's or a file's name a number. */
typedef uint32_t name_numberer(const char *name);

/* NULL, with errno set, if it fails. */
struct reader *reader_new(const struct cpython *python, name_numberer *number);
void reader_free(struct reader *reader);

/* False once the program has closed its descriptor. */
bool reader_is_sound(const struct reader *reader);

/* Up to its depth, it is a RECORD_STACK. */
struct stack {
    struct record_stack record;
    struct record_frame frames[RECORD_FRAMES_MAX];
    size_t depth;
};

/* Fills in the frames and `gil_hold`. False, with no frames, if several attempts were all torn. */
bool reader_read(struct reader *reader, uintptr_t thread_state, struct trail *trail,
                 struct stack *ret);

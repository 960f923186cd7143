/* Where each release of CPython keeps what a stack is made of. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Offsets that all releases share. */
#define OBJECT_TYPE 8
#define OBJECT_SIZE 16 /* also a string's length */
#define STRING_HASH 24
#define STRING_STATE 32
#define BYTES_DATA 32

/* Offsets in bytes. Those that a release lacks are 0. */
struct layout {
    int minor;
    struct {
        uint16_t frame;     /* the innermost; in 3.11 and 3.12 the C frame that points to it */
        uint16_t datastack; /* three pointers: its chunk, its top and its limit */
    } thread;
    struct {
        bool is_used;
        uint8_t frame;
    } c_frame;
    struct {
        uint8_t size, caller, code, instruction, owner;
    } frame;
    struct {
        uint8_t size, flags, first_line, file, name, qualified_name, lines, first_traceable;
    } code; /* from 3.11 its instructions follow, at `size` */
    struct {
        uint8_t ascii, other;
    } characters;
};

/* The running interpreter. */
struct cpython {
    const struct layout *layout;
    uintptr_t code_type, string_type, bytes_type;
    uintptr_t gil; /* its struct gil, or 0 if that was not found */
};

/* The start of struct _gil_runtime_state. Its condition variables and mutexes follow. */
struct gil {
    uint64_t interval_us, last_holder;
    int32_t is_locked;
    uint64_t switches;
};

/* Of 3.`minor`, or NULL. */
const struct layout *layout_of(int minor);

/* The line of the instruction `offset` bytes into a code object, by its table. 0 if it has none. */
uint32_t line_at(int minor, const uint8_t *table, size_t size, int32_t first_line, int64_t offset);

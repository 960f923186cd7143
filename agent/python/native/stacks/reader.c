#include "reader.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "proto/arena.h"
#include "proto/hash.h"

#define ATTEMPTS 12
#define STRICT_ATTEMPTS 3 /* which take only what was copied at one moment */
#define MEMO_SLOTS 16384u
#define LINE_TABLE_MAX (128u << 10) /* of a larger function, the lines are unknown */
#define CUT_NAME "(outer frames)"

#define CODE_IS_RESUMABLE (0x20 | 0x80 | 0x200) /* a generator, a coroutine, or both */
#define STRING_IS_COMPACT 0x20
#define STRING_IS_ASCII 0x40
#define STRING_WIDTH(state) ((state) >> 2 & 7)

/* The fields of a code object that are needed, and never change. */
struct code {
    uint64_t address, file, name, qualified_name, lines;
    int64_t size; /* of its instructions, from 3.11 */
    int32_t flags, first_line;
    int64_t first_traceable;
    uint64_t name_hash; /* an address may be used again, and so may those in it */
};

struct reader {
    const struct cpython *python;
    name_numberer *number;
    struct copier copier;
    struct walk walk;
    struct code codes[RECORD_FRAMES_MAX];
    /* By a hash of a place in the code; or of a name, which spares the catalog's lock. */
    struct memo {
        uint64_t key;
        struct record_frame frame;
    } memos[MEMO_SLOTS];
};

struct reader *reader_new(const struct cpython *python, name_numberer *number)
{
    struct reader *reader = calloc(1, sizeof(*reader));

    if (!reader)
        return NULL;
    reader->python = python;
    reader->number = number;
    if (copier_open(&reader->copier))
        return reader;

    int cause = errno;
    reader_free(reader);
    errno = cause;
    return NULL;
}

void reader_free(struct reader *reader)
{
    if (reader)
        copier_close(&reader->copier);
    free(reader);
}

bool reader_is_sound(const struct reader *reader)
{
    return descriptor_get(&reader->copier.file) >= 0;
}

static bool parse_code(const struct cpython *python, uintptr_t address, const char *copy,
                       struct code *ret)
{
    __auto_type at = &python->layout->code;

    *ret = (struct code){
        .address = address,
        .file = word_at(copy, at->file),
        .name = word_at(copy, at->name),
        .qualified_name = word_at(copy, at->qualified_name),
        .lines = word_at(copy, at->lines),
        .size = at->first_traceable ? 2L * int_at(copy, OBJECT_SIZE) : 0,
        .flags = int_at(copy, at->flags),
        .first_line = int_at(copy, at->first_line),
        .first_traceable = at->first_traceable ? 2L * int_at(copy, at->first_traceable) : 0,
    };
    return word_at(copy, OBJECT_TYPE) == python->code_type && is_living(copy);
}

/* In two system calls, however deep the stack is. */
static bool read_codes(struct reader *reader)
{
    const struct walk *walk = &reader->walk;
    struct copier *copier = &reader->copier;
    const char *copies[RECORD_FRAMES_MAX];
    size_t depth = walk->depth;

    copier_rewind(copier);
    for (size_t i = 0; i < depth; i++)
        copies[i] = copier_add(copier, walk->frames[i].code, reader->python->layout->code.size);
    if (!copier_run(copier))
        return false;
    for (size_t i = 0; i < depth; i++) {
        if (!parse_code(reader->python, walk->frames[i].code, copies[i], &reader->codes[i]))
            return false;
        copies[i] = copier_add(copier, reader->codes[i].name + STRING_HASH, 8);
    }
    if (!copier_run(copier))
        return false;
    for (size_t i = 0; i < depth; i++)
        reader->codes[i].name_hash = word_at(copies[i], 0);
    return true;
}

/* A lone surrogate stands for a byte of a path that is not UTF-8. */
static size_t encode_utf8(uint8_t out[static 4], uint32_t point)
{
    if (!point || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        point = 0xfffd;

    size_t size = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, point >>= 6)
        out[i] = 0x80 | (point & 63);
    out[0] = size == 1 ? point : 0xff00u >> size | point;
    return size;
}

/* As much as fits. One of a subclass of str, whose characters are elsewhere, reads as "?". */
static bool read_string(struct reader *reader, uintptr_t address,
                        char text[static CATALOG_KEY_MAX + 1])
{
    __auto_type at = &reader->python->layout->characters;
    const char *head = copier_read(&reader->copier, address, at->ascii);

    if (!head)
        return false;

    uint32_t state = int_at(head, STRING_STATE), width = STRING_WIDTH(state);
    if (word_at(head, OBJECT_TYPE) != reader->python->string_type || !(state & STRING_IS_COMPACT) ||
        width > 4)
        return memcpy(text, "?", 2);

    size_t length = MIN(word_at(head, OBJECT_SIZE), CATALOG_KEY_MAX), used = 0;
    const char *characters =
        copier_read(&reader->copier, address + (state & STRING_IS_ASCII ? at->ascii : at->other),
                    length * width);
    for (size_t i = 0; characters && i < length; i++) {
        uint32_t point = 0;
        uint8_t bytes[4];

        memcpy(&point, characters + i * width, width);

        size_t size = encode_utf8(bytes, point);
        if (used + size > CATALOG_KEY_MAX)
            break;
        memcpy(text + used, bytes, size);
        used += size;
    }
    text[used] = '\0';
    return characters;
}

static uint32_t read_line(struct reader *reader, const struct code *code, int64_t offset)
{
    const char *head = copier_read(&reader->copier, code->lines, BYTES_DATA);

    if (!head || word_at(head, OBJECT_TYPE) != reader->python->bytes_type)
        return 0;

    size_t size = word_at(head, OBJECT_SIZE);
    const char *table = size <= LINE_TABLE_MAX
                            ? copier_read(&reader->copier, code->lines + BYTES_DATA, size)
                            : NULL;
    return table ? line_at(reader->python->layout->minor, (const uint8_t *)table, size,
                           code->first_line, offset)
                 : 0;
}

static bool is_unchanged(struct reader *reader, const struct code *code)
{
    const char *copy =
        copier_read(&reader->copier, code->address, reader->python->layout->code.size);
    struct code now;

    return copy && parse_code(reader->python, code->address, copy, &now) &&
           memcmp(&now, code, offsetof(struct code, name_hash)) == 0;
}

static uint16_t number_name(struct reader *reader, const char *name)
{
    uint64_t key = hash_text(0, name);
    struct memo *memo = &reader->memos[key % MEMO_SLOTS];

    if (memo->key != key)
        *memo = (struct memo){ key, { .function = reader->number(name) } };
    return memo->frame.function;
}

/*
 * The memory of a freed name may hold anything by now, a prompt too. So a text counts only if the
 * code object that owns it lived both before and after it was read.
 */
static bool describe_frame(struct reader *reader, const struct code *code, int64_t offset,
                           struct record_frame *ret)
{
    uint64_t key = hash_bytes(offset, (const char *)code, sizeof(*code));
    struct memo *memo = &reader->memos[key % MEMO_SLOTS];
    char function[CATALOG_KEY_MAX + 1], file[CATALOG_KEY_MAX + 1];

    if (memo->key != key) {
        copier_rewind(&reader->copier);

        uint32_t line = read_line(reader, code, offset);
        if (!read_string(reader, code->qualified_name, function) ||
            !read_string(reader, code->file, file) || !is_unchanged(reader, code))
            return false;

        struct record_frame frame = { number_name(reader, function), number_name(reader, file),
                                      line };
        *memo = (struct memo){ key, frame };
    }
    *ret = memo->frame;
    return true;
}

/* In bytes; negative before the first. */
static int64_t instruction_offset(const struct layout *layout, const struct raw_frame *frame)
{
    if (layout->minor >= 11)
        return (int64_t)(frame->instruction - frame->code - layout->code.size);
    return (int32_t)frame->instruction * (layout->minor == 10 ? 2L : 1L);
}

static bool describe_frames(struct reader *reader, struct stack *stack)
{
    const struct walk *walk = &reader->walk;
    size_t depth = walk->depth;

    stack->depth = 0;
    if (walk->is_cut) {
        depth = MIN(depth, RECORD_FRAMES_MAX - 1);
        stack->frames[stack->depth++] =
            (struct record_frame){ number_name(reader, CUT_NAME), number_name(reader, "") };
    } else if (depth && reader->codes[depth - 1].flags & CODE_IS_RESUMABLE) {
        return false; /* it has yielded, and forgotten its caller */
    }
    for (size_t i = depth; i-- > 0;) {
        const struct code *code = &reader->codes[i];
        int64_t offset = instruction_offset(reader->python->layout, &walk->frames[i]);

        if (offset < -2 || (code->size && offset >= code->size))
            return false;
        /* As a traceback does, pass over a frame that is not yet set up. */
        if (code->size && offset < code->first_traceable && !walk->frames[i].is_generator)
            continue;
        if (!describe_frame(reader, code, offset, &stack->frames[stack->depth++]))
            return false;
    }
    return true;
}

/* Attempts follow within microseconds, so they find the thread at the same work. */
bool reader_read(struct reader *reader, uintptr_t thread_state, struct trail *trail,
                 struct stack *ret)
{
    for (int attempt = 0; attempt < ATTEMPTS; attempt++)
        if (walk_thread(&reader->walk, &reader->copier, reader->python, thread_state, trail) &&
            (attempt >= STRICT_ATTEMPTS || !reader->walk.is_piecemeal) && read_codes(reader) &&
            describe_frames(reader, ret)) {
            ret->record.gil_hold = reader->walk.gil_hold;
            return true;
        }
    ret->depth = 0;
    return false;
}

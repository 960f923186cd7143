#include "cpython.h"

/*
 * From each release's own headers. They hold for every 64-bit build with a GIL, and
 * npuprof/_stacks.py checks them against the interpreter before any sample is taken.
 */
// clang-format off
static const struct layout layouts[] = {
    /*    thread       c_frame      frame                     code                                      characters */
    {  9, { 24 },      { false },   { 112, 24, 32, 104 },     { 128, 36, 40, 104, 112, 112, 120 },      { 48, 72 } },
    { 10, { 24 },      { false },   { 104, 24, 32,  96 },     { 128, 36, 40, 104, 112, 112, 120 },      { 48, 72 } },
    { 11, { 56, 296 }, { true, 8 }, {  72, 48, 32,  56, 69 }, { 184, 48, 72, 112, 120, 128, 136, 168 }, { 48, 72 } },
    { 12, { 56, 232 }, { true, 0 }, {  72,  8,  0,  56, 70 }, { 192, 48, 68, 112, 120, 128, 136, 176 }, { 40, 56 } },
    { 13, { 72, 232 }, { false },   {  72,  8,  0,  56, 70 }, { 200, 48, 68, 112, 120, 128, 136, 184 }, { 40, 56 } },
    { 14, { 72, 232 }, { false },   {  80,  8,  0,  56, 74 }, { 208, 48, 68, 112, 120, 128, 136, 192 }, { 40, 56 } },
    { 15, { 72, 256 }, { false },   {  80,  8,  0,  56, 74 }, { 208, 48, 68, 112, 120, 128, 136, 192 }, { 40, 56 } },
};
// clang-format on

const struct layout *layout_of(int minor)
{
    for (size_t i = 0; i < sizeof(layouts) / sizeof(*layouts); i++)
        if (layouts[i].minor == minor)
            return &layouts[i];
    return NULL;
}

/* 3.9: pairs of how many bytes on a line starts, and how many lines on it is. */
static int64_t line_by_starts(const uint8_t *at, const uint8_t *end, int64_t line, int64_t offset)
{
    for (; end - at >= 2 && (offset -= at[0]) >= 0; at += 2)
        line += (int8_t)at[1];
    return line;
}

/* 3.10: pairs of how many bytes a range has, and how many lines on it is. */
static int64_t line_by_ranges(const uint8_t *at, const uint8_t *end, int64_t line, int64_t offset)
{
    for (; end - at >= 2; at += 2) {
        bool has_line = (int8_t)at[1] != INT8_MIN;

        line += has_line ? (int8_t)at[1] : 0;
        if ((offset -= at[0]) < 0)
            return has_line ? line : 0;
    }
    return 0;
}

/* Six bits to a byte, the lowest first, and the sign in the lowest of all. */
static int64_t signed_varint(const uint8_t *at, const uint8_t *end)
{
    int64_t value = 0;

    for (int shift = 0; at < end && shift < 36; shift += 6) {
        value |= (int64_t)(*at & 63) << shift;
        if (!(*at++ & 64))
            break;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/* From 3.11: entries whose first byte alone has the top bit, above its form and its length. */
static int64_t line_by_locations(const uint8_t *at, const uint8_t *end, int64_t line,
                                 int64_t offset)
{
    enum {
        ONE_LINE_0 = 10,
        ONE_LINE_2 = 12,
        NO_COLUMNS,
        LONG,
        NO_LOCATION
    };

    for (; at < end; at++) {
        int form = *at >> 3 & 15, units = (*at & 7) + 1;

        if (!(*at & 128))
            continue;
        if (form >= ONE_LINE_0 && form <= ONE_LINE_2)
            line += form - ONE_LINE_0;
        else if (form == NO_COLUMNS || form == LONG)
            line += signed_varint(at + 1, end);
        if ((offset -= 2L * units) < 0)
            return form == NO_LOCATION ? 0 : line;
    }
    return 0;
}

uint32_t line_at(int minor, const uint8_t *table, size_t size, int32_t first_line, int64_t offset)
{
    __auto_type find = minor == 9    ? line_by_starts
                       : minor == 10 ? line_by_ranges
                                     : line_by_locations;
    int64_t line = offset < 0 ? first_line : find(table, table + size, first_line, offset);

    return line > 0 && line <= INT32_MAX ? (uint32_t)line : 0;
}

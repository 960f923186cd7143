/* A row of the history file, with its checksum made right; and a range as someone typed it. */
#include <zlib.h>

#include "server/history/figures.h"
#include "tests/fuzz/fuzz.h"

#define NOW_S 1774945820

static void read_as_rollup(const uint8_t *data, size_t size)
{
    AUTO_FREE struct rollup *rollup = rollup_new();
    AUTO_FREE char *row = malloc(sizeof(uint32_t) + size);
    uint32_t crc = (uint32_t)crc32_z(0, data, size);

    REQUIRE(rollup && row);
    memcpy(mempcpy(row, &crc, sizeof(crc)), data, size);
    rollup_merge_encoded(rollup, row, sizeof(crc) + size, 0);
    json_decref(figures_describe(rollup, (struct wall_range){ 0, MINUTE_S }));
}

static void read_as_range(const uint8_t *data, size_t size)
{
    AUTO_FREE char *from = terminated(data, size);
    struct error error = { 0 };
    struct wall_range range;
    char *to = from;

    strsep(&to, "\n");

    int r = wall_range_parse(&range, from, to, NOW_S, MOMENT_MAX_S, &error);
    require_explained(r, &error);
    REQUIRE(r < 0 ||
            (range.from_s >= 0 && range.from_s < range.to_s && range.to_s <= MOMENT_MAX_S));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_as_rollup(data, size);
    read_as_range(data, size);
    return 0;
}

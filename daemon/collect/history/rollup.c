/*
 * An encoded rollup, in which numbers are little-endian:
 *
 *   the CRC-32 of the rest
 *   a varint count of fields, each a 32-bit hash of its name and a double
 *   for each latency: its bins that are not empty, a 0, and its sum as a double
 *
 * A bin is a varint of twice its count. If that is odd, a second says how many empty ones it skips.
 *
 * Fields go by name so that a release may add some, such as a cause, and still read older ones.
 */
#include "collect/history/rollup.h"

#include <math.h>
#include <pthread.h>
#include <sys/param.h>
#include <zlib.h>

#include "proto/hash.h"
#include "session/record/cursor.h"

#define VARINT_SIZE_MAX 10
#define ENCODED_SIZE_MAX                        \
    (4 + VARINT_SIZE_MAX + ROLLUP_FIELDS * 12 + \
     LATENCY_COUNT * (HISTOGRAM_BINS * (2 + VARINT_SIZE_MAX) + 1 + 8))

_Static_assert(LATENCY_COUNT == 5, "other latencies take a new version of the history's format");
_Static_assert(SERVED_COUNT == 15, "each count needs a name below");

#define GAUGE(gauge, name) \
    [ROLLUP_GAUGE(gauge)] = (name), [ROLLUP_GAUGE(gauge) + 1] = (name " readings")
#define SERVED(count) [ROLLUP_SERVED + SERVED_##count]

static const char *const names[ROLLUP_LEDGER] = {
    [ROLLUP_RECORDED_NS] = "recorded",
    [ROLLUP_FIRINGS] = "firings",
    [ROLLUP_DROPPED_EVENTS] = "dropped events",
    [ROLLUP_SIMULATED_READINGS] = "simulated readings",
    GAUGE(GAUGE_AICORE_UTIL, "AI Core use"),
    GAUGE(GAUGE_AICORE_FREQ, "AI Core clock"),
    GAUGE(GAUGE_MEMORY_USED, "memory used"),
    GAUGE(GAUGE_POWER, "power"),
    GAUGE(GAUGE_THROTTLED, "throttled"),
    [ROLLUP_MAX_TEMPERATURE] = "max temperature",
    [ROLLUP_MAX_WAITING] = "max waiting",
    [ROLLUP_MAX_KV_USAGE] = "max KV usage",
    SERVED(INPUT_TOKENS) = "input tokens",
    SERVED(OUTPUT_TOKENS) = "output tokens",
    SERVED(PREEMPTIONS) = "preemptions",
    SERVED(STEPS) = "steps",
    SERVED(STEP_REQUESTS) = "step requests",
    SERVED(STEP_NS) = "step time",
    SERVED(TIMED_STEPS) = "timed steps",
    SERVED(HOST_STEPS) = "host steps",
    SERVED(GAP_NS) = "device gaps",
    SERVED(DEVICE_NS) = "device time",
    SERVED(ENDED_STEPS) = "ended steps",
    SERVED(ENDED) = "requests",
    SERVED(OUTCOMES + OUTCOME_FINISHED) = "finished",
    SERVED(OUTCOMES + OUTCOME_ABORTED) = "aborted",
    SERVED(OUTCOMES + OUTCOME_FAILED) = "failed",
};

static uint32_t keys[ROLLUP_FIELDS];
static pthread_once_t keys_once = PTHREAD_ONCE_INIT;

static void make_keys(void)
{
    for (size_t field = 0; field < ROLLUP_LEDGER; field++)
        keys[field] = (uint32_t)hash_text(0, names[field]);
    for (enum ledger_phase phase = 0; phase < LEDGER_PHASES; phase++)
        for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
            keys[ROLLUP_CAUSE(phase, cause)] = (uint32_t)hash_text(
                hash_text(0, ledger_phase_names[phase]), cause_words[cause].name);
}

static bool is_maximum(enum rollup_field field)
{
    return field >= ROLLUP_MAX_TEMPERATURE && field <= ROLLUP_MAX_KV_USAGE;
}

void rollup_clear(struct rollup *rollup)
{
    memset(rollup, 0, sizeof(*rollup));
    for (enum rollup_field field = ROLLUP_MAX_TEMPERATURE; is_maximum(field); field++)
        rollup->fields[field] = NAN;
}

struct rollup *rollup_new(void)
{
    struct rollup *rollup = malloc(sizeof(*rollup));

    if (rollup)
        rollup_clear(rollup);
    return rollup;
}

void rollup_add(struct rollup *rollup, enum rollup_field field, double value)
{
    if (is_maximum(field))
        rollup->fields[field] = fmax(rollup->fields[field], value);
    else if (!isnan(value))
        rollup->fields[field] += value;
}

void rollup_add_reading(struct rollup *rollup, enum rollup_gauge gauge, double value)
{
    rollup_add(rollup, ROLLUP_GAUGE(gauge), value);
    rollup_add(rollup, ROLLUP_GAUGE(gauge) + 1, !isnan(value));
}

void rollup_merge(struct rollup *into, const struct rollup *from)
{
    for (enum rollup_field field = 0; field < ROLLUP_FIELDS; field++)
        rollup_add(into, field, from->fields[field]);
    for (enum latency latency = 0; latency < LATENCY_COUNT; latency++)
        histogram_merge(&into->latencies[latency], &from->latencies[latency]);
}

static unsigned char *put_varint(unsigned char *at, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *at++ = (unsigned char)(number | 0x80);
    *at++ = (unsigned char)number;
    return at;
}

static bool is_set(const struct rollup *rollup, enum rollup_field field)
{
    return is_maximum(field) ? !isnan(rollup->fields[field]) : rollup->fields[field] != 0;
}

static unsigned char *put_histogram(unsigned char *at, const struct histogram *histogram)
{
    for (unsigned bin = 0, passed = 0; bin < HISTOGRAM_BINS; bin++) {
        if (!histogram->bins[bin])
            continue;
        at = put_varint(at, 2 * MIN(histogram->bins[bin], INT64_MAX) + (bin > passed));
        if (bin > passed)
            at = put_varint(at, bin - passed);
        passed = bin + 1;
    }
    return mempcpy(put_varint(at, 0), &histogram->sum_ns, sizeof(double));
}

bool rollup_encode(const struct rollup *rollup, rollup_bytes *bytes)
{
    static const size_t empty_size = 4 + 1 + LATENCY_COUNT * (1 + sizeof(double));
    unsigned count = 0;

    bytes->count = 0;
    if (!vector_reserve(bytes, ENCODED_SIZE_MAX))
        return false;
    pthread_once(&keys_once, make_keys);
    for (enum rollup_field field = 0; field < ROLLUP_FIELDS; field++)
        count += is_set(rollup, field);

    unsigned char *body = bytes->items + sizeof(uint32_t), *at = put_varint(body, count);
    for (enum rollup_field field = 0; field < ROLLUP_FIELDS; field++)
        if (is_set(rollup, field))
            at = mempcpy(mempcpy(at, &keys[field], sizeof(*keys)), &rollup->fields[field],
                         sizeof(double));
    for (enum latency latency = 0; latency < LATENCY_COUNT; latency++)
        at = put_histogram(at, &rollup->latencies[latency]);

    uint32_t crc = (uint32_t)crc32_z(0, body, (size_t)(at - body));
    memcpy(bytes->items, &crc, sizeof(crc));
    bytes->count = (size_t)(at - bytes->items) > empty_size ? (size_t)(at - bytes->items) : 0;
    return true;
}

static bool take_into(struct cursor *cursor, void *value, size_t size)
{
    const void *bytes = take(cursor, size);

    return bytes && memcpy(value, bytes, size);
}

static inline bool take_varint(struct cursor *cursor, uint64_t *ret)
{
    *ret = 0;
    for (unsigned shift = 0; shift < 64 && cursor->at < cursor->end; shift += 7) {
        unsigned char byte = (unsigned char)*cursor->at++;

        *ret |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* ROLLUP_FIELDS for one of another release. The search is short, since they come in order. */
static enum rollup_field find_field(uint32_t key, enum rollup_field near)
{
    for (size_t i = 0; i < ROLLUP_FIELDS; i++)
        if (keys[(near + i) % ROLLUP_FIELDS] == key)
            return (near + i) % ROLLUP_FIELDS;
    return ROLLUP_FIELDS;
}

static bool take_fields(struct cursor *cursor, struct rollup *into, enum rollup_field first)
{
    enum rollup_field field = 0;
    uint64_t count;
    uint32_t key;
    double value;

    if (!take_varint(cursor, &count))
        return false;
    for (; count > 0; count--) {
        if (!take_into(cursor, &key, sizeof(key)) || !take_into(cursor, &value, sizeof(value)))
            return false;
        field = find_field(key, field);
        if (field >= first && field < ROLLUP_FIELDS)
            rollup_add(into, field, value);
    }
    return true;
}

static bool take_histogram(struct cursor *cursor, struct histogram *into)
{
    uint64_t bin = 0, code;
    double sum_ns;

    while (take_varint(cursor, &code) && code > 0) {
        uint64_t skipped = 0;

        if ((code % 2 && !take_varint(cursor, &skipped)) || skipped >= HISTOGRAM_BINS - bin)
            return false;
        bin += skipped;
        into->bins[bin++] += code / 2;
    }
    if (!take_into(cursor, &sum_ns, sizeof(sum_ns)))
        return false;
    into->sum_ns += sum_ns;
    return true;
}

bool rollup_merge_encoded(struct rollup *into, const void *bytes, size_t size,
                          enum rollup_field first)
{
    uint32_t crc;

    if (size < sizeof(crc))
        return false;

    struct cursor cursor = { bytes, (const char *)bytes + size };
    pthread_once(&keys_once, make_keys);

    bool is_sound = take_into(&cursor, &crc, sizeof(crc)) &&
                    crc == crc32_z(0, (const unsigned char *)cursor.at, size - sizeof(crc)) &&
                    take_fields(&cursor, into, first);
    for (enum latency latency = 0; is_sound && latency < LATENCY_COUNT; latency++)
        is_sound = take_histogram(&cursor, &into->latencies[latency]);
    return is_sound;
}

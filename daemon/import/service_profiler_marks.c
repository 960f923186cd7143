/*
 * Up to CANN 8.1 the vendor's library wrote through mstx, into a PROF_* folder for each process. A
 * mark holds 128 bytes, so a span's text, or a longer instant's, goes in marks "span=ID*PIECE".
 */
#include <ctype.h>
#include <fcntl.h>

#include "base/text.h"
#include "import/operators/vendor.h"
#include "import/service_profiler.h"
#include "proto/clock.h"

#define DATABASE "sqlite/msproftx.db"
#define PIECE_PREFIX "span="
#define SNIFF_SIZE (1 << 20)

/* Handle 0 is that of all the spans that began before the capture. */
#define EVENTS                                                                                    \
    "WITH marks AS (SELECT DISTINCT pid, tid, event_type = 'start/end' AS is_range, mark_id, "    \
    "  start_time, end_time, message FROM MsprofTxEx), "                                          \
    "pieces AS (SELECT CAST(substr(message, 6) AS INTEGER) AS span, start_time, pid, tid, "       \
    "  substr(message, instr(message, '*') + 1) AS piece FROM marks "                             \
    "  WHERE NOT is_range AND message GLOB 'span=[1-9]*' ORDER BY span, start_time, mark_id), "   \
    "texts AS (SELECT span, group_concat(piece, '') AS text, min(start_time) AS time, pid, tid "  \
    "  FROM pieces GROUP BY span), "                                                              \
    "events AS (SELECT text, r.mark_id IS NOT NULL AS is_span, ifnull(r.start_time, time) AS s, " \
    "  ifnull(r.end_time, time) AS e, texts.pid, texts.tid, span AS n "                           \
    "  FROM texts LEFT JOIN marks r ON r.is_range AND r.mark_id = span "                          \
    "  UNION ALL SELECT message, 0, start_time, start_time, pid, tid, mark_id FROM marks "        \
    "  WHERE NOT is_range AND message NOT GLOB 'span=*') "                                        \
    "SELECT '' AS name, '' AS domain, text, is_span, %s AS start_ns, %s AS end_ns, pid, tid, n "  \
    "FROM events"

/* Marks are timed by the processor's counter, or by CLOCK_MONOTONIC_RAW if it states no rate. */
struct mark_clock {
    int64_t ticks, unix_ns; /* at one moment */
    double tick_ns;
};

static char *host_file(const char *folder, const char *name)
{
    return text_format("%s/host/%s", folder, name);
}

/* Other programs leave marks too, but not in pieces. */
static bool has_pieces(const char *folder, const char *name)
{
    AUTO_FREE char *path = host_file(folder, name), *bytes = calloc(1, SNIFF_SIZE + 1);
    AUTO_CLOSE int fd = path && bytes ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    ssize_t size = fd < 0 ? 0 : read(fd, bytes, SNIFF_SIZE);

    for (const char *at = bytes;
         size > 0 && (at = memmem(at, bytes + size - at, PIECE_PREFIX, strlen(PIECE_PREFIX)));) {
        at += strlen(PIECE_PREFIX);
        if (isdigit((unsigned char)*at) && at[strspn(at, "0123456789")] == '*')
            return true;
    }
    return false;
}

bool marks_are_in(const char *folder)
{
    return has_pieces(folder, DATABASE) ||
           has_pieces(folder, "data/aging.additional.msproftx.slice_0") ||
           has_pieces(folder, "data/unaging.additional.msproftx.slice_0");
}

static json_t *load_json(const char *folder, const char *name)
{
    AUTO_FREE char *path = host_file(folder, name);

    return path ? json_load_file(path, JSON_DECODE_INT_AS_REAL, NULL) : NULL;
}

/* msprof writes its numbers as strings. */
static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

static int64_t read_logged(const char *folder, const char *label)
{
    AUTO_FREE char *path = host_file(folder, "host_start.log");
    AUTO_FCLOSE FILE *in = path ? fopen(path, "re") : NULL;
    char line[128];

    while (in && fgets(line, sizeof(line), in))
        if (text_after(line, label))
            return strtoll(text_after(line, label), NULL, 10);
    return 0;
}

static bool read_clock(struct mark_clock *ret, const char *folder, const json_t *info)
{
    json_auto_t *start = load_json(folder, "start_info");
    const json_t *processor = json_array_get(json_object_get(info, "CPU"), 0);
    double mhz = strtod(text_in(processor, "Frequency"), NULL);
    int64_t unix_us = strtoll(text_in(start, "collectionTimeBegin"), NULL, 10);
    int64_t raw_ns = strtoll(text_in(start, "clockMonotonicRaw"), NULL, 10);

    *ret = (struct mark_clock){ .ticks = raw_ns, .tick_ns = 1 };
    if (!processor || raw_ns <= 0 || __builtin_mul_overflow(unix_us, NS_PER_US, &ret->unix_ns) ||
        unix_us <= 0)
        return false;
    if (!(mhz >= 1))
        return true;

    int64_t counted_at_ns = read_logged(folder, "clock_monotonic_raw:");
    ret->ticks = read_logged(folder, "cntvct:");
    ret->tick_ns = NS_PER_US / mhz;
    return ret->ticks > 0 && counted_at_ns > 0 &&
           !__builtin_add_overflow(ret->unix_ns, counted_at_ns - raw_ns, &ret->unix_ns);
}

static char *unix_ns_of(const char *column, const struct mark_clock *clock)
{
    return text_format("%lld + CAST((%s - %lld) * %.17g AS INTEGER)", (long long)clock->unix_ns,
                       column, (long long)clock->ticks, clock->tick_ns);
}

static int have_exported(const struct raw_file *file, char *folder, struct error *error)
{
    struct output output = { folder, .format = "msprof", .is_raw = true };

    if (access(file->path, F_OK) < 0)
        vendor_parse(&output);
    return access(file->path, F_OK) < 0 ? output_check(&output, error) : 0;
}

int marks_describe(struct raw_file *file, char *folder, struct error *error)
{
    json_auto_t *info = load_json(folder, "info.json");
    struct mark_clock clock;

    if (!read_clock(&clock, folder, info))
        return error_set(error, -EBADMSG, "bad_capture",
                         "cannot date the events of %s: info.json, start_info or host_start.log "
                         "in its folder host is missing or damaged",
                         folder);

    AUTO_FREE char *start = unix_ns_of("s", &clock), *end = unix_ns_of("e", &clock);
    file->path = host_file(folder, DATABASE);
    file->host = strdup(text_in(info, "hostname")[0] ? text_in(info, "hostname") : "mindie");
    file->events_sql = start && end ? text_format(EVENTS, start, end) : NULL;
    if (!file->path || !file->host || !file->events_sql)
        return error_no_memory(error);
    return have_exported(file, folder, error);
}

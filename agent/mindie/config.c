#include "config.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "files.h"
#include "relay.h"
#include "translate/scan.h"
#include "translate/translator.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t\n\r\f\v"
#define TIME_LIMIT_MAX_S 7200
#define SAMPLE_HZ_IDLE 1
#define SAMPLE_HZ_MAX 50

const struct config config_defaults = {
    .level = LEVEL_HIGHEST,
    .host_usage_hz = -1,
    .npu_memory_hz = -1,
};

static const struct {
    const char *name;
    uint32_t level;
} levels[] = {
    { "L0", 10 },
    { "ERROR", 10 },
    { "LEVEL_CORE_TRACE", 10 },
    { "LEVEL_OUTLIER_ENENT", 10 },
    { "L1", 20 },
    { "INFO", 20 },
    { "LEVEL_NORMAL_TRACE", 20 },
    { "L2", 30 },
    { "DETAILED", 30 },
    { "LEVEL_DETAILED_TRACE", 30 },
    { "VERBOSE", 40 },
};

/* The vendor's manual still has the name that the scheduler's events had before MindIE 3. */
static const struct {
    const char *name, *former;
} domains[] = {
    { "Request" },       { "Schedule", "BatchSchedule" },
    { "Engine" },        { "Executor" },
    { "KVCache" },       { "Schedule.KVCache" },
    { "Communication" }, { "ModelExecute" },
    { "Connector" },     { "connector" },
    { "PullKVCache" },   { "eplb_observe" },
};

/* A Chinese keyboard's semicolon, commas and space, and a web page's space. */
static const char *const wide_separators[] = { "\uff1b", "\uff0c", "\u3001", "\u3000", "\u00a0" };

__attribute__((format(printf, 2, 3))) static void remark(struct config *config, const char *format,
                                                         ...)
{
    char text[CONFIG_REMARK_SIZE];
    size_t used = strlen(config->remark);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (snprintf(config->remark + used, sizeof(config->remark) - used, "%s%s", used ? "; " : "",
                 text) < 0)
        config->remark[used] = '\0';
}

/* Blanks at the ends of a text are slips. */
static struct datum trim(struct datum datum)
{
    while (datum.kind == DATUM_TEXT && datum.at < datum.end && *datum.at == ' ')
        datum.at++;
    while (datum.kind == DATUM_TEXT && datum.at < datum.end && datum.end[-1] == ' ')
        datum.end--;
    return datum;
}

static bool read_enable(struct config *config, struct datum value)
{
    config->is_enabled = datum_is(value, "1");
    return value.kind == DATUM_WORD && (config->is_enabled || datum_is(value, "0"));
}

static bool read_folder(struct config *config, struct datum value)
{
    char typed[sizeof(config->folder)];

    if (value.kind != DATUM_TEXT || !datum_copy(value, typed, sizeof(typed)) ||
        !path_expand(typed, config->folder))
        return false;
    if (config->folder[0] == '~' || strchr(config->folder, '$'))
        remark(config, "in prof_dir, only a leading ~/ or $HOME/ is expanded, if HOME is set");
    return true;
}

static int64_t level_named(struct datum value)
{
    char name[32];

    datum_copy(value, name, sizeof(name));
    for (size_t i = 0; i < sizeof(levels) / sizeof(levels[0]); i++)
        if (strcasecmp(name, levels[i].name) == 0)
            return levels[i].level;
    return -1;
}

static bool read_level(struct config *config, struct datum value)
{
    int64_t level = level_named(value);

    if (value.kind != DATUM_TEXT && !datum_integer(value, &level))
        return false;
    if (level < 0)
        remark(config, "profiler_level is unknown, and taken as INFO");
    else if (level > LEVEL_HIGHEST)
        remark(config, "profiler_level is taken as INFO, since higher levels carry prompts");
    else if (level < LEVEL_HIGHEST)
        remark(config, "below profiler_level INFO, MindIE reports no requests");
    config->level = level < 0 ? LEVEL_HIGHEST : MIN(level, LEVEL_HIGHEST);
    return true;
}

static bool add_domain(struct config *config, const char *name)
{
    size_t used = strlen(config->domains), room = sizeof(config->domains) - used;

    return mindie_has_domain(config->domains, name) ||
           (size_t)snprintf(config->domains + used, room, "%s;", name) < room;
}

/* One that MindIE does not have may be a plug-in's, so it stays. */
static bool add_typed_domain(struct config *config, const char *typed)
{
    bool is_known = false;

    for (size_t i = 0; i < sizeof(domains) / sizeof(domains[0]); i++) {
        const char *name = domains[i].name, *former = domains[i].former ?: name;

        if (strcasecmp(typed, name) != 0 && strcasecmp(typed, former) != 0)
            continue;
        if (!add_domain(config, name) || !add_domain(config, former))
            return false;
        is_known = true;
    }
    if (!is_known)
        remark(config, "MindIE has no domain \"%.40s\"", typed);
    return is_known || add_domain(config, typed);
}

static bool add_domains(struct config *config, struct datum value)
{
    char list[sizeof(config->domains)], *rest;

    if (value.kind != DATUM_TEXT || !datum_copy(value, list, sizeof(list)))
        return false;
    for (size_t i = 0; i < sizeof(wide_separators) / sizeof(wide_separators[0]); i++)
        for (char *at; (at = strstr(list, wide_separators[i]));)
            memset(at, ';', strlen(wide_separators[i]));
    for (char *name = strtok_r(list, ";," BLANKS, &rest); name;
         name = strtok_r(NULL, ";," BLANKS, &rest))
        if (!add_typed_domain(config, name))
            return false;
    return true;
}

static bool read_domains(struct config *config, struct datum value)
{
    if (value.kind != DATUM_LIST)
        return add_domains(config, value);
    for (struct datum key, item; scan_next(&value, &key, &item);)
        if (!add_domains(config, item))
            return false;
    return true;
}

static bool read_time_limit(struct config *config, struct datum value)
{
    int64_t seconds;

    if (!datum_integer(value, &seconds))
        return false;
    if (seconds > TIME_LIMIT_MAX_S)
        remark(config, "timelimit is taken as %d", TIME_LIMIT_MAX_S);
    config->time_limit_s = MIN(MAX(seconds, 0), TIME_LIMIT_MAX_S);
    return true;
}

static bool read_steps(struct config *config, struct datum value)
{
    int64_t steps;

    if (!datum_integer(value, &steps))
        return false;
    config->steps = MIN(MAX(steps, 0), INT32_MAX);
    return true;
}

/*
 * As for the vendor, whatever is out of range means off. The daemon samples everything at one rate,
 * which must be the higher of the two.
 */
static bool read_frequency(struct config *config, struct datum value, int *ret)
{
    int64_t hz;

    if (!datum_integer(value, &hz))
        return false;
    *ret = hz >= 1 && hz <= SAMPLE_HZ_MAX ? (int)hz : 0;
    if (!*ret && hz != -1)
        remark(config, "a sampling frequency outside 1 to %d is taken as -1, off", SAMPLE_HZ_MAX);
    config->sample_hz = MAX(config->sample_hz, (uint32_t)MAX(*ret, SAMPLE_HZ_IDLE));
    return true;
}

static bool read_host_frequency(struct config *config, struct datum value)
{
    return read_frequency(config, value, &config->host_usage_hz);
}

static bool read_npu_frequency(struct config *config, struct datum value)
{
    return read_frequency(config, value, &config->npu_memory_hz);
}

static bool read_worker_spans(struct config *config, struct datum value)
{
    int64_t flag = -1;

    config->wants_worker_spans = datum_integer(value, &flag) && flag == 1;
    return config->wants_worker_spans || datum_is(value, "0") || datum_is(value, "false");
}

static bool read_task_time(struct config *config, struct datum value)
{
    if (!datum_is(value, "0"))
        remark(config, "acl_task_time is ignored, so there is no operator data");
    return true;
}

static const struct {
    const char *name, *must_be;
    bool (*read)(struct config *config, struct datum value);
} keys[] = {
    { "enable", "0 or 1, without quotes", read_enable },
    { "prof_dir", "a path", read_folder },
    { "profiler_level", "a level's name or number", read_level },
    { "domain", "names joined by ';', under 1000 bytes", read_domains },
    { "timelimit", "a whole number of seconds, without quotes", read_time_limit },
    { "profiler_step_num", "a whole number, without quotes", read_steps },
    { "host_system_usage_freq", "a whole number, without quotes", read_host_frequency },
    { "npu_memory_usage_freq", "a whole number, without quotes", read_npu_frequency },
    { "worker_spans", "true or false, without quotes", read_worker_spans },
    { "acl_task_time", NULL, read_task_time },
};

/* The last field of that name, in any case. */
static struct datum find_field(struct datum object, const char *name)
{
    struct datum found = { DATUM_NONE };
    char typed[32];

    for (struct datum key, value; scan_next(&object, &key, &value);)
        if (datum_copy(trim(key), typed, sizeof(typed)) && strcasecmp(typed, name) == 0)
            found = value;
    return trim(found);
}

bool config_parse(const char *text, size_t size, struct config *ret)
{
    size_t mark_size = strlen(BYTE_ORDER_MARK);
    size_t start =
        size >= mark_size && memcmp(text, BYTE_ORDER_MARK, mark_size) == 0 ? mark_size : 0;
    struct datum object;

    *ret = config_defaults;
    if (!scan_object(text + start, size - start, SYNTAX_JSON, &object)) {
        remark(ret, memchr(text, '\0', size)
                        ? "it is not plain text; if it is UTF-16, save it as UTF-8"
                        : "it is not a whole JSON object; JSON takes no comments, no comma before "
                          "a closing brace, and only straight double quotes");
        return false;
    }
    for (size_t i = 0; i < sizeof(keys) / sizeof(keys[0]); i++) {
        struct datum value = find_field(object, keys[i].name);
        bool is_given =
            value.kind != DATUM_NONE &&
            (keys[i].read == read_enable || value.kind != DATUM_WORD || !datum_is(value, "null"));

        if (is_given && !keys[i].read(ret, value)) {
            *ret = config_defaults;
            remark(ret, "\"%s\" must be %s", keys[i].name, keys[i].must_be);
            return false;
        }
    }
    if (ret->is_enabled)
        ret->enable_offset = find_field(object, "enable").at - text;
    return true;
}

#include "base/moment.h"

#include <ctype.h>
#include <math.h>
#include <sys/param.h>
#include <time.h>
#include <utf8proc.h>

#include "base/params.h"
#include "base/text.h"
#include "proto/clock.h"

#define NIGHT_FROM_HOUR 18
#define NIGHT_TO_HOUR 8
#define UNIX_DIGITS_MIN 9 /* a shorter number is more likely a length without its unit */

struct word {
    const char *text;
    int64_t value;
};

/* A longer word comes before one that begins it. */
static const struct word units[] = {
    { "seconds", 1 },
    { "second", 1 },
    { "secs", 1 },
    { "sec", 1 },
    { "s", 1 },
    { "minutes", MINUTE_S },
    { "minute", MINUTE_S },
    { "mins", MINUTE_S },
    { "min", MINUTE_S },
    { "m", MINUTE_S },
    { "hours", HOUR_S },
    { "hour", HOUR_S },
    { "hrs", HOUR_S },
    { "hr", HOUR_S },
    { "h", HOUR_S },
    { "days", DAY_S },
    { "day", DAY_S },
    { "d", DAY_S },
    { "weeks", 7 * DAY_S },
    { "week", 7 * DAY_S },
    { "w", 7 * DAY_S },
    { "秒", 1 },
    { "分钟", MINUTE_S },
    { "小时", HOUR_S },
    { "天", DAY_S },
    { 0 },
};
static const struct word days_ago[] = {
    { "today", 0 }, { "yesterday", 1 }, { "今天", 0 }, { "昨天", 1 }, { "前天", 2 }, { 0 },
};
static const struct word weekdays[] = {
    { "sunday", 0 }, { "monday", 1 },   { "tuesday", 2 }, { "wednesday", 3 }, { "thursday", 4 },
    { "friday", 5 }, { "saturday", 6 }, { "sun", 0 },     { "mon", 1 },       { "tue", 2 },
    { "wed", 3 },    { "thu", 4 },      { "fri", 5 },     { "sat", 6 },       { 0 },
};
static const struct word named_hours[] = { { "midnight", 0 }, { "noon", 12 }, { 0 } };
static const struct word half_days[] = { { "am", 0 }, { "pm", 12 }, { 0 } };

struct moment {
    struct wall_range range; /* of no length, unless it is a day or a night */
    bool is_age, lacks_day;
    struct tm parts; /* of one that lacks its day */
};

/* Each take_*() moves past what it reads, and past the blanks after that. */
static bool take_text(const char **at, const char *text)
{
    const char *rest = text_after(*at, text);

    if (rest)
        *at = rest + strspn(rest, " \t");
    return rest;
}

static bool take_word(const char **at, const struct word *words, int64_t *ret)
{
    for (; words->text; words++)
        if (take_text(at, words->text)) {
            *ret = words->value;
            return true;
        }
    return false;
}

static bool take_digits(const char **at, int least, int most, int *ret)
{
    int count = 0;

    for (*ret = 0; count < most && isdigit((unsigned char)(*at)[count]); count++)
        *ret = 10 * *ret + (*at)[count] - '0';
    if (count >= least)
        *at += count;
    return count >= least;
}

static bool take_number(const char **at, double *ret)
{
    size_t size = strspn(*at, "0123456789.");
    char digits[MOMENT_TEXT_MAX], *end;

    *ret = strtod(text_copy_to(digits, sizeof(digits), *at, size), &end);
    *at += size;
    return size > 0 && !*end && take_text(at, "");
}

static bool parse_age(const char *at, int64_t now_s, double *ret_s)
{
    double number;
    int64_t unit_s;

    *ret_s = (double)now_s;
    if (take_text(&at, "now") && !*at)
        return true;
    take_text(&at, "-");
    do {
        if (!take_number(&at, &number) || !take_word(&at, units, &unit_s))
            return false;
        *ret_s -= number * (double)unit_s;
    } while (isdigit((unsigned char)*at));
    *ret_s = fmax(*ret_s, 0);
    return !*at || text_equal(at, "ago") || text_equal(at, "前");
}

/* In seconds, or in the milliseconds that JavaScript and Grafana count. */
static bool parse_unix_time(const char *at, double *ret_s)
{
    bool is_marked = take_text(&at, "@") || text_equal(at, "0");

    if ((!is_marked && strspn(at, "0123456789") < UNIX_DIGITS_MIN) || !take_number(&at, ret_s))
        return false;
    *ret_s /= *ret_s >= 1e12 ? 1000 : 1;
    return !*at;
}

static bool take_date(const char **text, struct tm *parts)
{
    const char *at = *text;
    int year, month, day;

    if (!take_digits(&at, 4, 4, &year) || !(take_text(&at, "-") || take_text(&at, "/")) ||
        !take_digits(&at, 1, 2, &month) || !(take_text(&at, "-") || take_text(&at, "/")) ||
        !take_digits(&at, 1, 2, &day))
        return false;

    struct tm date = { .tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day };
    timegm(&date);
    if (date.tm_mon != month - 1 || date.tm_mday != day) /* as in February 30 */
        return false;
    *parts = date;
    *text = at;
    return take_text(text, "t") || take_text(text, "");
}

/* `parts` starts as today. */
static bool take_day(const char **text, struct tm *parts)
{
    const char *at = *text;
    bool is_last = take_text(&at, "last");
    int64_t number;

    if (take_word(&at, weekdays, &number)) {
        parts->tm_mday -= (int)((parts->tm_wday - number + 7) % 7) ?: 7 * is_last;
        *text = at;
        return true;
    }
    if (!take_word(text, days_ago, &number))
        return take_date(text, parts);
    parts->tm_mday -= (int)number;
    return true;
}

static bool take_time(const char **at, struct tm *parts)
{
    int64_t hours;

    if (take_word(at, named_hours, &hours)) {
        parts->tm_hour = (int)hours;
        return true;
    }
    if (!take_digits(at, 1, 2, &parts->tm_hour))
        return false;

    bool has_minutes = take_text(at, ":");
    if ((has_minutes && !take_digits(at, 2, 2, &parts->tm_min)) ||
        (take_text(at, ":") && !take_digits(at, 2, 2, &parts->tm_sec)) || parts->tm_min > 59 ||
        parts->tm_sec > 60)
        return false;
    if (take_text(at, "."))
        *at += strspn(*at, "0123456789");
    take_text(at, "");
    if (!take_word(at, half_days, &hours))
        return has_minutes && 60 * parts->tm_hour + parts->tm_min <= 24 * 60;

    bool is_on_the_dial = parts->tm_hour >= 1 && parts->tm_hour <= 12;
    parts->tm_hour = parts->tm_hour % 12 + (int)hours;
    return is_on_the_dial;
}

/* An offset may lack its plus, which a URL's query turns into a blank. */
static bool parse_zone(const char *at, int64_t *ret_s)
{
    int hours, minutes = 0;

    *ret_s = 0;
    if ((take_text(&at, "z") || take_text(&at, "utc") || take_text(&at, "gmt")) && !*at)
        return true;

    bool is_west = take_text(&at, "-"), has_sign = is_west || take_text(&at, "+");
    if (!take_digits(&at, has_sign ? 1 : 2, 2, &hours) || hours > 14)
        return false;
    take_text(&at, ":");
    if ((*at || !has_sign) && !take_digits(&at, 2, 2, &minutes))
        return false;
    *ret_s = (is_west ? -1 : 1) * (hours * HOUR_S + minutes * MINUTE_S);
    return !*at && minutes < 60;
}

/* Days differ in length where the clocks change, so they are counted on the calendar. */
static int64_t local_time(struct tm parts, int later_days)
{
    parts.tm_mday += later_days;
    parts.tm_isdst = -1;
    return mktime(&parts);
}

static bool parse_calendar(const char *at, int64_t now_s, struct moment *ret)
{
    struct tm parts;
    int64_t offset_s = 0;

    tzset();
    if (!localtime_r(&(time_t){ now_s }, &parts))
        return false;
    parts.tm_hour = parts.tm_min = parts.tm_sec = 0;
    if (text_equal(at, "last night") || text_equal(at, "昨晚")) {
        parts.tm_hour = NIGHT_FROM_HOUR;
        ret->range.from_s = local_time(parts, -1);
        parts.tm_hour = NIGHT_TO_HOUR;
        ret->range.to_s = local_time(parts, 0);
        return true;
    }

    bool has_day = take_day(&at, &parts);
    if (has_day && !*at) {
        ret->range = (struct wall_range){ local_time(parts, 0), local_time(parts, 1) };
        return true;
    }
    take_text(&at, "at");
    if (!take_time(&at, &parts) || (*at && !parse_zone(at, &offset_s)))
        return false;

    int64_t time_s = local_time(parts, 0);
    if (*at) {
        time_s = timegm(&parts) - offset_s;
        time_s = has_day ? time_s : time_s + round_down(now_s - time_s, DAY_S);
    } else if (!has_day) {
        *ret = (struct moment){ .lacks_day = true, .parts = parts };
        time_s = time_s <= now_s ? time_s : local_time(parts, -1);
    }
    ret->range = (struct wall_range){ time_s, time_s };
    return true;
}

static int parse_moment(struct moment *ret, const char *typed, int64_t now_s, struct error *error)
{
    /* In small letters, and with a Chinese keyboard's full-width digits and colon made plain. */
    AUTO_FREE char *folded = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)typed);
    const char *text = folded ? text_trim(folded) : "";
    double time_s;

    *ret = (struct moment){ .is_age = parse_age(text, now_s, &time_s) };
    if (ret->is_age || parse_unix_time(text, &time_s))
        ret->range.from_s = ret->range.to_s = (int64_t)fmin(time_s, MOMENT_MAX_S);
    else if (!parse_calendar(text, now_s, ret))
        return error_set(error, -EINVAL, "invalid_time",
                         "'%.*s' is not a time; give one such as 03:00, yesterday, 2h, "
                         "'2026-01-31 03:00' or 2026-01-31T03:00:00Z",
                         MOMENT_TEXT_MAX, typed);
    ret->range.from_s = MIN(MAX(ret->range.from_s, 0), MOMENT_MAX_S);
    ret->range.to_s = MIN(MAX(ret->range.to_s, 0), MOMENT_MAX_S);
    return 0;
}

static int64_t first_after(int64_t from_s, const struct tm *time_of_day)
{
    struct tm parts;

    localtime_r(&(time_t){ from_s }, &parts);
    parts.tm_hour = time_of_day->tm_hour;
    parts.tm_min = time_of_day->tm_min;
    parts.tm_sec = time_of_day->tm_sec;
    return local_time(parts, local_time(parts, 0) <= from_s);
}

int wall_range_parse(struct wall_range *ret, const char *from, const char *to, int64_t now_s,
                     int64_t length_s, struct error *error)
{
    struct moment start, end;
    int r = parse_moment(&start, from ?: "now", now_s, error)
                ?: parse_moment(&end, to ?: "now", now_s, error);

    if (r < 0)
        return r;
    *ret = (struct wall_range){ start.range.from_s, end.range.to_s };
    if (end.is_age && ret->to_s == now_s)
        ret->to_s++;
    if (!from)
        ret->from_s = MAX(end.range.to_s - HOUR_S, 0);
    else if (!to && start.range.to_s > start.range.from_s)
        ret->to_s = start.range.to_s;
    else if (!to && ret->from_s > now_s)
        return error_set(error, -EINVAL, "invalid_time", "'%.*s' is in the future", MOMENT_TEXT_MAX,
                         from);
    else if (!to)
        ret->to_s = MIN(ret->to_s, ret->from_s + length_s);
    else if (end.lacks_day && !start.is_age)
        ret->to_s = first_after(ret->from_s, &end.parts);

    if (ret->from_s >= ret->to_s)
        return error_set(error, -EINVAL, "invalid_time",
                         "the range must end after it begins, but it is from '%.*s' to '%.*s'",
                         MOMENT_TEXT_MAX, from ?: "1h", MOMENT_TEXT_MAX, to ?: "now");
    return 0;
}

int wall_ranges_parse(struct wall_range *range, struct wall_range *baseline, const json_t *params,
                      int64_t now_s, struct error *error)
{
    const char *from = params_text(params, "baseline_from", NULL);
    const char *to = params_text(params, "baseline_to", NULL);
    int r = wall_range_parse(range, params_text(params, "from", NULL),
                             params_text(params, "to", NULL), now_s, MOMENT_MAX_S, error);

    *baseline = (struct wall_range){ 0 };
    if (r < 0 || (!from && !to))
        return r;

    int64_t length_s = range->to_s - range->from_s;
    r = wall_range_parse(baseline, from, to, now_s, length_s, error);
    if (r >= 0 && !from)
        baseline->from_s = MAX(baseline->to_s - length_s, 0);
    if (r >= 0 && !to && baseline->from_s < range->from_s)
        baseline->to_s = MIN(baseline->to_s, range->from_s);
    return r;
}

json_t *json_of_time(int64_t unix_s)
{
    char text[RFC3339_SIZE];

    return json_string(text_rfc3339(text, unix_s * NS_PER_S));
}

/* It is Tuesday, 2026-03-31 10:30:20 in Berlin, two days after its clocks went forward. */
#include <time.h>

#include "base/moment.h"
#include "base/text.h"
#include "suite.h"

#define NOW_S 1774945820

/* In UTC, without the year. */
static const char *parse(const char *from, const char *to)
{
    static char text[600];
    struct wall_range range;
    struct error error;
    struct tm parts;

    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    if (wall_range_parse(&range, from, to, NOW_S, MOMENT_MAX_S, &error) < 0)
        return text_copy_to(text, sizeof(text), error.message, strlen(error.message));

    size_t size =
        strftime(text, sizeof(text), "%m-%d %T, ", gmtime_r(&(time_t){ range.from_s }, &parts));
    strftime(text + size, sizeof(text) - size, "%m-%d %T",
             gmtime_r(&(time_t){ range.to_s }, &parts));
    return text;
}

START_TEST(a_start_is_read_as_people_type_it)
{
    static const char *const cases[][8] = {
        { "03-31 06:30:20", "2h", "2H", " 2 hours ago ", "-2h", "120m", "1h 60min", "2小时前" },
        { "03-31 07:00:20", "1.5h", "1h30m" },
        { "03-24 08:30:20", "1w", "7 days" },
        { "03-31 01:00:00", "03:00", "3:00", "3am", "today at 3 AM", "０３：００", "今天 03:00",
          "01:00Z" },
        { "03-30 13:30:00", "15:30", "3:30pm", "yesterday 15:30", "Monday 15:30", "mon 3:30 pm" },
        { "03-30 22:00:00", "midnight", "12am", "00:00" },
        { "03-28 11:00:00", "saturday noon", "2026-03-28 12:00", "2026/3/28 12:00:00" },
        { "03-24 08:00:00", "last tuesday 9am" },
        { "03-30 19:00:00", "2026-03-30T19:00:00.000Z", "2026-03-31T03:00:00+08:00",
          "2026-03-31T03:00:00 08:00", "2026-03-30 14:00 -0500", "2026-03-30 19:00 UTC",
          "1774897200", "1774897200000" },
    };

    for (size_t i = 0; i < LENGTH(cases); i++)
        for (size_t j = 1; j < LENGTH(cases[i]) && cases[i][j]; j++) {
            AUTO_FREE char *expected = text_format("%s, 03-31 08:30:21", cases[i][0]);

            ck_assert_msg(text_equal(parse(cases[i][j], NULL), expected), "%s gives %s",
                          cases[i][j], parse(cases[i][j], NULL));
        }
}
END_TEST

START_TEST(a_range_ends_where_people_mean)
{
    ck_assert_str_eq(parse(NULL, NULL), "03-31 07:30:20, 03-31 08:30:21");
    ck_assert_str_eq(parse("yesterday", NULL), "03-29 22:00:00, 03-30 22:00:00");
    ck_assert_str_eq(parse("sunday", NULL), "03-28 23:00:00, 03-29 22:00:00");
    ck_assert_str_eq(parse("last night", NULL), "03-30 16:00:00, 03-31 06:00:00");
    ck_assert_str_eq(parse("2026-03-01", "2026-03-02"), "02-28 23:00:00, 03-02 23:00:00");
    ck_assert_str_eq(parse("23:00", "01:00"), "03-30 21:00:00, 03-30 23:00:00");
    ck_assert_str_eq(parse("10:00", "11:00"), "03-31 08:00:00, 03-31 09:00:00");
    ck_assert_str_eq(parse("sunday 01:00", "04:00"), "03-29 00:00:00, 03-29 02:00:00");
    ck_assert_str_eq(parse("3d", "03:00"), "03-28 08:30:20, 03-31 01:00:00");
    ck_assert_str_eq(parse(NULL, "03:00"), "03-31 00:00:00, 03-31 01:00:00");
}
END_TEST

START_TEST(what_is_no_time_is_refused_by_name)
{
    static const char *const cases[] = { "3",    "3600",       "25:00",       "03:60",
                                         "13pm", "2026-02-30", "2 months",    "1.2.3h",
                                         "soon", " ",          "yesterday x", "\xff" };

    for (size_t i = 0; i < LENGTH(cases); i++)
        ck_assert_msg(strstr(parse(cases[i], NULL), "is not a time"), "%s", cases[i]);
    ck_assert_str_eq(parse("2027-01-01 00:00", NULL), "'2027-01-01 00:00' is in the future");
    ck_assert_str_eq(parse("1h", "2h"),
                     "the range must end after it begins, but it is from '1h' to '2h'");
}
END_TEST

SUITE("moment", a_start_is_read_as_people_type_it, a_range_ends_where_people_mean,
      what_is_no_time_is_refused_by_name)

#include "base/params.h"
#include "base/text.h"
#include "suite.h"

static const char *const colours[] = { "red", "green", NULL };

static const struct param table[] = {
    { "text", PARAM_TEXT, 1, 6 },
    { "colour", PARAM_CHOICE, .choices = colours },
    { "flag", PARAM_BOOLEAN },
    { "count", PARAM_INTEGER, 1, 50 },
    { "time", PARAM_DURATION, 0, 1e6 },
    { "size", PARAM_SIZE, 0, 1e15 },
    { "list", PARAM_LIST, 1, 6 },
    { "pairs", PARAM_PAIRS, 0, 6 },
    { 0 },
};

START_TEST(text_becomes_the_value_of_its_type)
{
    static const char *const cases[][3] = {
        { "text", "昇腾", "\"昇腾\"" },
        { "colour", "green", "\"green\"" },
        { "flag", "On", "true" },
        { "flag", "0", "false" },
        { "count", "50", "50" },
        { "time", "1.5", "1.5" },
        { "time", "500ms", "0.5" },
        { "time", "5m", "300.0" },
        { "time", "2 d", "172800.0" },
        { "size", "1.5G", "1610612736" },
        { "list", "a, b c ,,d", "[\"a\", \"b c\", \"d\"]" },
        { "pairs", "a=1,b=x=y", "{\"a\": \"1\", \"b\": \"x=y\"}" },
        { "pairs", "{\"a\": \"1,2\"}", "{\"a\": \"1,2\"}" },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        json_auto_t *params = json_object(),
                    *expected = json_loads(cases[i][2], JSON_DECODE_ANY, NULL);
        struct error error;

        ck_assert_int_eq(params_set_text(params, table, cases[i][0], cases[i][1], &error), 0);
        ck_assert_msg(json_equal(json_object_get(params, cases[i][0]), expected), "%s",
                      cases[i][1]);
    }
}
END_TEST

START_TEST(a_bad_value_is_refused_by_name_and_never_echoed)
{
    static const char *const cases[][2] = {
        { "text", "1234567" },  { "text", "\xff" }, { "colour", "blue" },
        { "flag", "maybe" },    { "count", "51" },  { "count", "1.25" },
        { "count", "0x10" },    { "time", "nan" },  { "time", "-1" },
        { "time", "5 weeks" },  { "size", "1Q" },   { "list", "a,1234567" },
        { "pairs", "novalue" }, { "pairs", "=x" },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        json_auto_t *params = json_object();
        struct error error;

        ck_assert_int_eq(params_set_text(params, table, cases[i][0], cases[i][1], &error), -EINVAL);
        ck_assert_ptr_nonnull(strstr(error.message, cases[i][0]));
        ck_assert_ptr_null(strstr(error.message, cases[i][1]));
        ck_assert_uint_eq(json_object_size(params), 0);
    }
}
END_TEST

START_TEST(repeats_add_up_to_a_limit)
{
    json_auto_t *params = json_object();
    struct error error;

    for (int i = 0; i < PARAM_ITEMS_MAX; i++)
        ck_assert_int_eq(params_set_text(params, table, "list", "a", &error), 0);
    ck_assert_int_eq(params_set_text(params, table, "list", "a", &error), -EINVAL);
    ck_assert_uint_eq(json_array_size(json_object_get(params, "list")), PARAM_ITEMS_MAX);
}
END_TEST

SUITE("params", text_becomes_the_value_of_its_type, a_bad_value_is_refused_by_name_and_never_echoed,
      repeats_add_up_to_a_limit)

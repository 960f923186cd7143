#include "base/error.h"
#include "base/text.h"
#include "suite.h"

static void assert_repaired(const char *text, const char *expected)
{
    AUTO_FREE char *copy = text_copy(text, strlen(text));

    ck_assert_str_eq(copy, expected);
}

START_TEST(well_formed_text_is_kept)
{
    assert_repaired("a é 昇腾 😀", "a é 昇腾 😀");
}
END_TEST

START_TEST(ill_formed_bytes_are_replaced)
{
    assert_repaired("cut \xe6\x98", "cut ??");
    assert_repaired("overlong \xc0\xaf", "overlong ??");
    assert_repaired("surrogate \xed\xa0\x80", "surrogate ???");
    assert_repaired("too high \xf4\x90\x80\x80", "too high ????");
}
END_TEST

START_TEST(a_message_cut_inside_a_character_stays_valid)
{
    struct error error;

    ck_assert_int_eq(error_set(&error, -EINVAL, "code", "%510s%s", "", "昇"), -EINVAL);
    ck_assert_str_eq(error.message + 510, "?");
}
END_TEST

START_TEST(times_are_rfc3339)
{
    char buffer[RFC3339_SIZE];

    ck_assert_str_eq(text_rfc3339(buffer, 1000000000045000000), "2001-09-09T01:46:40.045Z");
}
END_TEST

SUITE("text", well_formed_text_is_kept, ill_formed_bytes_are_replaced,
      a_message_cut_inside_a_character_stays_valid, times_are_rfc3339)

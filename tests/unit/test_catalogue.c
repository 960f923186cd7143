#include "base/language/pattern.h"
#include "base/language/translate.h"
#include "base/text.h"
#include "suite.h"

START_TEST(no_entry_is_mistaken_for_another)
{
    ck_assert_ptr_nonnull(catalogue_phrases[0].english);
    for (const struct translation *entry = catalogue_phrases; entry->english; entry++) {
        struct pattern_match match;
        AUTO_FREE char *text = pattern_fill(entry, "some/name", "-1.5e+03");

        ck_assert_msg(pattern_find(&match, catalogue_phrases, strview_of(text)), "%s", text);

        bool lacks_only_an_ending = match.count > 0 && match.values[match.count - 1].size == 0;
        ck_assert_msg(match.entry == entry || lacks_only_an_ending, "'%s' is taken for '%s'", text,
                      match.entry->english);
    }
}
END_TEST

/* A session file may hold any text. */
START_TEST(text_that_is_not_known_comes_back_whole)
{
    static const char *const pieces[] = {
        "zq zq", "; ", ", ", " and ", " on ", ". ", "{1}", "\xe4"
    };
    char text[8192] = "";

    for (size_t i = 0; i < 1000; i++)
        text_append(text, sizeof(text), "", "%sq q", pieces[i * i / 7 % LENGTH(pieces)]);

    AUTO_FREE char *translated = translate_text(text);
    ck_assert_str_eq(translated, text);
}
END_TEST

SUITE("catalogue", no_entry_is_mistaken_for_another, text_that_is_not_known_comes_back_whole)

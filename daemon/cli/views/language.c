#include "cli/views/language.h"

#include <strings.h>

#include "base/language/translate.h"
#include "base/text.h"

const char *const language_names[] = { "en", "zh", NULL };

static bool is_chinese;

bool language_choose(const char *name)
{
    if (!text_equal(name, "en") && !text_equal(name, "zh"))
        return false;
    is_chinese = text_equal(name, "zh");
    return true;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && value[0] ? value : NULL;
}

/* In a locale such as zh_CN.GBK, the terminal would garble our Chinese. */
static bool takes_utf8(const char *locale)
{
    const char *encoding = strchr(locale, '.');

    return !encoding || strncasecmp(encoding, ".UTF-8", 6) == 0 ||
           strncasecmp(encoding, ".UTF8", 5) == 0;
}

/* The first that we have of a list such as fr:zh_CN:en. */
static bool choose_among(const char *locales)
{
    for (const char *at = locales; at; at = strchr(at, ':')) {
        char name[8];

        at += *at == ':';
        if (language_choose(text_copy_to(name, sizeof(name), at, strcspn(at, "_-.@:"))))
            return true;
    }
    return false;
}

void language_choose_by_environment(void)
{
    const char *locale = variable("LC_ALL") ?: variable("LC_MESSAGES") ?: variable("LANG") ?: "C";

    if (!text_equal(locale, "C") && !text_equal(locale, "POSIX") && takes_utf8(locale) &&
        !choose_among(variable("LANGUAGE")))
        choose_among(locale);
}

char *language_text(const char *english)
{
    return is_chinese ? translate_text(english) : strdup(english);
}

char *language_phrase(const char *english)
{
    return is_chinese ? translate_phrase(english) : strdup(english);
}

const char *language_phrase_in(const char *english, char buffer[static PHRASE_SIZE])
{
    AUTO_FREE char *phrase = is_chinese ? translate_phrase(english) : NULL;

    return phrase ? text_copy_to(buffer, PHRASE_SIZE, phrase, strlen(phrase)) : english;
}

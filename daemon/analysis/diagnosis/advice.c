#include "analysis/diagnosis/advice.h"

#include <fnmatch.h>
#include <strings.h>

#include "analysis/sentence.h"

#define TEST_SIZE 128

static bool test_holds(const struct replica *replica, char *test)
{
    char *sign = test + strcspn(test, "=~"), kind = *sign;

    *sign = '\0';

    const char *value = replica_setting(replica, test);
    if (!value || !kind)
        return value;
    if (kind == '=')
        return strcasecmp(value, sign + 1) == 0;

    char pattern[TEST_SIZE + 2];
    snprintf(pattern, sizeof(pattern), "*%s*", sign + 1);
    return fnmatch(pattern, value, 0) == 0;
}

static bool fits(const struct remedy *remedy, const struct replica *replica)
{
    if (remedy->engine && strcasecmp(remedy->engine, replica->engine) != 0)
        return false;

    char tests[TEST_SIZE], *rest = NULL;
    snprintf(tests, sizeof(tests), "%s", remedy->when ?: "");
    for (char *test = strtok_r(tests, " ", &rest); test; test = strtok_r(NULL, " ", &rest)) {
        bool is_denied = test[0] == '!';

        if (test_holds(replica, test + is_denied) == is_denied)
            return false;
    }
    return true;
}

json_t *advice_write(json_t *first, const struct remedy *remedies, const struct replica *replica)
{
    json_auto_t *advice = first ? json_pack("[O]", first) : json_array();

    for (const struct remedy *remedy = remedies; remedy->text; remedy++) {
        const char *value = remedy->setting ? replica_setting(replica, remedy->setting) : NULL;
        char format[256];

        if (!fits(remedy, replica))
            continue;
        snprintf(format, sizeof(format), value ? "%s (now %%.80s)." : "%s.", remedy->text);
        if (json_array_append_new(advice, sentence_new(format, value)) < 0)
            return NULL;
    }
    return TAKE(advice);
}

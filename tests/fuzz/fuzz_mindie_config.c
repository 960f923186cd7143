/* The file that $SERVICE_PROF_CONFIG_PATH names. jansson is the judge of what it says. */
#include <jansson.h>

#include "agent/mindie/config.h"
#include "agent/mindie/translate/translator.h"
#include "tests/fuzz/fuzz.h"

/* Whether capitals, blanks or a spelling of the home folder could make more of it than it says. */
static bool is_loose(const char *text)
{
    return strpbrk(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ ~$");
}

static void compare_with_jansson(const char *text, size_t size, const struct config *config)
{
    json_auto_t *object = json_loadb(text, size, 0, NULL);
    const char *folder = json_string_value(json_object_get(object, "prof_dir"));
    const char *key;
    json_t *value;

    if (!object)
        return;
    json_object_foreach (object, key, value)
        if (is_loose(key))
            return;
    REQUIRE(config->is_enabled == (json_integer_value(json_object_get(object, "enable")) == 1));
    REQUIRE(is_loose(folder ?: "") || text_equal(config->folder, folder ?: ""));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    struct config config;

    if (!config_parse(text, size, &config)) {
        REQUIRE(config.remark[0] && !config.is_enabled);
        return 0;
    }
    REQUIRE(config.level <= 20 && config.sample_hz <= 50 && config.time_limit_s <= 7200);
    REQUIRE(!config.is_enabled || text[config.enable_offset] == '1');
    REQUIRE(!mindie_has_domain(config.domains, ""));
    compare_with_jansson(text, size, &config);
    return 0;
}

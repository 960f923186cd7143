#include "collect/sampling/sim/script.h"

#include <limits.h>
#include <strings.h>

#include "base/auto.h"
#include "base/text.h"

#define SCRIPT_SIZE 8192
#define SEPARATORS " \t,"
#define DEFAULT_LOAD 50

static const struct {
    const char *name;
    int min, max;
} settings[SETTING_COUNT] = {
    [SET_CHIP] = { "chip" },
    [SET_CARDS] = { "cards", 1, 16 },
    [SET_FIRST_ID] = { "first_id", 0, 32 },
    [SET_INIT_ERROR] = { "init_error", INT_MIN, INT_MAX },
    [SET_INIT_DELAY_MS] = { "init_delay_ms", 0, INT_MAX },
    [SET_LOAD] = { "load", 0, 100 },
    [SET_PROCESS] = { "process", 0, INT_MAX },
    [SET_PROCESSES] = { "processes", 0, DCMI_PROCESSES_MAX },
    [SET_THROTTLE] = { "throttle", 0, INT_MAX },
    [SET_HEALTH] = { "health", 0, 4 },
    [SET_ERROR_CODES] = { "error_codes", 0, 128 },
    [SET_ECC] = { "ecc", 0, INT_MAX },
    [SET_DELAY_MS] = { "delay_ms", 0, INT_MAX },
    [SET_BLOCK] = { "block", 0, 1 },
    [SET_HANG] = { "hang", 0, 1 },
    [SET_CRASH] = { "crash", 0, 1 },
    [SET_ERROR] = { "error", INT_MIN, INT_MAX },
    [SET_ONLY] = { "only" },
    [SET_VANISH] = { "vanish", 0, 1 },
    [SET_BOOTING] = { "booting", 0, 1 },
    [SET_SENTINELS] = { "sentinels", 0, 1 },
    [SET_PROFILING] = { "profiling", 0, 1 },
    [SET_PASSTHROUGH] = { "passthrough", 0, 1 },
    [SET_FROZEN] = { "frozen", 0, 1 },
    [SET_LONG_NAME] = { "long_name", 0, 1 },
    [SET_HCCS_ERRORS] = { "hccs_errors", 0, 1000000 },
    [SET_HCCS_LINK] = { "hccs_link", 1, 7 },
    [SET_ROCE_ERRORS] = { "roce_errors", 0, 1000000 },
    [SET_ROCE_RETRIES] = { "roce_retries", 0, 1000000 },
    [SET_PCIE_ERRORS] = { "pcie_errors", 0, 1000000 },
    [SET_SIO_ERRORS] = { "sio_errors", 0, 1000 },
    [SET_NARROW_COUNTS] = { "narrow_counts", 0, 1 },
    [SET_LINK_RESETS] = { "link_resets", 0, INT_MAX },
};

static const char *const call_names[] = {
    [CALL_ANY] = "any",
    [CALL_FREQUENCY] = "frequency",
    [CALL_UTILIZATION] = "utilization",
    [CALL_MEMORY] = "memory",
    [CALL_POWER] = "power",
    [CALL_TEMPERATURE] = "temperature",
    [CALL_VOLTAGE] = "voltage",
    [CALL_HEALTH] = "health",
    [CALL_FAULTS] = "error_codes",
    [CALL_PROCESSES] = "processes",
    [CALL_ECC] = "ecc",
    [CALL_INFO] = "info",
    [CALL_HCCS] = "hccs",
    [CALL_ROCE] = "roce",
    [CALL_PCIE] = "pcie",
    [CALL_SIO] = "sio",
    NULL,
};

struct script {
    int values[SETTING_COUNT][SIM_DEVICES_MAX];
};

static struct script current;
static char current_text[SCRIPT_SIZE];
static char mistake[400];

#define MISTAKE(...) (snprintf(mistake, sizeof(mistake), __VA_ARGS__), false)

int script_get(enum setting setting, int id)
{
    return current.values[setting][id];
}

/* The names that a setting chooses from, by value. NULL past the last, and for a number. */
static const char *choice(enum setting setting, int value)
{
    return setting == SET_CHIP ? models[value].key : setting == SET_ONLY ? call_names[value] : NULL;
}

static bool parse_choice(enum setting setting, const char *text, int *ret)
{
    char known[160] = "";

    for (*ret = 0; choice(setting, *ret); ++*ret) {
        if (strcasecmp(text, choice(setting, *ret)) == 0)
            return true;
        snprintf(known + strlen(known), sizeof(known) - strlen(known), " %s",
                 choice(setting, *ret));
    }
    return MISTAKE("simulator: %s cannot be \"%.40s\"; choose from%s", settings[setting].name, text,
                   known);
}

static bool parse_number(const char *name, const char *text, int min, int max, int *ret)
{
    char *end;
    long number = strtol(text, &end, text_after(text, "0x") ? 16 : 10);

    if (end == text || *end || number < min || number > max)
        return MISTAKE("simulator: %s cannot be \"%.40s\"; give a whole number from %d to %d", name,
                       text, min, max);
    *ret = number;
    return true;
}

static bool parse_word(struct script *script, char *word)
{
    char *text = strsep(&word, "@");
    const char *name = strsep(&text, "="), *device = word;
    enum setting setting = 0;
    int value, id = -1;

    while (setting < SETTING_COUNT && strcasecmp(name, settings[setting].name) != 0)
        setting++;
    if (setting == SETTING_COUNT)
        return MISTAKE("simulator: no setting is called \"%.40s\"; see docs/monitoring.md", name);
    if (device && setting < SET_LOAD)
        return MISTAKE("simulator: %s is for the whole node and takes no @", name);
    if (device && !parse_number("a device", device, 0, SIM_DEVICES_MAX - 1, &id))
        return false;

    if (!text)
        text = settings[setting].max == 1 ? "1" : "";
    if (choice(setting, 0)
            ? !parse_choice(setting, text, &value)
            : !parse_number(name, text, settings[setting].min, settings[setting].max, &value))
        return false;

    for (int i = 0; i < SIM_DEVICES_MAX; i++)
        if (id < 0 || i == id)
            script->values[setting][i] = value;
    return true;
}

static bool parse(struct script *script, char *text)
{
    for (int i = 0; i < SIM_DEVICES_MAX; i++) {
        script->values[SET_LOAD][i] = DEFAULT_LOAD;
        script->values[SET_HCCS_LINK][i] = 1;
    }

    for (char *line; (line = strsep(&text, "\r\n"));) {
        line[strcspn(line, "#")] = '\0';
        line = text_skip_byte_order_mark(line);
        for (char *word; (word = strsep(&line, SEPARATORS));)
            if (word[0] && !parse_word(script, word))
                return false;
    }
    return true;
}

/* A file that does not exist yet is empty. */
static bool gather(char text[static SCRIPT_SIZE])
{
    const char *words = getenv("NPUPROF_SIM"), *path = getenv("NPUPROF_SIM_FILE");
    AUTO_FCLOSE FILE *file = path ? fopen(path, "re") : NULL;
    size_t size = snprintf(text, SCRIPT_SIZE, "%s\n", words ? words : "");

    if (file && size < SCRIPT_SIZE)
        size += fread(text + size, 1, SCRIPT_SIZE - size, file);
    if (size >= SCRIPT_SIZE)
        return MISTAKE("simulator: the settings are longer than %d bytes", SCRIPT_SIZE - 2);
    text[size] = '\0';
    return strlen(text) == size || MISTAKE("simulator: %.200s is not UTF-8 text", path);
}

const char *script_refresh(void)
{
    char text[SCRIPT_SIZE];

    if (!gather(text)) {
        current_text[0] = '\0';
        return mistake;
    }
    if (!text_equal(text, current_text)) {
        struct script script = { 0 };

        memcpy(current_text, text, strlen(text) + 1);
        mistake[0] = '\0';
        if (parse(&script, text))
            current = script;
        else
            fprintf(stderr, "%s\n", mistake);
    }
    return mistake[0] ? mistake : NULL;
}

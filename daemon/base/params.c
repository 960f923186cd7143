#include "base/params.h"

#include <math.h>
#include <stdarg.h>
#include <strings.h>

#include "base/text.h"
#include "proto/clock.h"

struct unit {
    const char *suffix;
    double factor;
};

static const struct unit no_units[] = { { "", 1 }, { 0 } };
static const struct unit time_units[] = {
    { "", 1 }, { "ms", 1e-3 }, { "s", 1 }, { "m", 60 }, { "h", 3600 }, { "d", 86400 }, { 0 },
};
static const struct unit size_units[] = {
    { "", 1 }, { "K", 0x1p10 }, { "M", 0x1p20 }, { "G", 0x1p30 }, { "T", 0x1p40 }, { 0 },
};

/* The value is never echoed: a load tester may have put a prompt in it. */
PRINTF(3) static int refuse(const struct param *param, struct error *error, const char *format, ...)
{
    char expectation[400];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(expectation, sizeof(expectation), format, arguments);
    va_end(arguments);
    return error_set(error, -EINVAL, "invalid_parameter", "'%s' must be %s", param->name,
                     expectation);
}

static double parse_number(const json_t *value, const struct unit *units)
{
    const char *text = json_string_value(value);
    char *suffix;

    if (json_is_number(value))
        return json_number_value(value);
    if (!text)
        return NAN;

    double number = strtod(text, &suffix);
    if (suffix == text || strpbrk(text, "xX"))
        return NAN;
    for (suffix += *suffix == ' '; units->suffix; units++)
        if (text_equal(suffix, units->suffix))
            return number * units->factor;
    return NAN;
}

static int convert_number(const struct param *param, const json_t *value, json_t **ret,
                          struct error *error)
{
    static const struct {
        const struct unit *units;
        const char *noun, *hint;
    } kinds[] = {
        [PARAM_INTEGER] = { NULL, "a whole number", "" },
        [PARAM_NUMBER] = { NULL, "a number", "" },
        [PARAM_DURATION] = { time_units, "a time", " seconds, such as 30, 500ms or 5m" },
        [PARAM_SIZE] = { size_units, "a size", " bytes, such as 512M or 2G" },
    };
    double number = parse_number(value, kinds[param->type].units ?: no_units);
    bool is_in_range = number >= param->min && number <= param->max;

    if (!is_in_range || (param->type == PARAM_INTEGER && number != floor(number)))
        return refuse(param, error, "%s from %.16g to %.16g%s", kinds[param->type].noun, param->min,
                      param->max, kinds[param->type].hint);
    if (param->type == PARAM_INTEGER || param->type == PARAM_SIZE)
        *ret = json_integer((json_int_t)number);
    else
        *ret = json_real(number);
    return 0;
}

static int convert_boolean(const struct param *param, const json_t *value, json_t **ret,
                           struct error *error)
{
    static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };

    if (json_is_boolean(value)) {
        *ret = json_boolean(json_is_true(value));
        return 0;
    }
    for (size_t i = 0; json_is_string(value) && i < LENGTH(words); i++)
        if (strcasecmp(json_string_value(value), words[i]) == 0) {
            *ret = json_boolean(i % 2);
            return 0;
        }
    return refuse(param, error, "true or false");
}

static int check_text(const struct param *param, const json_t *value, struct error *error)
{
    const char *text = json_string_value(value);
    char choices[300] = "";

    if (!param->choices) {
        double size = (double)json_string_length(value);

        if (!text || size < param->min || size > param->max || (double)strlen(text) != size)
            return refuse(param, error, "%stext of %g to %g bytes",
                          param->type == PARAM_TEXT ? "" : "made of ", param->min, param->max);
        return 0;
    }
    for (const char *const *choice = param->choices; *choice; choice++) {
        if (text && text_equal(text, *choice))
            return 0;
        text_append(choices, sizeof(choices), ", ", "%s", *choice);
    }
    return refuse(param, error, "one of: %s", choices);
}

static json_t *split_at_commas(const char *text)
{
    json_t *items = json_array();

    while (*(text += strspn(text, ", "))) {
        size_t size = strcspn(text, ","), trimmed = size;

        while (text[trimmed - 1] == ' ')
            trimmed--;
        json_array_append_new(items, json_stringn(text, trimmed));
        text += size;
    }
    return items;
}

/* A number is as good as its text, as in "ranks": [0, 1]. */
static json_t *item_as_text(json_t *item)
{
    return json_is_number(item) ? json_sprintf("%.15g", json_number_value(item))
                                : json_incref(item);
}

static int convert_list(const struct param *param, json_t *value, json_t *earlier, json_t **ret,
                        struct error *error)
{
    json_auto_t *items =
        json_is_string(value) ? split_at_commas(json_string_value(value)) : json_incref(value);
    json_auto_t *list = earlier ? json_copy(earlier) : json_array();
    json_t *item;
    size_t i;

    if (!json_is_array(items) || json_array_size(list) + json_array_size(items) > PARAM_ITEMS_MAX)
        return refuse(param, error, "a list of up to %d texts, such as a,b", PARAM_ITEMS_MAX);
    json_array_foreach (items, i, item) {
        json_auto_t *text = item_as_text(item);
        int r = check_text(param, text, error);

        if (r < 0)
            return r;
        if (json_array_append(list, text) < 0)
            return error_no_memory(error);
    }
    *ret = TAKE(list);
    return 0;
}

/* From k=v,k=v, or from a JSON object that came as text. NULL if it is neither. */
static json_t *parse_pairs(const char *text)
{
    if (text[0] == '{')
        return json_loads(text, 0, NULL);

    json_auto_t *items = split_at_commas(text);
    json_auto_t *pairs = json_object();
    json_t *item;
    size_t i;

    json_array_foreach (items, i, item) {
        const char *pair = json_string_value(item), *equals = strchr(pair, '=');
        AUTO_FREE char *key = equals ? strndup(pair, equals - pair) : NULL;

        if (!key || json_object_set_new(pairs, key, json_string(equals + 1)) < 0)
            return NULL;
    }
    return TAKE(pairs);
}

static int convert_pairs(const struct param *param, json_t *value, json_t *earlier, json_t **ret,
                         struct error *error)
{
    json_auto_t *given =
        json_is_string(value) ? parse_pairs(json_string_value(value)) : json_incref(value);
    json_auto_t *pairs = earlier ? json_copy(earlier) : json_object();
    const char *key;
    json_t *item;

    if (json_object_update(pairs, given) < 0 || json_object_size(pairs) > PARAM_ITEMS_MAX)
        return refuse(param, error, "up to %d pairs of texts, such as key=value,key=value",
                      PARAM_ITEMS_MAX);
    json_object_foreach (given, key, item) {
        if (!key[0] || (double)strlen(key) > param->max)
            return refuse(param, error, "pairs whose keys have 1 to %g bytes", param->max);

        int r = check_text(param, item, error);
        if (r < 0)
            return r;
    }
    *ret = TAKE(pairs);
    return 0;
}

static int convert(const struct param *param, json_t *value, json_t *earlier, json_t **ret,
                   struct error *error)
{
    switch (param->type) {
    case PARAM_TEXT:
    case PARAM_CHOICE:
        *ret = json_incref(value);
        return check_text(param, value, error);
    case PARAM_BOOLEAN:
        return convert_boolean(param, value, ret, error);
    case PARAM_LIST:
        return convert_list(param, value, earlier, ret, error);
    case PARAM_PAIRS:
        return convert_pairs(param, value, earlier, ret, error);
    default:
        return convert_number(param, value, ret, error);
    }
}

const struct param *params_find(const struct param *table, const char *name)
{
    for (; table && table->name; table++)
        if (text_equal(table->name, name))
            return table;
    return NULL;
}

static int refuse_unknown(struct param_tables tables, const char *name, struct error *error)
{
    char known[400] = "";

    for (size_t i = 0; i < PARAM_TABLES_MAX; i++)
        for (const struct param *param = tables.each[i]; param && param->name; param++)
            text_append(known, sizeof(known), ", ", "%s", param->name);
    return error_set(error, -ENOENT, "unknown_parameter", "unknown parameter '%.64s'; %s%s", name,
                     known[0] ? "known: " : "none is taken here", known);
}

const struct param *params_table_with(struct param_tables tables, const char *name,
                                      struct error *error)
{
    for (size_t i = 0; i < PARAM_TABLES_MAX; i++)
        if (params_find(tables.each[i], name))
            return tables.each[i];
    refuse_unknown(tables, name, error);
    return NULL;
}

int params_set(json_t *params, const struct param *table, const char *name, json_t *value,
               struct error *error)
{
    const struct param *param = params_find(table, name);
    json_auto_t *converted = NULL;

    if (!param)
        return refuse_unknown((struct param_tables)PARAM_TABLES(table), name, error);
    if (json_is_null(value))
        return 0;

    int r = convert(param, value, json_object_get(params, name), &converted, error);
    if (r < 0)
        return r;
    return json_object_set(params, name, converted) < 0 ? error_no_memory(error) : 0;
}

int params_set_text(json_t *params, const struct param *table, const char *name, const char *text,
                    struct error *error)
{
    const struct param *param = params_find(table, name);
    json_auto_t *value = json_string(text);

    if (param && !value)
        return refuse(param, error, "valid UTF-8 with no NUL");
    return params_set(params, table, name, value, error);
}

const char *params_text(const json_t *params, const char *name, const char *fallback)
{
    return json_string_value(json_object_get(params, name)) ?: fallback;
}

double params_number(const json_t *params, const char *name, double fallback)
{
    const json_t *value = json_object_get(params, name);

    return value ? json_number_value(value) : fallback;
}

int64_t params_integer(const json_t *params, const char *name, int64_t fallback)
{
    const json_t *value = json_object_get(params, name);

    return value ? json_integer_value(value) : fallback;
}

int64_t params_ns(const json_t *params, const char *name, int64_t fallback_ns)
{
    const json_t *value = json_object_get(params, name);

    return value ? llround(json_number_value(value) * NS_PER_S) : fallback_ns;
}

bool params_flag(const json_t *params, const char *name, bool fallback)
{
    const json_t *value = json_object_get(params, name);

    return value ? json_is_true(value) : fallback;
}

bool params_has_item(const json_t *params, const char *name, const char *item)
{
    const json_t *list = json_object_get(params, name);

    for (size_t i = 0; i < json_array_size(list); i++)
        if (text_equal(json_string_value(json_array_get(list, i)), item))
            return true;
    return false;
}

json_t *params_select(const json_t *params, const struct param *table)
{
    json_t *chosen = json_object();

    for (; table && table->name; table++)
        json_object_set(chosen, table->name, json_object_get(params, table->name));
    return chosen;
}

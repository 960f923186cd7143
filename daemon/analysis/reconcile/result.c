#include "analysis/reconcile/result.h"

#define NUMBER_MAX 1e15

static double refuse_field(struct result_file *result, const char *name)
{
    result->bad_field = result->bad_field ?: name;
    return NAN;
}

double result_number(struct result_file *result, const json_t *value, const char *name)
{
    if (!value || json_is_null(value))
        return NAN;
    if (json_is_string(value) && json_string_length(value) == 0)
        return INFINITY;
    if (!json_is_number(value))
        return refuse_field(result, name);
    return fabs(json_number_value(value)) > NUMBER_MAX ? INFINITY : json_number_value(value);
}

double result_field(struct result_file *result, const json_t *object, const char *name)
{
    return result_number(result, json_object_get(object, name), name);
}

double result_count(struct result_file *result, const json_t *value, const char *name)
{
    double count = result_number(result, value, name);

    return is_count(count) ? count : refuse_field(result, name);
}

double result_count_field(struct result_file *result, const json_t *object, const char *name)
{
    return result_count(result, json_object_get(object, name), name);
}

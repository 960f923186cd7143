#include "base/json.h"

#include <math.h>

#include "base/auto.h"
#include "base/text.h"

json_t *json_number_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_text_or_null(const char *text)
{
    if (!text)
        return json_null();

    AUTO_FREE char *repaired = text_copy(text, strlen(text));
    return json_string(repaired);
}

int json_print(const json_t *value, FILE *file)
{
    if (json_dumpf(value, file, JSON_INDENT(2) | JSON_PRECISION | JSON_ENCODE_ANY) < 0)
        return -1;
    return fputc('\n', file) == EOF ? -1 : 0;
}

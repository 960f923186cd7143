#include "base/error.h"

#include <stdarg.h>

#include "base/text.h"

void error_write(struct error *error, const char *code, const char *format, ...)
{
    va_list arguments;

    error->code = code;
    va_start(arguments, format);
    text_vprint(error->message, sizeof(error->message), format, arguments);
    va_end(arguments);
}

#include "base/error.h"

#include <stdarg.h>
#include <string.h>

#include "base/text.h"

void error_write(struct error *error, const char *code, const char *format, ...)
{
    va_list arguments;

    error->code = code;
    va_start(arguments, format);
    text_vprint(error->message, sizeof(error->message), format, arguments);
    va_end(arguments);
}

int error_cannot_write(struct error *error, int r, const char *path)
{
    return error_set(error, r == -ENOSPC ? r : -EIO, r == -ENOSPC ? "disk_full" : "storage",
                     "cannot write %s: %s", path, strerror(-r));
}

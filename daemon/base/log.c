#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "base/text.h"

/* systemd names the journal's stream in the environment, which a redirected child inherits. */
static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char actual[48];

    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    snprintf(actual, sizeof(actual), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return text_equal(stream, actual);
}

void log_write(int priority, const char *format, ...)
{
    const char *severity = priority <= LOG_ERR       ? "error: "
                           : priority == LOG_WARNING ? "warning: "
                                                     : "";
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    for (char *c = message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';

    if (stderr_is_journal())
        fprintf(stderr, "<%d>%s\n", priority, message);
    else
        fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, severity, message);
}

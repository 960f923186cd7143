#include "session/session_id.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#define CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
#define TIME_FORMAT "%Y%m%d-%H%M%S-"

static const char *const suffixes[] = {
    [OPENER_OPERATOR] = "",
    [OPENER_ENGINE] = "-engine",
    [OPENER_TRIGGER] = "-trigger",
};

void session_id_make(char id[static SESSION_ID_SIZE], int64_t unix_ms, enum session_opener opener)
{
    time_t seconds = unix_ms / 1000;
    struct tm utc = { 0 };
    uint16_t salt = 0;

    (void)!getrandom(&salt, sizeof(salt), GRND_NONBLOCK);
    gmtime_r(&seconds, &utc);

    size_t size = strftime(id, SESSION_ID_SIZE, TIME_FORMAT, &utc);
    snprintf(id + size, SESSION_ID_SIZE - size, "%03d%04x%s", (int)(unix_ms % 1000), salt,
             suffixes[opener]);
}

size_t session_id_span(const char *text)
{
    size_t size = strspn(text, CHARACTERS);

    return size < SESSION_ID_SIZE ? size : 0;
}

int64_t session_id_unix_ms(const char *id)
{
    struct tm utc = { 0 };
    const char *rest = strptime(id, TIME_FORMAT, &utc);

    if (!rest || strspn(rest, "0123456789") < 3)
        return -1;
    return timegm(&utc) * 1000 + strtol((char[]){ rest[0], rest[1], rest[2], '\0' }, NULL, 10);
}

enum session_opener session_id_opener(const char *id)
{
    if (strstr(id, suffixes[OPENER_ENGINE]))
        return OPENER_ENGINE;
    return strstr(id, suffixes[OPENER_TRIGGER]) ? OPENER_TRIGGER : OPENER_OPERATOR;
}

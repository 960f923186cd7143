/*
 * Takes secrets out of a process's facts: the credentials, query and fragment of each URL, and a
 * value whose name says that it is one. The agent does so before a fact leaves its process, and the
 * daemon again, for imports and for older agents.
 */
#pragma once

#include <ctype.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

#define REDACTED "***"
#define REDACT_SPACES " \t\r\n"

struct redacted {
    char *at, *end;
};

static inline void redacted_add(struct redacted *out, const char *from, const char *to)
{
    while (from < to && out->at < out->end)
        *out->at++ = *from++;
}

/* The first of `stops`, or the end. A quote with a backslash before it is no stop. */
static inline const char *redact_find(const char *text, const char *stops)
{
    const char *at = text + strcspn(text, stops);

    while (at > text && (*at == '"' || *at == '\'') && at[-1] == '\\')
        at += 1 + strcspn(at + 1, stops);
    return at;
}

/*
 * What follows the credentials. People do not escape a password, so it may hold any character: a
 * colon with no port after it shows that the authority runs on to an @.
 */
static inline const char *redact_find_host(const char *authority)
{
    const char *end = redact_find(authority, "/?#\"" REDACT_SPACES);
    const char *mark = authority + strcspn(authority, ":@[/?#\"" REDACT_SPACES), *host = authority;
    size_t digits = *mark == ':' ? strspn(mark + 1, "0123456789") : 0;
    bool has_port = digits && !isalnum((unsigned char)mark[1 + digits]);

    if (!memchr(authority, '@', end - authority) && (*mark != ':' || has_port))
        return authority;
    for (const char *at = redact_find(authority, "@\""); *at == '@';
         at = redact_find(host, "@?#\"" REDACT_SPACES))
        host = at + 1;
    return host;
}

/* Short of what closes the list or the sentence that the URL is in. */
static inline const char *redact_skip_query(const char *query)
{
    const char *end = redact_find(query, "\"" REDACT_SPACES);

    while (end > query && strchr("')]}>,;.", end[-1]))
        end--;
    return end;
}

/* Ignoring case, and what separates words. */
static inline bool redact_ends_with(const char *name, const char *end, const char *word)
{
    for (const char *letter = word + strlen(word); letter > word;) {
        if (end == name)
            return false;
        end--;
        if (*end != '_' && *end != '-' && tolower((unsigned char)*end) != *--letter)
            return false;
    }
    return true;
}

/* A token that is a number is a language model's, as in bytes_per_token. */
static inline bool redact_is_secret(const char *name, const char *end, const char *value)
{
    static const char *const words[] = {
        "accesskey",  "apikey", "apikeys",  "authorization", "cookie", "credential", "credentials",
        "passphrase", "passwd", "password", "privatekey",    "secret", "secretkey",
    };
    size_t digits = strspn(value, "0123456789.");

    for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++)
        if (redact_ends_with(name, end, words[i]))
            return true;
    return redact_ends_with(name, end, "token") &&
           !(digits && strchr(",)]}" REDACT_SPACES, value[digits]));
}

/* The value of the name from `name` to `end`: NAME=X, "NAME": X or --NAME X. NULL if it has none.
 */
static inline const char *redact_find_value(const char *name, const char *end)
{
    const char *at = end + strspn(end, "\"'");

    at += strspn(at, " ");
    if ((*at == ':' && at[1] != '/') || *at == '=')
        at += 1 + strspn(at + 1, " ");
    else if (strncmp(name, "--", 2) != 0 || (*at != ',' && at[-1] != ' '))
        return NULL;
    at += strspn(at, ", ");
    return *at ? at : NULL;
}

static inline const char *redact_skip_brackets(const char *at)
{
    for (int depth = 0; *at;) {
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        at++;
        if (!depth)
            break;
    }
    return at;
}

/* Writes the mark in the value's place, and returns what follows. JSON stays JSON. */
static inline const char *redact_value(struct redacted *out, const char *value)
{
    bool is_quoted = *value == '"' || *value == '\'', is_nested = *value == '[' || *value == '{';
    const char *mark = is_nested ? "\"" REDACTED "\"" : REDACTED;

    redacted_add(out, value, value + is_quoted);
    redacted_add(out, mark, mark + strlen(mark));
    if (is_nested)
        return redact_skip_brackets(value);
    if (is_quoted)
        return redact_find(value + 1, (char[]){ *value, '\0' });
    if (strncasecmp(value, "Bearer ", 7) == 0 || strncasecmp(value, "Basic ", 6) == 0)
        value = strchr(value, ' ') + 1;

    const char *end = redact_skip_query(value);
    return end > value ? end : value + (*value != '\0');
}

static inline const char *redact_skip_name(const char *at)
{
    while (isalnum((unsigned char)*at) || *at == '_' || *at == '-')
        at++;
    return at;
}

/* `buffer` gets `text` without its secrets, terminated and cut to fit. Returns it. */
static inline char *redact(char *buffer, size_t size, const char *text)
{
    struct redacted out = { buffer, buffer + size - 1 };
    const char *url_end = text;

    for (const char *at = text; *at && out.at < out.end;) {
        const char *next = redact_skip_name(at);
        const char *value = next > at ? redact_find_value(at, next) : NULL;

        if (value && redact_is_secret(at, next, value)) {
            redacted_add(&out, at, value);
            at = redact_value(&out, value);
        } else if (strncmp(at, "://", 3) == 0) {
            redacted_add(&out, at, at + 3);
            at = redact_find_host(at + 3);
            url_end = redact_find(at, "\"" REDACT_SPACES);
        } else if (at < url_end && (*at == '?' || *at == '#')) {
            at = redact_skip_query(at);
        } else {
            next += next == at;
            redacted_add(&out, at, next);
            at = next;
        }
    }
    *out.at = '\0';
    return buffer;
}

/* The same for a fact, whose key may say that all of its value is a secret. */
static inline char *redact_fact(char *buffer, size_t size, const char *key, const char *value)
{
    bool is_secret = value[0] && strncmp(key, "warning.", strlen("warning.")) != 0 &&
                     redact_is_secret(key, key + strlen(key), value);

    return redact(buffer, size, is_secret ? REDACTED : value);
}

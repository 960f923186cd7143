#include "message.h"

#include <string.h>

/* Python puts a blank after each colon, and the C++ client never does. */
static enum syntax guess_syntax(const char *text)
{
    const char *first = text + strspn(text, "{ \n");

    if (*first == '^')
        return SYNTAX_CARET;

    const char *closing = *first ? strchr(first + 1, '"') : NULL;
    return closing && strncmp(closing, "\": ", 3) == 0 ? SYNTAX_JSON : SYNTAX_UNESCAPED;
}

static bool read_fields(struct message *message, const char *text)
{
    struct datum rest;
    struct field field;

    message->field_count = 0;
    if (!scan_object(text, strlen(text), guess_syntax(text), &rest))
        return false;
    while (message->field_count < MESSAGE_FIELDS_MAX && scan_next(&rest, &field.key, &field.value))
        message->fields[message->field_count++] = field;
    return true;
}

static void find_name(const struct message *message, const char *key, const char *given,
                      char name[static MESSAGE_NAME_SIZE])
{
    if (given[0])
        *(char *)mempcpy(name, given, strnlen(given, MESSAGE_NAME_SIZE - 1)) = '\0';
    else
        datum_copy(message_field(message, key), name, MESSAGE_NAME_SIZE);
}

bool message_read(struct message *message, const struct mindie_event *event)
{
    bool is_readable = read_fields(message, event->text);

    message->event = event;
    find_name(message, "name", event->name, message->name);
    find_name(message, "domain", event->domain, message->domain);

    /* How the new Python client speaks to an old library. */
    struct datum wrapped = message_field(message, "msg");
    if (event->name[0] || message->field_count != 3 || wrapped.kind != DATUM_TEXT)
        return is_readable;
    datum_copy(wrapped, message->unwrapped, sizeof(message->unwrapped));
    return read_fields(message, message->unwrapped);
}

/* A gauge's '=' is not part of its name. */
static bool datum_is_key(struct datum key, const char *name)
{
    if (key.kind != DATUM_NONE && key.at < key.end && key.end[-1] == '=')
        key.end--;
    return datum_is(key, name);
}

struct datum message_field(const struct message *message, const char *name)
{
    for (size_t i = message->field_count; i-- > 0;)
        if (datum_is_key(message->fields[i].key, name))
            return message->fields[i].value;
    return (struct datum){ DATUM_NONE };
}

uint32_t datum_count(struct datum datum)
{
    int64_t count;

    return datum_integer(datum, &count) && count >= 0 && count <= INT32_MAX ? count
                                                                            : NPUPROF_UNKNOWN;
}

static void read_entrant(struct datum item, struct entrant *entrant)
{
    struct datum key, value;

    entrant->outputs_so_far = entrant->tokens = entrant->type = NPUPROF_UNKNOWN;
    datum_copy(item, entrant->id, sizeof(entrant->id));
    while (scan_next(&item, &key, &value))
        if (datum_is(key, "rid"))
            datum_copy(value, entrant->id, sizeof(entrant->id));
        else if (datum_is(key, "iter"))
            entrant->outputs_so_far = datum_count(value);
        else if (datum_is_key(key, "num_scheduled_tokens"))
            entrant->tokens = datum_count(value);
        else if (datum_is(key, "type"))
            entrant->type = datum_count(value);
}

bool entrant_next(struct datum *rid, struct entrant *ret)
{
    struct datum key, item = *rid;

    do {
        if (rid->kind != DATUM_LIST)
            rid->kind = DATUM_NONE;
        else if (!scan_next(rid, &key, &item))
            return false;
        read_entrant(item, ret);
    } while (!ret->id[0] && rid->kind == DATUM_LIST);
    return ret->id[0];
}

/* Keeps a message as a span, with those of its attributes that can hold nothing of a prompt. */
#include <ctype.h>
#include <string.h>

#include "parts.h"

#define KEY_SIZE 64
#define VALUE_SIZE 128
#define IDS_SIZE 1024

struct attributes {
    size_t count;
    struct mindie_attribute items[MINDIE_ATTRIBUTES_MAX];
    char keys[MINDIE_ATTRIBUTES_MAX][KEY_SIZE], values[MINDIE_ATTRIBUTES_MAX][VALUE_SIZE];
    char ids[IDS_SIZE];
};

static bool has_any_word(const char *key, const char *const *words)
{
    char lower[MESSAGE_NAME_SIZE] = "";

    /* strcasestr() alone would be a quarter of the translator's time. */
    for (size_t i = 0; key[i] && i < sizeof(lower) - 1; i++)
        lower[i] = (char)tolower((unsigned char)key[i]);
    while (*words && !strstr(lower, *words))
        words++;
    return *words;
}

bool mindie_is_private(const char *key)
{
    static const char *const words[] = {
        "answer", "body",  "content",  "ids",   "input", "logit", "message", "msg", "output",
        "prompt", "query", "response", "sampl", "text",  "token", "tool",    NULL,
    };

    return has_any_word(key, words);
}

/* A number is private only where it may be a token's id. */
static bool is_private_number(const char *key)
{
    static const char *const measures[] = { "=", "+", "count", "len", "max", "num", "size", NULL };

    return !has_any_word(key, measures) && mindie_is_private(key);
}

static void add(struct attributes *attributes, const char *name, struct npuprof_attribute typed)
{
    attributes->items[attributes->count++] = (struct mindie_attribute){ name, typed };
}

static void add_text(struct attributes *attributes, const char *name, const char *text)
{
    add(attributes, name, (struct npuprof_attribute){ .type = NPUPROF_TEXT, .value.text = text });
}

static void add_integer(struct attributes *attributes, const char *name, int64_t integer)
{
    add(attributes, name, (struct npuprof_attribute){ 0, NPUPROF_INTEGER, { integer } });
}

/* As many whole ids as fit, under the names that their requests go by. */
static void add_requests(struct translator *translator, struct attributes *attributes,
                         struct datum rid, bool lists_requests)
{
    bool is_list = rid.kind == DATUM_LIST;
    char *out = attributes->ids;
    struct entrant entrant;
    int64_t count = 0;

    for (; entrant_next(&rid, &entrant); count++) {
        if (is_list && !lists_requests)
            continue;

        const struct life *life = ledger_find(&translator->ledger, entrant.id);
        const char *id = life ? life->id : entrant.id;
        lists_requests = out + strlen(id) + 2 <= attributes->ids + IDS_SIZE;
        if (lists_requests)
            out = stpcpy(stpcpy(out, count ? "," : ""), id);
    }
    if (out > attributes->ids)
        add_text(attributes, "rid", attributes->ids);
    if (is_list)
        add_integer(attributes, "requests", count);
}

static bool is_envelope(struct datum key)
{
    return datum_is(key, "name") || datum_is(key, "domain") || datum_is(key, "type") ||
           datum_is(key, "rid");
}

/*
 * Lists and objects are left out, as token ids and logits come in those. False after private text:
 * the C++ client escapes nothing, so what seem to be further fields may be more of it.
 */
static bool add_field(struct attributes *attributes, const struct field *field)
{
    char *key = attributes->keys[attributes->count], *text = attributes->values[attributes->count];
    int64_t integer;
    double number;

    if (is_envelope(field->key) || !datum_copy(field->key, key, KEY_SIZE))
        return true;
    if (field->value.kind == DATUM_TEXT) {
        if (mindie_is_private(key))
            return field->value.syntax == SYNTAX_JSON;
        if (datum_copy(field->value, text, VALUE_SIZE))
            add_text(attributes, key, text);
    } else if (field->value.kind == DATUM_WORD && !is_private_number(key)) {
        key[strcspn(key, "=")] = '\0';
        if (datum_integer(field->value, &integer))
            add_integer(attributes, key, integer);
        else if (datum_number(field->value, &number))
            add(attributes, key,
                (struct npuprof_attribute){ .type = NPUPROF_NUMBER, .value.number = number });
    }
    return true;
}

void span_keep(struct translator *translator, const struct message *message, bool lists_requests)
{
    struct attributes attributes;

    attributes.count = 0;
    if (message->domain[0])
        add_text(&attributes, "domain", message->domain);
    add_requests(translator, &attributes, message_field(message, "rid"), lists_requests);
    for (size_t i = 0; i < message->field_count && attributes.count < MINDIE_ATTRIBUTES_MAX; i++)
        if (!add_field(&attributes, &message->fields[i]))
            break;

    /* The Python client has this name for an instant with none. */
    const char *name = message->name[0] ? message->name : "Launch";
    translator->sink->span(
        &(struct mindie_span){ name, message->event, attributes.items, attributes.count });
}

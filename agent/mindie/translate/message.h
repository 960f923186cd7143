/* One event's text, read in whichever dialect it is. */
#pragma once

#include "scan.h"
#include "translator.h"

#define MESSAGE_NAME_SIZE 128
#define MESSAGE_FIELDS_MAX 64
#define MESSAGE_ID_SIZE 257

struct message {
    const struct mindie_event *event;
    char name[MESSAGE_NAME_SIZE], domain[MESSAGE_NAME_SIZE];
    size_t field_count;
    struct field {
        struct datum key, value;
    } fields[MESSAGE_FIELDS_MAX];
    char unwrapped[MINDIE_TEXT_MAX];
};

/* If the text is unreadable this is false, and the message has no fields. */
bool message_read(struct message *message, const struct mindie_event *event);

/* The field or gauge of that name, or DATUM_NONE. The last counts, so a request id that imitates a
 * later field changes nothing. */
struct datum message_field(const struct message *message, const char *name);

/* NPUPROF_UNKNOWN for anything but a count. */
uint32_t datum_count(struct datum datum);

/* A request, as a message's "rid" lists it. What it does not tell is NPUPROF_UNKNOWN. */
struct entrant {
    char id[MESSAGE_ID_SIZE];
    uint32_t outputs_so_far, tokens;
    uint32_t type; /* 0 is prefill, and 1 decode */
};

/* Takes the next off a "rid": an id, or a list of ids or of objects. */
bool entrant_next(struct datum *rid, struct entrant *ret);

/* A JSON file of any size, value by value. Numbers stay text. */
#pragma once

#include "base/parse/input.h"

#define JSON_KEYS_MAX 8

/* The way from the top to a value. An array's items have an unknown key. */
struct json_place {
    unsigned depth;
    struct strview keys[JSON_KEYS_MAX];
};

/* None is called for what lies deeper than JSON_KEYS_MAX. */
struct json_visitor {
    void (*take)(void *context, const struct json_place *place, struct strview value);
    /* The object or array at `place` is whole. May be NULL. */
    void (*close)(void *context, const struct json_place *place);
    /* The values so far are about to go; until then they need no copy. May be NULL. */
    void (*keep)(void *context);
};

/*
 * A file that breaks off is read as far as it goes, with a warning. One that does not even begin
 * as JSON is an error.
 */
int json_walk(struct input_observer *observer, const char *path, const struct json_visitor *visitor,
              void *context, struct error *error);

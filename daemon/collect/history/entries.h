/* What the event loop has counted for the history, on its way to the thread that has the file. */
#pragma once

#include <jansson.h>

#include "collect/history/rollup.h"

#define HISTORY_NODE "" /* in place of an instance's name */

enum entry_kind {
    ENTRY_EVENT,  /* the JSON of an event, as GET /history gives it, less its time and instance */
    ENTRY_ROSTER, /* {"pids", "settings"}: an instance's processes, and its settings if those
                     changed */
    ENTRY_ROLLUP, /* of the minute that starts at its time */
};

struct history_entry {
    enum entry_kind kind;
    int64_t unix_ms;
    char instance[MODEL_NAME_SIZE];
    void *body;
    size_t size;
};

/* All zeroes is an empty one. It is bounded, since the disk may hang: the rest is only counted. */
struct entry_queue {
    VECTOR(struct history_entry) all;
    size_t bytes, lost;
    bool has_news; /* anything but rollups */
};

void entry_queue_clear(struct entry_queue *queue);

/* Leaves the rollup empty. */
void entry_queue_add_rollup(struct entry_queue *queue, int64_t unix_ms, const char *instance,
                            struct rollup *rollup);
/* Takes `body` over. */
void entry_queue_add_json(struct entry_queue *queue, enum entry_kind kind, int64_t unix_ms,
                          const char *instance, json_t *body);

/*
 * Spans as they lie in `span_packs`, many to a row: inserting a row costs ten times what the rest
 * of recording a span does.
 *
 * Each field is a base, and for every span what it adds to that, in as many bytes as the largest
 * needs. A byte has two decimal digits, so that plain SQL reads them too, with hex(): see the view
 * `span_rows`.
 */
#pragma once

#include "base/vector.h"
#include "session/session.h"
#include "session/value.h"

#define SPAN_PACK_SPANS 128 /* as many as `pack_places` has */

/* Hides a file's own `pack_places`. */
#define SPAN_PACK_OWN_PLACES                                                   \
    "CREATE TEMP TABLE IF NOT EXISTS pack_places (place INTEGER PRIMARY KEY);" \
    "REPLACE INTO temp.pack_places WITH RECURSIVE up (n) AS "                  \
    "(VALUES (0) UNION ALL SELECT n + 1 FROM up) SELECT n FROM up LIMIT 128"

struct span {
    int64_t thread, name; /* rows of `threads` and `names` */
    int64_t start_ns, duration_ns;
    const char *attributes; /* a JSON object, or NULL */
};

enum span_field {
    FIELD_THREAD,
    FIELD_NAME,
    FIELD_START,
    FIELD_DURATION,
    FIELD_TEXT_END, /* where its attributes end in the pack's */
    FIELD_COUNT
};

/* All zeroes is an empty one. */
struct span_pack {
    size_t count;
    int64_t fields[FIELD_COUNT][SPAN_PACK_SPANS];
    VECTOR(char) text;
    sqlite3_stmt *insert;
};

bool span_pack_is_full(const struct span_pack *pack);
/* It must not be full. False without memory. */
bool span_pack_add(struct span_pack *pack, const struct span *span);
/* Returns SQLite's status. The spans stay until span_pack_empty(). */
int span_pack_insert(struct span_pack *pack, sqlite3 *db);
void span_pack_empty(struct span_pack *pack);
/* Empties it, and lets go of the database. */
void span_pack_clear(struct span_pack *pack);

enum span_order {
    CHILDREN_FIRST, /* as each thread reported them */
    PARENTS_FIRST
};

/* Gives 0 to go on, 1 to stop, or -ENOMEM. Times are clamped, and the duration is not negative. */
typedef int span_visitor(void *context, const struct span *span);

int spans_visit(struct session *session, enum span_order order, span_visitor *visit, void *context,
                struct error *error);

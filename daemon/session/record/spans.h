/* Spans, with the names and threads that they refer to. */
#pragma once

#include "session/record/sources.h"

struct spans {
    struct writer *writer;
    json_t *name_rows; /* by text: processes share them */
    int64_t thread_rows;
};

/* The thread that writes to a ring, for now. NULL without memory. */
struct source_thread *spans_thread(struct source *source, uint32_t ring);
/* One whose spans come by way of another. Past a limit, new ones share the id 0. */
struct source_thread *spans_thread_by_id(struct source *source, uint32_t tid);
/* `name` need not be terminated, and may be NULL. */
void spans_set_thread(struct source_thread *thread, uint32_t tid, const char *name);

/* Each is stored at its first use. */
int64_t spans_thread_row(struct spans *spans, struct source *source, struct source_thread *thread);
int64_t spans_name_row(struct spans *spans, struct source_name *name);

/* `attributes` is NULL, or JSON text. */
void spans_add(struct spans *spans, struct source *source, struct source_thread *thread,
               struct source_name *name, int64_t start_ns, int64_t end_ns, const char *attributes);
void spans_add_open(struct spans *spans, struct source *source, struct source_thread *thread,
                    struct source_name *name, int64_t start_ns);
void spans_clear(struct spans *spans);

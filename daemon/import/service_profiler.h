/* The raw captures of msServiceProfiler: one SQLite file for each process. */
#pragma once

#include "agent/mindie/translate/translator.h"
#include "import/import.h"

#define RAW_FILE_PREFIX "ms_service_"

extern const struct importer importer_service_profiler;

struct raw_file {
    char *path, *host;
    pid_t pid, parent_pid; /* 0 if unknown */
    json_t *meta;
    int64_t first_ns, last_ns; /* Unix times; UNKNOWN if it has no event */
    struct raw_file *server;   /* the first process of its engine */
    struct recording *recording;
    struct source *source;
    uint64_t batches;

    /* While it is being read. */
    sqlite3 *db;
    sqlite3_stmt *rows;
    bool has_event;
    struct mindie_event event; /* with an end of 0 if its times are rubbish */
};

/* service_profiler_file.c */

/* Fills in who wrote it, and when. */
int raw_file_survey(struct raw_file *file, struct error *error);
/* Moves `event` on, in the order of the events' ends. The first call opens the file. */
int raw_file_step(struct raw_file *file, struct error *error);
void raw_file_clear(struct raw_file *file);

/* service_profiler_sink.c. An event's process is its raw_file. */

extern const struct mindie_sink raw_file_sink;

/* The raw captures of msServiceProfiler: one SQLite file for each process. */
#pragma once

#include "agent/mindie/translate/translator.h"
#include "import/import.h"

#define RAW_FILE_PREFIX "ms_service_"

struct raw_file {
    char *path, *host;
    char *folder;          /* that it shares with the other processes of its capture */
    char *events_sql;      /* NULL, but for marks */
    pid_t pid, parent_pid; /* 0 if unknown */
    json_t *meta;
    int64_t first_ns, last_ns; /* Unix times; UNKNOWN if it has no event */
    bool takes_requests;
    struct raw_file *server; /* the first process of its engine */
    int copy;                /* from 0, among those with its host name and pid */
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

/* Fills in `path` and `host`, for a file named ms_service_HOST-PID.db. */
int raw_file_describe(struct raw_file *file, const char *path, struct error *error);
/* Fills in the rest of who wrote it, and when. */
int raw_file_survey(struct raw_file *file, struct error *error);
/* Moves `event` on, in the order of the events' ends. The first call opens the file. */
int raw_file_step(struct raw_file *file, struct error *error);
void raw_file_clear(struct raw_file *file);

/* service_profiler_marks.c: the form of CANN 8.1 and earlier. `folder` is a PROF_* folder. */

bool marks_are_in(const char *folder);
/* As raw_file_describe(). Has msprof export the folder, if that was not done. */
int marks_describe(struct raw_file *file, char *folder, struct error *error);

/* service_profiler_sink.c. An event's process is its raw_file. */

extern const struct mindie_sink raw_file_sink;

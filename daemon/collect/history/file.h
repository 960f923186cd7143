/*
 * STATE/history.db. One thread at a time may call these, and they wait for the disk.
 *
 * The file is open only during a call. What cannot be saved waits in memory, where it too gets
 * coarser with age. A damaged file is set aside, and a new one gets all of it that can be read.
 */
#pragma once

#include "base/error.h"
#include "collect/history/tables.h"

#define HISTORY_FILE_NAME "history.db"
#define HISTORY_BYTES_MAX INT64_C(100000000)

struct history_file;

/* Touches no file yet. NULL without memory. */
struct history_file *history_file_new(const char *path, int64_t max_bytes);
void history_file_free(struct history_file *file);
DEFINE_AUTO(history_file)

/* Empties the queue. Readers see its entries from now on, but they are not yet on the disk. */
void history_file_add(struct history_file *file, struct entry_queue *queue);
void history_file_save(struct history_file *file, int64_t now_s);

/* Returns SQLite's status. After a failure it is called again, and must then start afresh. */
typedef int history_reader(void *context, sqlite3 *db);

/* If the file cannot be read, it gives what is in memory. */
int history_file_read(struct history_file *file, int64_t now_s, history_reader *read, void *context,
                      struct error *error);

/* Why the file cannot be written or read at present, with the remedy; or NULL. */
const char *history_file_problem(const struct history_file *file);

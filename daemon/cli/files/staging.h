/*
 * Files that appear whole or not at all. Each is written under a hidden name beside its place, and
 * all are renamed together. A failure, Ctrl-C or SIGTERM before that leaves nothing behind.
 */
#pragma once

#include <stdbool.h>

#include "cli/files/paths.h"
#include "cli/verb.h"

struct staging;

/* Creates `folder` if need be. There is one staging at a time. */
int staging_new(struct staging **ret, const char *folder, struct error *error);
/* In the folder of `path`. */
int staging_new_beside(struct staging **ret, const char *path, struct error *error);
void staging_free(struct staging *staging);
DEFINE_AUTO(staging)

/* Begins the file that will be FOLDER/NAME. The stream and the path belong to the staging. */
int staging_begin(struct staging *staging, const char *name, FILE **ret, struct error *error);
const char *staging_hidden_path(const struct staging *staging);

/* Ends it. `r` is what its writer returned, and is passed on unless the disk was the cause. */
int staging_end(struct staging *staging, int r, struct error *error);

/* A file that SQLite writes by its hidden path, which belongs to the staging. It needs no end. */
int staging_add_database(struct staging *staging, const char *name, const char **ret_path,
                         struct error *error);

/* In the order in which they were begun. */
int staging_commit(struct staging *staging, struct error *error);

/* For a verb whose -o names one file, which only -f replaces. `output` is NULL without -o. */
int staging_check_output(const struct invocation *call, const char *output, struct error *error);

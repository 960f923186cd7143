/*
 * Which nodes' sessions an archive already holds as parts of merged ones, so that no row is ever
 * there twice. It is read from the stamps, one for each archived session, named as its files are.
 */
#pragma once

#include <stdbool.h>

#include "session/session.h"

#define ARCHIVE_STAMPS ".npuprof-archive"
#define ARCHIVE_STEM_SIZE 96

struct archive_index {
    json_t *stems;  /* by part: the stem of the files that hold it */
    json_t *counts; /* by stem: the number of its parts */
};

/* Refuses an archive that holds the other kind of session. */
int archive_index_read(struct archive_index *index, const char *folder, bool is_of_merged,
                       struct error *error);
void archive_index_clear(struct archive_index *index);

/* A session's parts, as the keys of an object. There are none unless it was merged. */
int archive_parts_of(struct session *session, json_t **ret, struct error *error);

/*
 * Changes `stem` to that of the files which these parts replace, or to a free one. Returns 0 if a
 * fuller merge holds them all already, and otherwise 1.
 */
int archive_index_place(const struct archive_index *index, json_t *parts,
                        char stem[ARCHIVE_STEM_SIZE], struct error *error);
void archive_index_add(struct archive_index *index, json_t *parts, const char *stem);

/* Changes a closed session's name and labels. They are in its file, and so go wherever that goes.
 */
#pragma once

#include "base/params.h"
#include "session/store.h"

extern const struct param annotation_params[];

/*
 * Waits for the disk. `params` is of the table above. With "if_name" in it too, a session that no
 * longer has that name is left alone.
 */
int annotation_apply(struct store *store, const char *id, const json_t *params,
                     int64_t min_free_bytes, struct error *error);

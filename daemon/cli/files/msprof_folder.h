/* The folder that `npuprof msprof` collects into. */
#pragma once

#include "base/error.h"

/* Makes it, unless it is there and empty. Gives its real path, which msprof wants. */
int msprof_folder_make(const char *path, char **ret, struct error *error);

/* Deletes what msprof wrote. */
void msprof_folder_clear(const char *folder);

/*
 * msprof keeps its files to their owner, who in a container is root. This makes them as readable as
 * the umask allows; and root gives them to whoever ran sudo, or owns the folder above.
 */
void msprof_folder_hand_over(const char *folder);

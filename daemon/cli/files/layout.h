/* Where `export` puts each session's files. */
#pragma once

#include "cli/files/find.h"

/*
 * Adds a folder for each session that was found below `input`. A lone session gets `output`
 * itself; several keep their places relative to `input`. With no `output`, they stay where they
 * are.
 */
int layout_folders(paths *folders, const paths *found, const char *input, const char *output,
                   struct error *error);
